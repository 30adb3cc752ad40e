/*
 * io-model [--seed N] [--block BYTES] [--size BYTES] [--operations N] [--may-refuse-zeroing]
 *          [--zero-whole-blocks] FILE
 *
 * Random reads, writes and zeroing of any alignment on the start of FILE, checked against a copy
 * in memory. The seed fixes what each thread does, though not how the threads interleave.
 *
 *   serial       One thread, from single bytes to several commands' worth.
 *   disjoint     Threads own interleaved runs of bytes in the same few blocks. All must survive.
 *   overlapping  Threads change the same bytes at once. Each block must end as some order of
 *                their operations would leave it.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define THREADS 4
#define MAX_BLOCK 4096
#define OVERLAP_BLOCKS 3
#define RUNS (THREADS * 6)

enum change_kind {
	CHANGE_WRITE,
	CHANGE_ZERO,
	CHANGE_PUNCH
};

struct range {
	size_t start, end;
};

struct change {
	struct range range; /* empty if the file refused it */
	uint8_t *data;      /* what the range holds afterwards */
};

struct worker {
	struct test *test;
	unsigned index;
	unsigned short random[3];
	int fd;
	struct change change;
	uint8_t *readback;
};

struct test {
	size_t seed, block, size, operations;
	bool may_refuse_zeroing;
	bool zero_whole_blocks; /* as a block device demands */
	const char *phase;
	uint8_t *model;
	struct worker workers[THREADS];
	pthread_barrier_t barrier;
	size_t run_edges[RUNS + 1]; /* run i belongs to worker i % THREADS */
};

static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		err(1, "malloc");
	return memory;
}

static size_t below(struct worker *worker, size_t limit)
{
	return (size_t)nrand48(worker->random) % limit;
}

/* Each end is on a block boundary half the time: whole and partial blocks take different paths. */
static struct range random_range(struct worker *worker, struct range within, size_t longest)
{
	size_t block = worker->test->block;
	size_t start = within.start + below(worker, within.end - within.start);
	size_t end = start + 1 + below(worker, longest);

	if (below(worker, 2))
		start -= start % block;
	if (below(worker, 2))
		end = roundup(end, block);
	return (struct range){MAX(start, within.start), MIN(end, within.end)};
}

static void fill_randomly(struct worker *worker, uint8_t *data, size_t length)
{
	for (size_t done = 0; done < length; done += sizeof(int32_t)) {
		int32_t word = (int32_t)jrand48(worker->random);

		memcpy(data + done, &word, MIN(sizeof(word), length - done));
	}
}

static void check_count(const struct test *test, const char *call, struct range range,
			ssize_t count)
{
	if (count != (ssize_t)(range.end - range.start))
		errx(1, "seed %zu, %s: %s of bytes %zu to %zu: %s", test->seed, test->phase, call,
		     range.start, range.end, count < 0 ? strerror(errno) : "too short");
}

static void change_file(struct worker *worker, enum change_kind kind, struct range range)
{
	struct change *change = &worker->change;
	size_t length = range.end - range.start;

	change->range = range;
	if (kind == CHANGE_WRITE) {
		fill_randomly(worker, change->data, length);
		check_count(worker->test, "write", range,
			    pwrite(worker->fd, change->data, length, (off_t)range.start));
		return;
	}

	int mode = kind == CHANGE_PUNCH ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;

	if (worker->test->zero_whole_blocks) {
		size_t block = worker->test->block;

		range.start = (range.start + block - 1) / block * block;
		range.end = range.end / block * block;
		if (range.start >= range.end) {
			change->range.end = change->range.start;
			return;
		}
		change->range = range;
		length = range.end - range.start;
	}
	memset(change->data, 0, length);
	if (fallocate(worker->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)range.start, (off_t)length) ==
	    0)
		return;
	if (errno != EOPNOTSUPP || !worker->test->may_refuse_zeroing)
		check_count(worker->test, kind == CHANGE_PUNCH ? "punch" : "zeroing", range, -1);
	change->range.end = range.start;
}

static void change_randomly(struct worker *worker, struct range range)
{
	size_t choice = below(worker, 10);

	change_file(worker,
		    choice == 0   ? CHANGE_ZERO
		    : choice == 1 ? CHANGE_PUNCH
				  : CHANGE_WRITE,
		    range);
}

/* Applies the part of a change that lies in `window` to `bytes`, which holds that window. */
static void apply(const struct change *change, uint8_t *bytes, struct range window)
{
	size_t start = MAX(change->range.start, window.start);
	size_t end = MIN(change->range.end, window.end);

	if (start < end)
		memcpy(bytes + (start - window.start), change->data + (start - change->range.start),
		       end - start);
}

static struct range whole(const struct test *test)
{
	return (struct range){0, test->size};
}

static void read_back(struct worker *worker, struct range range)
{
	check_count(
		worker->test, "read", range,
		pread(worker->fd, worker->readback, range.end - range.start, (off_t)range.start));
}

static void verify(struct worker *worker, struct range range)
{
	const struct test *test = worker->test;

	read_back(worker, range);
	if (memcmp(worker->readback, test->model + range.start, range.end - range.start) == 0)
		return;

	size_t at = range.start;

	while (worker->readback[at - range.start] == test->model[at])
		at++;
	errx(1, "seed %zu, %s: byte %zu is 0x%02x, not 0x%02x (in a read of %zu to %zu)",
	     test->seed, test->phase, at, worker->readback[at - range.start], test->model[at],
	     range.start, range.end);
}

static void run_serial(struct worker *worker)
{
	struct test *test = worker->test;

	change_file(worker, CHANGE_WRITE, whole(test));
	apply(&worker->change, test->model, whole(test));
	for (size_t i = 0; i < test->operations; i++) {
		size_t longest = below(worker, 50) ? (size_t)4 << below(worker, 15) : test->size;
		struct range range = random_range(worker, whole(test), longest);

		if (below(worker, 3) == 0) {
			verify(worker, range);
			continue;
		}
		change_randomly(worker, range);
		apply(&worker->change, test->model, whole(test));
		/* The neighbours, too: a partial block is where they get damaged. */
		range.start -= MIN(range.start, test->block);
		range.end = MIN(range.end + test->block, test->size);
		verify(worker, range);
	}
}

/* Mostly fractions of a block, and now and then a run that holds whole blocks. */
static void deal_runs(struct test *test)
{
	struct worker *dealer = &test->workers[0];

	test->run_edges[0] = below(dealer, test->size / 2);
	for (unsigned i = 0; i < RUNS; i++) {
		size_t longest = below(dealer, 6) ? test->block / 3 : test->block * 3;

		test->run_edges[i + 1] = test->run_edges[i] + 1 + below(dealer, longest);
	}
}

static void *run_disjoint(void *argument)
{
	struct worker *worker = argument;
	struct test *test = worker->test;

	for (size_t i = 0; i < test->operations / 2; i++) {
		size_t run = below(worker, RUNS / THREADS) * THREADS + worker->index;
		struct range own = {test->run_edges[run], test->run_edges[run + 1]};

		/* Before, not after: a lost update needs time to happen. */
		verify(worker, own);
		change_randomly(worker,
				below(worker, 2) ? own : random_range(worker, own, test->block));
		apply(&worker->change, test->model, whole(test));
	}
	return NULL;
}

/* Whether the changes of the workers in `remaining`, in some order, turn `before` into `after`. */
static bool some_order_gives(const struct test *test, struct range block, const uint8_t *before,
			     const uint8_t *after, unsigned remaining)
{
	if (!remaining)
		return memcmp(before, after, test->block) == 0;
	for (unsigned i = 0; i < THREADS; i++) {
		uint8_t next[MAX_BLOCK];

		if (!(remaining & 1U << i))
			continue;
		memcpy(next, before, test->block);
		apply(&test->workers[i].change, next, block);
		if (some_order_gives(test, block, next, after, remaining & ~(1U << i)))
			return true;
	}
	return false;
}

static void judge_round(struct worker *judge, struct range window, size_t round)
{
	struct test *test = judge->test;

	read_back(judge, window);
	for (size_t start = window.start; start < window.end; start += test->block) {
		struct range block = {start, start + test->block};
		const uint8_t *after = judge->readback + (start - window.start);

		if (some_order_gives(test, block, test->model + start, after,
				     (1U << THREADS) - 1)) {
			memcpy(test->model + start, after, test->block);
			continue;
		}
		for (unsigned i = 0; i < THREADS; i++)
			warnx("thread %u changed bytes %zu to %zu", i,
			      test->workers[i].change.range.start,
			      test->workers[i].change.range.end);
		errx(1, "seed %zu, %s, round %zu: no order of these gives the block at %zu",
		     test->seed, test->phase, round, start);
	}
}

static void *run_overlapping(void *argument)
{
	struct worker *worker = argument;
	struct test *test = worker->test;

	for (size_t round = 0; round < test->operations / 2; round++) {
		size_t start = round % (test->size / test->block - OVERLAP_BLOCKS) * test->block;
		struct range window = {start, start + OVERLAP_BLOCKS * test->block};

		pthread_barrier_wait(&test->barrier);
		change_randomly(worker, random_range(worker, window, 2 * test->block));
		pthread_barrier_wait(&test->barrier);
		if (worker->index == 0)
			judge_round(worker, window, round);
	}
	return NULL;
}

static void run_together(struct test *test, const char *phase, void *(*run)(void *))
{
	pthread_t threads[THREADS];

	test->phase = phase;
	for (unsigned i = 0; i < THREADS; i++) {
		if (pthread_create(&threads[i], NULL, run, &test->workers[i]) != 0)
			errx(1, "cannot start a thread");
	}
	for (unsigned i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	verify(&test->workers[0], whole(test));
}

static size_t parse_number(const char *text)
{
	char *end;
	size_t value = strtoul(text, &end, 0);

	if (end == text || *end)
		errx(64, "'%s' is not a number", text);
	return value;
}

static const char *parse_arguments(struct test *test, int argc, char **argv)
{
	static const struct option options[] = {
		{"seed", required_argument, NULL, 'r'},
		{"block", required_argument, NULL, 'b'},
		{"size", required_argument, NULL, 's'},
		{"operations", required_argument, NULL, 'n'},
		{"may-refuse-zeroing", no_argument, NULL, 'z'},
		{"zero-whole-blocks", no_argument, NULL, 'w'},
		{0},
	};
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 'r')
			test->seed = parse_number(optarg);
		else if (option == 'b')
			test->block = parse_number(optarg);
		else if (option == 's')
			test->size = parse_number(optarg);
		else if (option == 'n')
			test->operations = parse_number(optarg);
		else if (option == 'z')
			test->may_refuse_zeroing = true;
		else if (option == 'w')
			test->zero_whole_blocks = true;
		else
			exit(64);
	}
	if (optind != argc - 1)
		errx(64, "name one file");
	if (test->block < 512 || test->block > MAX_BLOCK || test->size < 1 << 20 ||
	    test->size > 1 << 30)
		errx(64, "--block goes from 512 to 4096, and --size from 1 MiB to 1 GiB");
	return argv[optind];
}

int main(int argc, char **argv)
{
	static struct test test = {.seed = 1, .block = 512, .size = 3 << 20, .operations = 1000};
	const char *path = parse_arguments(&test, argc, argv);

	test.model = allocate(test.size);
	pthread_barrier_init(&test.barrier, NULL, THREADS);
	for (unsigned i = 0; i < THREADS; i++) {
		test.workers[i] = (struct worker){
			.test = &test,
			.index = i,
			.random = {i, test.seed, test.seed >> 16},
			.fd = open(path, O_RDWR),
			.change.data = allocate(test.size),
			.readback = allocate(test.size),
		};
		if (test.workers[i].fd < 0)
			err(1, "%s", path);
	}

	test.phase = "serial";
	run_serial(&test.workers[0]);
	verify(&test.workers[0], whole(&test));
	deal_runs(&test);
	run_together(&test, "disjoint", run_disjoint);
	run_together(&test, "overlapping", run_overlapping);
	if (fsync(test.workers[0].fd) < 0)
		err(1, "fsync");
	return 0;
}
