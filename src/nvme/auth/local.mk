libnvmf_a_SOURCES += \
	src/nvme/auth/crypto.c \
	src/nvme/auth/crypto.h \
	src/nvme/auth/dhchap.c \
	src/nvme/auth/dhchap.h \
	src/wire/auth.h

check_PROGRAMS += tests/unit/dhchap
TESTS += tests/unit/dhchap
tests_unit_dhchap_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_dhchap_LDADD = $(LDADD) $(CMOCKA_LIBS)

check_PROGRAMS += tests/unit/secret
TESTS += tests/unit/secret
tests_unit_secret_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_unit_secret_LDADD = $(LDADD) $(CMOCKA_LIBS)

check_PROGRAMS += tests/fuzz/dhchap
TESTS += tests/fuzz/dhchap
tests_fuzz_dhchap_SOURCES = tests/fuzz/dhchap.c tests/fuzz/fuzz.h tests/fuzz/replay.c
tests_fuzz_dhchap_CPPFLAGS = $(AM_CPPFLAGS) -DCORPUS='"$(srcdir)/tests/fuzz/corpus/dhchap"'
EXTRA_DIST += tests/fuzz/corpus/dhchap

check_PROGRAMS += tests/fuzz/secret
TESTS += tests/fuzz/secret
tests_fuzz_secret_SOURCES = tests/fuzz/secret.c tests/fuzz/fuzz.h tests/fuzz/replay.c
tests_fuzz_secret_CPPFLAGS = $(AM_CPPFLAGS) -DCORPUS='"$(srcdir)/tests/fuzz/corpus/secret"'
EXTRA_DIST += tests/fuzz/corpus/secret
