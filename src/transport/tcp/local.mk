libnvmf_a_SOURCES += \
	src/transport/tcp/dial.c \
	src/transport/tcp/dial.h \
	src/transport/tcp/pdu.c \
	src/transport/tcp/queue.c \
	src/transport/tcp/queue.h \
	src/transport/tcp/receive.c \
	src/transport/tcp/send.c \
	src/transport/tcp/stream.c \
	src/transport/tcp/stream.h

check_PROGRAMS += tests/fuzz/tcp
TESTS += tests/fuzz/tcp
tests_fuzz_tcp_SOURCES = tests/fuzz/tcp.c tests/fuzz/replay.c tests/unit/tcp-script.h
tests_fuzz_tcp_CPPFLAGS = $(AM_CPPFLAGS) -DCORPUS='"$(srcdir)/tests/fuzz/corpus/tcp"'
EXTRA_DIST += tests/fuzz/corpus/tcp
