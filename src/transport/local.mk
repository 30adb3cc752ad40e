libnvmf_a_SOURCES += \
	src/transport/transport.c \
	src/transport/transport.h
