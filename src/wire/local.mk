libnvmf_a_SOURCES += \
	src/wire/layout.h \
	src/wire/nvme.h \
	src/wire/rdma.h \
	src/wire/tcp.h \
	src/wire/ublk.h \
	src/wire/vhost_user.h
