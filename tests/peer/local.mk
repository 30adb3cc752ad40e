noinst_PROGRAMS += tests/tools/rdma-peer
tests_tools_rdma_peer_SOURCES = \
	tests/peer/commands.c \
	tests/peer/link.c \
	tests/peer/main.c \
	tests/peer/peer.h \
	tests/peer/serve.c
