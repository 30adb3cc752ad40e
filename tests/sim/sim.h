/*
 * A seeded simulation of the volume and controller code. One thread turns every loop, in random
 * order and on a clock of its own, against a subsystem that exists only behind the transport seam.
 */
#pragma once

#include "volume/io.h"

#define MAX_THREADS 3
#define MAX_PORTS 3
#define FIRST_BLOCKS 64
#define MAX_BLOCKS 96
#define MAX_BLOCK_SIZE 4096
#define NSID 1
#define SUBSYSTEM_NQN "nqn.2026-01.test.nvmf-fused:simulation"

/* The model's unit. Each word of a cell names the cell and the write that filled it, or is 0. */
#define CELLS_PER_BLOCK 8
#define MAX_CELLS (MAX_BLOCKS * CELLS_PER_BLOCK)

struct operation {
	struct io io;
	uint64_t began, ended; /* in the model's ticks; ended is NEVER until then */
	uint64_t *floors;      /* of a read: the model's when it began */
	struct worker *worker;
	unsigned number, first, cells;
	bool may_land; /* a write that is under way or has failed */
	/* What the subsystem did to it, and so whether it has an excuse to fail. */
	unsigned errors, path_errors;
	bool doomed;
};

struct port {
	uint64_t refuses_until, rejects_until, silent_until;
	enum nvme_ana_state ana;
};

/* A controller, as the subsystem sees it. It outlives its queues until its timer fires. */
struct association {
	struct list link, queues, late;
	struct port *port;
	struct timer expiry;
	uint64_t kato, quiesce;
	unsigned io_queues, mdts, entries;
	bool traffic_keep_alive, write_zeroes, deallocate;
	bool dying, dead;
	bool knows_of_swap;
	struct exchange *event_request;
	unsigned events_pending, events_muted; /* a bit for each kind of notice */
};

struct connection {
	struct queue queue;
	struct list link, exchanges;
	struct association *association;
	struct timer timer; /* connected, failed or closed, on the control loop */
	unsigned outstanding;
	bool cut, stopped;
};

/* A command on its way there or back. */
struct exchange {
	struct list link;
	struct timer timer;
	struct association *association;
	struct connection *connection; /* NULL once the host has given it up */
	struct command *command;
	struct operation *operation; /* NULL for the host's own commands */
	struct sqe sqe;
	uint64_t result;
	uint16_t status;
	int error;
	bool answered, is_notice;
	uint32_t length;
	alignas(uint64_t) uint8_t data[];
};

/* What a run has met, so that a simulation which has lost its teeth fails. */
#define TALLIES(X)    \
	X(operations) \
	X(failures)   \
	X(interrupts) \
	X(lost_writes) X(late_landings) X(relays) X(split_commands) X(swaps) X(stale_writes)

struct tally {
#define MEMBER(name) uint64_t name;
	TALLIES(MEMBER)
#undef MEMBER
};

struct sim {
	uint64_t seed, random, now;
	struct loop control, world, threads[MAX_THREADS];
	struct loop *turning;
	struct crew crew;

	struct target_config config;
	struct fence_table *fences;
	int fence_fd;
	struct target *target;
	struct volume *volume;
	bool calm, stopping, impatient;
	uint64_t failing_until; /* the tick at which the volume last stopped failing, or NEVER */

	struct port ports[MAX_PORTS];
	unsigned port_count, block_shift, blocks, boundary, connections;
	bool has_ana, late_landed, stale;
	enum {
		DISK_OURS,
		DISK_OTHER,
		DISK_NONE
	} behind_nsid;
	struct list associations;
	alignas(uint64_t) uint8_t disk[MAX_BLOCKS * MAX_BLOCK_SIZE];
};

extern struct sim sim;
extern struct tally tally;

/* main.c */
uint64_t random_below(uint64_t limit);
uint64_t random_between(uint64_t least, uint64_t most);
bool one_in(unsigned odds);
void trace(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);
void *allocate(size_t size);

#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

/* fabric.c */
void exchange_answer(struct exchange *exchange, uint16_t status);
void association_hear(struct association *association);
/* The host sees its connections fail after delay. */
void association_cut(struct association *association, uint64_t delay);
void fabric_clear(void);

/* subsystem.c */
bool exchange_writes(const struct exchange *exchange);
void subsystem_execute(struct exchange *exchange);
void subsystem_store(const struct exchange *exchange);
/* To the controllers of a port, or of all if NULL. */
void subsystem_announce(const struct port *port, unsigned notice);

/* faults.c */
void faults_start(void);
/* May also start a fault that lasts. Returns whether it has dealt with the command. */
bool faults_meet(struct exchange *exchange);
/* Mends everything, and starts no more. */
void faults_end(void);
void configure(unsigned port_mask);

/* model.c */
size_t cell_size(void);
uint64_t model_tick(void);
void model_reset(void);
void model_begin(struct operation *operation);
void model_end(struct operation *operation, int error, const void *data);
/* The subsystem is about to change a cell to this. */
void model_check_landing(unsigned cell, const void *data);
void model_check_disk(void);

/* work.c */
#define MAX_OPERATIONS 160
extern struct operation operations[MAX_OPERATIONS];
void work_start(void);
void work_interrupt_one(void);
void work_stop(void);
unsigned work_submitted(void);
unsigned work_pending(void);
