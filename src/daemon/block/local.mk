libnvmf_a_SOURCES += \
	src/daemon/block/block_devices.c \
	src/daemon/block/block_devices.h \
	src/daemon/block/child.c \
	src/daemon/block/child.h \
	src/daemon/block/helper.c \
	src/daemon/block/loop_device.c \
	src/daemon/block/loop_device.h
