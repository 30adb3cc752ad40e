libnvmf_a_SOURCES += \
	src/nvme/auth/crypto.c \
	src/nvme/auth/crypto.h \
	src/nvme/auth/dhchap.c \
	src/nvme/auth/dhchap.h \
	src/wire/auth.h
