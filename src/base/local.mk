libnvmf_a_SOURCES += \
	src/base/buffer.c \
	src/base/buffer.h \
	src/base/clock.c \
	src/base/clock.h \
	src/base/counter.h \
	src/base/crew.c \
	src/base/crew.h \
	src/base/list.h \
	src/base/log.c \
	src/base/log.h \
	src/base/loop.c \
	src/base/loop.h \
	src/base/offload.c \
	src/base/offload.h \
	src/base/paths.c \
	src/base/paths.h \
	src/base/text.c \
	src/base/text.h \
	src/base/util.h
