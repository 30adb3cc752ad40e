libnvmf_a_SOURCES += \
	src/daemon/daemon.c \
	src/daemon/daemon.h \
	src/daemon/fence_file.c \
	src/daemon/fence_file.h \
	src/daemon/process.c \
	src/daemon/process.h \
	src/daemon/reload.c \
	src/daemon/reload.h \
	src/daemon/systemd.c \
	src/daemon/systemd.h \
	src/daemon/workers.c \
	src/daemon/workers.h

sbin_PROGRAMS += nvmf-fused
nvmf_fused_SOURCES = src/daemon/main.c
