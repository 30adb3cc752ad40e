libnvmf_a_SOURCES += \
	src/nvme/parse/ana.c \
	src/nvme/parse/ana.h \
	src/nvme/parse/discovery_log.c \
	src/nvme/parse/discovery_log.h \
	src/nvme/parse/identify.c \
	src/nvme/parse/identify.h
