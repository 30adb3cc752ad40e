/* Callers who read, write and zero across each other, and accept no failure without a cause. */
#include <errno.h>
#include <string.h>

#include "sim.h"

#define MAX_WORKERS 8
#define RETRIES 5 /* what the manual promises */

struct worker {
	struct timer timer;
	struct mail interruption;
	unsigned thread;
	struct operation *operation;
};

struct operation operations[MAX_OPERATIONS];

static struct worker workers[MAX_WORKERS];
static unsigned worker_count, submitted, pending, unaligned_odds, longest;

unsigned work_submitted(void)
{
	return submitted;
}

unsigned work_pending(void)
{
	return pending;
}

static bool has_excuse(const struct operation *operation, int error)
{
	switch (error) {
	case -EINTR:
		return operation->io.interrupted;
	case -ESHUTDOWN:
		return sim.stopping;
	case -EOPNOTSUPP:
		return operation->io.never_write || operation->io.kind == IO_DISCARD;
	case -EIO:
		return operation->doomed || operation->errors > RETRIES ||
		       sim.failing_until > operation->began ||
		       (sim.impatient && operation->path_errors > RETRIES);
	default:
		return false;
	}
}

static void rest(struct worker *worker)
{
	timer_set(&sim.threads[worker->thread], &worker->timer,
		  sim.now + (one_in(4) ? random_below(300 * MSEC) : 0));
}

static void done(struct io *io, int error, const void *data)
{
	struct operation *operation = container_of(io, struct operation, io);
	struct worker *worker = operation->worker;

	trace("operation %u ends with %d", operation->number, error);
	require(operation->ended == NEVER, "operation %u ended twice", operation->number);
	require(sim.turning == &sim.threads[worker->thread], "operation %u ended on another thread",
		operation->number);
	require(!error || has_excuse(operation, error), "operation %u failed without cause: %s",
		operation->number, strerror(-error));
	tally.failures += error == -EIO;
	tally.interrupts += error == -EINTR;
	model_end(operation, error, data);
	pending--;
	worker->operation = NULL;
	if (sim.volume)
		rest(worker);
}

static void choose_range(struct operation *operation)
{
	bool unaligned = operation->io.kind != IO_DISCARD && one_in(unaligned_odds);
	unsigned unit = unaligned ? 1 : CELLS_PER_BLOCK;
	unsigned units = sim.volume->blocks * CELLS_PER_BLOCK / unit;
	unsigned count = random_between(1, (one_in(4) ? longest : 2) * CELLS_PER_BLOCK / unit);

	operation->first = random_below(units - count + 1) * unit;
	operation->cells = count * unit;
	operation->io.offset = operation->first * cell_size();
	operation->io.length = operation->cells * cell_size();
}

static void submit_next(struct timer *timer)
{
	static const enum io_kind kinds[] = {IO_READ,  IO_READ,  IO_READ,   IO_READ, IO_WRITE,
					     IO_WRITE, IO_WRITE, IO_WRITE,  IO_ZERO, IO_WRITE,
					     IO_ZERO,  IO_FLUSH, IO_DISCARD};
	struct worker *worker = container_of(timer, struct worker, timer);

	if (submitted == MAX_OPERATIONS)
		return;

	struct operation *operation = &operations[submitted++];
	struct io *io = &operation->io;

	*operation = (struct operation){.number = submitted, .worker = worker};
	io->volume = sim.volume;
	io->kind = kinds[random_below(ARRAY_SIZE(kinds))];
	io->done = done;
	io->deallocate = io->kind == IO_ZERO && one_in(2);
	io->never_write = io->deallocate && one_in(2);
	io->fua = (io->kind == IO_ZERO || io->kind == IO_DISCARD) && one_in(4);
	if (io->kind != IO_FLUSH)
		choose_range(operation);
	trace("operation %u: kind %d, cells %u to %u, on thread %u", operation->number, io->kind,
	      operation->first, operation->first + operation->cells, worker->thread);
	model_begin(operation);
	worker->operation = operation;
	pending++;
	tally.operations++;
	io_submit(io, worker->thread);
}

static void interruption_arrived(struct mail *mail)
{
	struct worker *worker = container_of(mail, struct worker, interruption);

	if (worker->operation)
		io_interrupt(&worker->operation->io);
}

void work_interrupt_one(void)
{
	struct worker *worker = &workers[random_below(worker_count)];

	if (sim.volume)
		loop_post(&sim.threads[worker->thread], &worker->interruption);
}

void work_start(void)
{
	submitted = pending = 0;
	worker_count = random_between(1, MAX_WORKERS);
	unaligned_odds = random_between(1, 8);
	longest = random_between(2, 40);
	for (unsigned i = 0; i < worker_count; i++) {
		workers[i] = (struct worker){.thread = random_below(sim.crew.count)};
		timer_init(&workers[i].timer, submit_next);
		mail_init(&workers[i].interruption, interruption_arrived);
		rest(&workers[i]);
	}
}

void work_stop(void)
{
	for (unsigned i = 0; i < worker_count; i++)
		timer_cancel(&workers[i].timer);
}
