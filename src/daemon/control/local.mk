libnvmf_a_SOURCES += \
	src/daemon/control/control.c \
	src/daemon/control/control.h
