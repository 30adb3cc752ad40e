libnvmf_a_SOURCES += \
	src/daemon/discovery/catalog.c \
	src/daemon/discovery/discovery.c \
	src/daemon/discovery/discovery.h \
	src/daemon/discovery/inherit.c \
	src/daemon/discovery/inherit.h \
	src/daemon/discovery/private.h \
	src/nvme/discoverer.c \
	src/nvme/discoverer.h
