/*
 * Turns a piece into commands, and decides what their outcomes mean. A piece is cut to size only
 * when it is sent, since the limits differ from path to path and from one connection to the next.
 */
#include <errno.h>
#include <string.h>

#include "nvme/status.h"
#include "volume/private.h"

#define MAX_PIECES 32
#define MAX_ZERO_PIECES 4
#define MAX_VERIFY_PIECES 8
#define MAX_RETRIES 5
#define NONZERO_FLAGS (TRANSFER_MAX / 512) /* one for each block of the longest read */
#define MEMORY_RETRY (10 * MSEC)
/* However impatient the configuration, a change of ANA state takes a moment. */
#define LEAST_PATIENCE (2 * SEC)

static bool clears(const struct io *io)
{
	return io->kind == IO_ZERO || io->kind == IO_DISCARD;
}

static unsigned piece_limit(const struct io *io, enum piece_step step)
{
	if (step == STEP_VERIFY)
		return MAX_VERIFY_PIECES;
	return clears(io) ? MAX_ZERO_PIECES : MAX_PIECES;
}

struct piece *piece_new(struct io *io, enum piece_step step, uint64_t block, uint64_t count)
{
	struct piece *piece = &io->own_piece;

	if (io->pieces >= piece_limit(io, step))
		return NULL;
	if (io->own_piece_busy)
		piece = buffer_get(&io->lane->loop->buffers, sizeof(*piece));
	if (!piece)
		return NULL;
	io->own_piece_busy = true;
	io->pieces++;
	*piece = (struct piece){.io = io, .step = step, .block = block, .count = count};
	list_append(&io->parked, &piece->link);
	return piece;
}

void piece_free(struct piece *piece)
{
	struct io *io = piece->io;
	struct buffer_cache *buffers = &io->lane->loop->buffers;

	if (piece->edge)
		buffer_put(buffers, piece->edge, 1U << io->volume->block_shift);
	if (piece->nonzero)
		buffer_put(buffers, piece->nonzero, NONZERO_FLAGS);
	io->pieces--;
	if (piece == &io->own_piece)
		io->own_piece_busy = false;
	else
		buffer_put(buffers, piece, sizeof(*piece));
}

/* What the piece's present command counts as. */
static enum io_kind kind_of(const struct piece *piece)
{
	switch (piece->step) {
	case STEP_EDGE_READ:
	case STEP_VERIFY:
		return IO_READ;
	case STEP_EDGE_WRITE:
		return IO_WRITE;
	case STEP_FLUSH:
		return IO_FLUSH;
	default:
		return piece->io->kind;
	}
}

static bool writes(const struct piece *piece)
{
	enum io_kind kind = kind_of(piece);

	return kind == IO_WRITE || kind == IO_ZERO || kind == IO_DISCARD;
}

static uint64_t block_limit(const struct piece *piece, const struct qpair *qpair)
{
	const struct volume *volume = piece->io->volume;
	uint32_t boundary = volume->boundary;
	uint64_t limit = qpair->max_transfer >> volume->block_shift;

	if (piece->method & ~ZERO_WRITE)
		return zero_block_limit(piece);
	return boundary ? min_u64(limit, boundary - (piece->block & (boundary - 1))) : limit;
}

/* Sets sending, and gives the rest to another piece where that is possible. */
static int cut(struct piece *piece, const struct qpair *qpair)
{
	struct io *io = piece->io;
	unsigned shift = io->volume->block_shift;

	piece->sending = min_u64(piece->count, block_limit(piece, qpair));
	if (piece->step == STEP_EDGE_READ && !piece->edge) {
		piece->edge = buffer_get(&io->lane->loop->buffers, 1U << shift);
		return piece->edge ? 0 : -ENOMEM;
	}
	if (piece->step == STEP_VERIFY && !piece->nonzero) {
		piece->nonzero = buffer_get(&io->lane->loop->buffers, NONZERO_FLAGS);
		return piece->nonzero ? 0 : -ENOMEM;
	}
	if (piece->step == STEP_REPAIR)
		piece->sending = min_u64(piece->sending, zero_repair_length(piece));
	if (piece->sending == piece->count || piece->step != STEP_BODY)
		return 0;
	if (io->kind == IO_READ && !io->bounce) {
		io->bounce = buffer_get(&io->lane->loop->buffers, piece->count << shift);
		if (!io->bounce)
			return -ENOMEM;
	}
	/* A zeroing goes alone until its method has been seen to work. */
	if ((!clears(io) || io->changed) &&
	    piece_new(io, STEP_BODY, piece->block + piece->sending, piece->count - piece->sending))
		piece->count = piece->sending;
	return 0;
}

static void set_data(struct command *command, uint8_t opcode, void *data, uint64_t length)
{
	command->sqe.opcode = opcode;
	command->direction = opcode == nvme_cmd_read ? DATA_FROM_TARGET : DATA_TO_TARGET;
	command->data = data;
	command->length = (uint32_t)length;
}

static void build_block_command(struct piece *piece, struct command *command)
{
	const struct io *io = piece->io;
	unsigned shift = io->volume->block_shift;
	uint64_t length = piece->sending << shift;
	uint32_t control = (uint32_t)piece->sending - 1;

	if (piece->method & ZERO_BY_DSM) {
		piece->discard = (struct nvme_dsm_range){.nlb = htole32((uint32_t)piece->sending),
							 .slba = htole64(piece->block)};
		set_data(command, nvme_cmd_dsm, &piece->discard, sizeof(piece->discard));
		command->sqe.cdw11 = htole32(NVME_DSMGMT_AD);
		return;
	}
	if (piece->step == STEP_VERIFY)
		set_data(command, nvme_cmd_read, NULL, length);
	else if (piece->edge)
		set_data(command, writes(piece) ? nvme_cmd_write : nvme_cmd_read, piece->edge,
			 length);
	else if (io->kind == IO_READ)
		set_data(command, nvme_cmd_read,
			 io->bounce ? io->bounce + ((piece->block - io->entry.range.start) << shift)
				    : NULL,
			 length);
	else if (io->kind == IO_WRITE)
		set_data(command, nvme_cmd_write,
			 (uint8_t *)io->data + ((piece->block << shift) - io->offset), length);
	else if (piece->method == ZERO_WRITE)
		set_data(command, nvme_cmd_write, zero_bytes, length);
	else
		command->sqe.opcode = nvme_cmd_write_zeroes;
	if (piece->method == ZERO_DEALLOCATING)
		control |= ZEROES_DEALLOCATE;
	if (io->fua && writes(piece))
		control |= RW_FUA;
	command->sqe.cdw10 = htole32((uint32_t)piece->block);
	command->sqe.cdw11 = htole32((uint32_t)(piece->block >> 32));
	command->sqe.cdw12 = htole32(control);
}

static void piece_done(struct order *order, const struct outcome *outcome);

/* 0, -ENOMEM, or another error that ends the I/O. */
static int build(struct piece *piece, const struct qpair *qpair)
{
	struct io *io = piece->io;
	struct command *command = &piece->order.command;

	*command = (struct command){.sqe.opcode = nvme_cmd_flush};
	piece->sending = piece->count;
	if (clears(io) && kind_of(piece) == io->kind) {
		piece->method = zero_choose_method(piece);
		if (!piece->method)
			return -EOPNOTSUPP;
	}
	if (io->kind == IO_COMMAND) {
		*command = (struct command){.sqe = *io->sqe,
					    .direction = io->direction,
					    .length = (uint32_t)io->length,
					    .data = io->data};
		if (io->length > qpair->max_transfer)
			return -EINVAL;
	} else if (kind_of(piece) != IO_FLUSH) {
		if (cut(piece, qpair) < 0)
			return -ENOMEM;
		build_block_command(piece, command);
	}
	command->sqe.nsid = htole32(io->volume->nsid);
	return 0;
}

uint64_t piece_dispatch(struct piece *piece)
{
	struct io *io = piece->io;
	struct lane *lane = io->lane;

	if (piece->not_before > lane->loop->now)
		return piece->not_before;

	int slot = lane_choose(lane, io->volume, &piece->order);

	if (slot < 0)
		return NEVER;
	piece->path = lane->paths[slot].path;

	int error = build(piece, lane->paths[slot].qpair);

	if (error == -ENOMEM)
		return lane->loop->now + MEMORY_RETRY;
	if (error) {
		io_fail(io, error, "%s", strerror(-error));
		return NEVER;
	}
	piece->sent_at = lane->loop->now;
	piece->order.done = piece_done;
	qpair_submit(lane->paths[slot].qpair, &piece->order);
	return 0;
}

/* Returns whether the block has to be written back. */
static bool modify_edge(struct piece *piece)
{
	struct io *io = piece->io;
	uint64_t base = piece->block << io->volume->block_shift;
	uint64_t from = max_u64(base, io->stretch.start);
	uint64_t to = min_u64(base + (1U << io->volume->block_shift), io->stretch.end);
	uint8_t *bytes = piece->edge + (from - base);

	if (io->kind == IO_WRITE) {
		memcpy(bytes, (uint8_t *)io->data + (from - io->offset), to - from);
		return true;
	}
	/* Writing it back would allocate a cluster of a thin volume for nothing. */
	if (io->deallocate && memcmp(bytes, zero_bytes, to - from) == 0) {
		io_flush_if_fua(io);
		return false;
	}
	memset(bytes, 0, to - from);
	return true;
}

/* Returns whether the piece goes on, as do succeeded, refused and mishap. */
static bool move_on(struct piece *piece, const void *data)
{
	piece->io->changed |= writes(piece);
	piece->errors = piece->path_errors = 0;
	if (piece->step == STEP_EDGE_READ) {
		piece->step = STEP_EDGE_WRITE;
		return modify_edge(piece);
	}
	if (piece->method & ZERO_BY_DSM)
		zero_deallocated(piece);
	if (piece->step == STEP_VERIFY) {
		zero_check_blocks(piece, data);
	} else {
		piece->block += piece->sending;
		piece->count -= piece->sending;
	}
	if (piece->nonzero)
		zero_skip_clean_blocks(piece);
	return piece->count;
}

static bool succeeded(struct piece *piece, const void *data)
{
	struct lane *lane = piece->io->lane;

	stats_record(&piece->path->stats[lane->thread], kind_of(piece),
		     piece->sending << piece->io->volume->block_shift,
		     lane->loop->now - piece->sent_at);
	counter_add(&lane->completions, 1);
	return move_on(piece, data);
}

/* Trouble with a path is bounded by time, like an outage; any other by count alone. */
static bool may_retry(struct piece *piece, bool path_trouble)
{
	const struct lane *lane = piece->io->lane;

	if (!path_trouble)
		return ++piece->errors <= MAX_RETRIES;
	if (!piece->path_errors++)
		piece->troubled_since = lane->loop->now;
	if (piece->path_errors <= MAX_RETRIES)
		return true;
	/* The volume may count as served all the while, so nothing else would end this wait. */
	if (piece->io->interrupted)
		io_fail(piece->io, -EINTR, "interrupted");
	return lane->loop->now - piece->troubled_since <
	       max_u64(lane->target->patience, LEAST_PATIENCE);
}

static void doubt_path(const struct piece *piece)
{
	atomic_fetch_add(&piece->io->volume->paths[piece->path->slot].doubts, 1);
	loop_post(piece->io->lane->target->crew->control, &piece->path->rescan);
}

static bool refused(struct piece *piece, uint16_t status)
{
	struct io *io = piece->io;
	const struct controller *controller = piece->path->controller;
	enum status_class class = status_classify(status);
	unsigned delay = status >> STATUS_CRD_SHIFT & 3;
	char words[STATUS_TEXT_SIZE];

	if (zero_drop_method(piece, status))
		return true;
	counter_add(&piece->path->stats[io->lane->thread].errors, 1);
	/* The NSID may be another disk by the time it answers again, so look before retrying. */
	if (class == STATUS_CHANGE_PATH || status_code(status) == NVME_SC_NS_WRITE_PROTECTED ||
	    status_code(status) == NVME_SC_LBA_RANGE || status_code(status) == NVME_SC_CAP_EXCEEDED)
		doubt_path(piece);
	if (class != STATUS_FAIL && may_retry(piece, class == STATUS_CHANGE_PATH)) {
		if (delay)
			piece->not_before = io->lane->loop->now +
					    controller->info.retry_delay_ms[delay - 1] * MSEC;
		return true;
	}
	/* A hole depends on neither command: what is not known to be zero is zeroed. */
	if ((piece->method == ZERO_DISCARD_VERIFY || piece->step == STEP_VERIFY) &&
	    class != STATUS_CHANGE_PATH && status_errno(status) == -EIO)
		return move_on(piece, NULL);
	io->status = status;
	io_fail(io, status_errno(status), "%s, from %s", status_text(words, status, false),
		controller->label);
	return false;
}

static bool mishap(struct piece *piece, const struct outcome *outcome)
{
	struct io *io = piece->io;
	bool lost = outcome->fate == FATE_LOST;

	counter_add(&piece->path->stats[io->lane->thread].errors, 1);
	if (lost && writes(piece)) {
		io->changed = true;
		io->strict |= zero_needs_strict_fence(piece);
		if (io_doubt(io, piece->path->doubt))
			piece->path->lost_write = true;
	}
	if (io->kind != IO_COMMAND && may_retry(piece, lost))
		return true;
	io_fail(io, -EIO,
		lost ? "it was lost with one connection after another"
		     : "its data arrives damaged again and again");
	return false;
}

static void piece_done(struct order *order, const struct outcome *outcome)
{
	struct piece *piece = container_of(order, struct piece, order);
	struct io *io = piece->io;
	bool goes_on = true;

	if (outcome->fate == FATE_LOST || outcome->fate == FATE_DAMAGED)
		goes_on = mishap(piece, outcome);
	else if (outcome->fate == FATE_ANSWERED)
		goes_on = status_is_success(outcome->status) ? succeeded(piece, outcome->data)
							     : refused(piece, outcome->status);
	if (goes_on)
		list_append(&io->parked, &piece->link);
	else
		piece_free(piece);
	io_advance(io, outcome->data);
}
