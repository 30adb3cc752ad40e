libnvmf_a_SOURCES += \
	src/daemon/discovery/discovery.c \
	src/daemon/discovery/discovery.h
