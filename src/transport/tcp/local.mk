libnvmf_a_SOURCES += \
	src/transport/tcp/dial.c \
	src/transport/tcp/dial.h \
	src/transport/tcp/pdu.c \
	src/transport/tcp/psk.c \
	src/transport/tcp/psk.h \
	src/transport/tcp/queue.c \
	src/transport/tcp/queue.h \
	src/transport/tcp/receive.c \
	src/transport/tcp/send.c \
	src/transport/tcp/stream.c \
	src/transport/tcp/stream.h \
	src/transport/tcp/tls.c \
	src/transport/tcp/tls.h \
	src/transport/tcp/tx_batch.c \
	src/transport/tcp/tx_batch.h

check_PROGRAMS += tests/fuzz/tcp
TESTS += tests/fuzz/tcp
tests_fuzz_tcp_SOURCES = tests/fuzz/tcp.c tests/fuzz/replay.c tests/unit/tcp-script.h
tests_fuzz_tcp_CPPFLAGS = $(AM_CPPFLAGS) -DCORPUS='"$(srcdir)/tests/fuzz/corpus/tcp"'
EXTRA_DIST += tests/fuzz/corpus/tcp

noinst_PROGRAMS += tests/tools/tls-psk
tests_tools_tls_psk_SOURCES = tests/tools/tls-psk.c

tcp_rig = tests/unit/tcp-rig.c tests/unit/tcp-rig.h tests/unit/tcp-exchange.c \
	tests/unit/tcp-script.h
tcp_rig_ldflags = $(AM_LDFLAGS) -Wl,--wrap=send,--wrap=sendmsg,--wrap=recv,--wrap=recvmsg \
	-Wl,--wrap=buffer_get,--wrap=buffer_put
tcp_tests = tests/unit/tcp-data tests/unit/tcp-dial tests/unit/tcp-faults tests/unit/tls-keys \
	tests/unit/tls-stream
check_PROGRAMS += $(tcp_tests)
TESTS += $(tcp_tests)

tests_unit_tcp_data_SOURCES = tests/unit/tcp-data.c $(tcp_rig)
tests_unit_tcp_data_LDFLAGS = $(tcp_rig_ldflags)
tests_unit_tcp_data_LDADD = $(LDADD) $(CMOCKA_LIBS)

tests_unit_tcp_dial_SOURCES = tests/unit/tcp-dial.c $(tcp_rig)
tests_unit_tcp_dial_LDFLAGS = $(tcp_rig_ldflags) -Wl,--wrap=getaddrinfo
tests_unit_tcp_dial_LDADD = $(LDADD) $(CMOCKA_LIBS)

tests_unit_tcp_faults_SOURCES = tests/unit/tcp-faults.c $(tcp_rig)
tests_unit_tcp_faults_LDFLAGS = $(tcp_rig_ldflags)
tests_unit_tcp_faults_LDADD = $(LDADD) $(CMOCKA_LIBS)

tests_unit_tls_stream_SOURCES = tests/unit/tls-stream.c $(tcp_rig)
tests_unit_tls_stream_LDFLAGS = $(tcp_rig_ldflags)
tests_unit_tls_stream_LDADD = $(LDADD) $(CMOCKA_LIBS)

tests_unit_tls_keys_SOURCES = tests/unit/tls-keys.c
tests_unit_tls_keys_LDADD = $(LDADD) $(CMOCKA_LIBS)
