/* nvmfctl: what its commands share. A command returns the exit status. */
#pragma once

#include <stdlib.h>
#include <sysexits.h>

#include "base/clock.h"
#include "config/arguments.h"
#include "daemon/control/fields.h"

#define MAX_OPERANDS 8

enum flag_id {
	FLAG_SOCKET,
	FLAG_JSON,
	FLAG_HELP,
	FLAG_VERSION,
	FLAG_FORCE,
	FLAG_TIMEOUT,
	FLAG_EMIT_CONFIG,
	FLAG_KEY,
	FLAG_NEW_KEY,
	FLAG_PREEMPT_KEY,
	FLAG_TYPE,
	FLAG_ABORT,
	FLAG_UNREGISTER,
	FLAG_IGNORE_KEY,
	FLAG_PERSIST,
	FLAG_CLEAR,
	FLAG_COUNT
};

#define FLAG_BIT(id) (1U << (id))
#define COMMON_FLAGS \
	(FLAG_BIT(FLAG_SOCKET) | FLAG_BIT(FLAG_JSON) | FLAG_BIT(FLAG_HELP) | FLAG_BIT(FLAG_VERSION))

struct invocation {
	const struct subcommand *command;
	const char *operands[MAX_OPERANDS];
	unsigned operand_count;
	const char *flags[FLAG_COUNT]; /* NULL if not given */
	struct arguments path;         /* the daemon's own flags, for discover */
};

struct subcommand {
	const char *name, *operands, *summary, *examples;
	int (*run)(const struct invocation *call);
	unsigned least, most; /* operands */
	unsigned flags;
	bool takes_path_flags;
};

/* help.c */
extern const struct flag flags[FLAG_COUNT];
const struct subcommand *subcommand_find(const char *name);
/* For all commands if NULL. */
void print_help(const struct subcommand *command);

/* main.c. These two print the message, and return EXIT_FAILURE and EX_USAGE. */
int complain(const char *format, ...) PRINTF_LIKE(1, 2);
int misused(const struct invocation *call, const char *format, ...) PRINTF_LIKE(2, 3);
/* Decimal, or hexadecimal after 0x. */
bool parse_number(const char *text, uint64_t *number);
/* Seconds, perhaps with a fraction, as nanoseconds. */
bool parse_seconds(const char *text, uint64_t *time);
/* Prints the result as JSON, or with show if there is one, and frees it. NULL is a failure. */
int present(const struct invocation *call, json_t *result, void (*show)(const json_t *));

/* request.c */
enum subject {
	SUBJECT_TARGET = 1,
	SUBJECT_NAMESPACE = 2
};

json_t *request_new(const char *command);
/* Adds NAME or NAME/nsN, whichever kinds allows. Returns 0 or, having said why, EX_USAGE. */
int request_subject(const struct invocation *call, json_t *request, const char *word,
		    unsigned kinds);
/* Frees the request. Returns NULL after printing the error. */
json_t *request_send(const struct invocation *call, json_t *request);
/* The same for one with timeout_ms, which it adds. Outlasts a daemon that is not there yet. */
json_t *request_send_until(const struct invocation *call, json_t *request, uint64_t deadline);
/* Decodes an answer's data into zeroed room. Returns how many bytes that was. */
size_t answer_data(const json_t *answer, void *data, size_t room);

/* iostat.c: the status with every counter, or NULL. */
json_t *read_counters(const struct invocation *call);

int run_status(const struct invocation *call);
int run_list(const struct invocation *call);
int run_iostat(const struct invocation *call);
int run_metrics(const struct invocation *call);
int run_action(const struct invocation *call);
int run_accept(const struct invocation *call);
int run_wait(const struct invocation *call);
int run_id_ctrl(const struct invocation *call);
int run_id_ns(const struct invocation *call);
int run_smart_log(const struct invocation *call);
int run_reservation(const struct invocation *call);
int run_hostnqn(const struct invocation *call);
int run_discover(const struct invocation *call);
int run_import(const struct invocation *call);
