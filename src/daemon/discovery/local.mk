libnvmf_a_SOURCES += \
	src/daemon/discovery/catalog.c \
	src/daemon/discovery/discovery.c \
	src/daemon/discovery/discovery.h \
	src/daemon/discovery/private.h
