libnvmf_a_SOURCES += \
	src/fuse/duty.c \
	src/fuse/fs.c \
	src/fuse/fs.h \
	src/fuse/handle.c \
	src/fuse/handle.h \
	src/fuse/mount.c \
	src/fuse/names.c \
	src/fuse/private.h \
	src/fuse/reader.c \
	src/fuse/record.c \
	src/fuse/record.h \
	src/fuse/request.c \
	src/fuse/tree.c \
	src/fuse/tree.h
