libnvmf_a_SOURCES += \
	src/config/arguments.c \
	src/config/arguments.h \
	src/config/config.c \
	src/config/config.h \
	src/config/document.c \
	src/config/document.h \
	src/config/draft.c \
	src/config/draft.h \
	src/config/draft_finish.c \
	src/config/identity.c \
	src/config/identity.h \
	src/config/keys.c \
	src/config/keys.h \
	src/config/load.c \
	src/config/report.c \
	src/config/report.h \
	src/config/secret.c \
	src/config/secret.h \
	src/config/source.c \
	src/config/source.h \
	src/config/syntax.c \
	src/config/syntax.h \
	src/config/value.c \
	src/config/value.h \
	src/config/value_address.c \
	src/config/value_secret.c
