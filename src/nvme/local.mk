libnvmf_a_SOURCES += \
	src/nvme/aer.c \
	src/nvme/bringup.c \
	src/nvme/commands.h \
	src/nvme/connect.c \
	src/nvme/controller.c \
	src/nvme/controller.h \
	src/nvme/ctrl_cmd.c \
	src/nvme/discovered_path.c \
	src/nvme/discovered_path.h \
	src/nvme/discoverer.c \
	src/nvme/discoverer.h \
	src/nvme/keepalive.c \
	src/nvme/private.h \
	src/nvme/probe.c \
	src/nvme/qpair.c \
	src/nvme/qpair.h \
	src/nvme/scan.c \
	src/nvme/status.c \
	src/nvme/status.h
