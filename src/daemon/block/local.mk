libnvmf_a_SOURCES += \
	src/daemon/block/block_devices.c \
	src/daemon/block/block_devices.h
