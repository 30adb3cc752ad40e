sbin_PROGRAMS += nvmfctl
nvmfctl_SOURCES = \
	src/ctl/actions.c \
	src/ctl/ctl.h \
	src/ctl/help.c \
	src/ctl/main.c \
	src/ctl/request.c \
	src/ctl/status.c \
	src/ctl/table.c \
	src/ctl/table.h
