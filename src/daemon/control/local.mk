libnvmf_a_SOURCES += \
	src/daemon/control/actions.c \
	src/daemon/control/client.h \
	src/daemon/control/control.c \
	src/daemon/control/control.h \
	src/daemon/control/fields.c \
	src/daemon/control/fields.h \
	src/daemon/control/listener.c \
	src/daemon/control/listener.h \
	src/daemon/control/lookup.c \
	src/daemon/control/relay.c \
	src/daemon/control/status.c
