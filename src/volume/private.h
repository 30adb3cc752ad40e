/* What the files of this folder call in each other. */
#pragma once

#include "volume/io.h"

/* The parts of an I/O that have no piece yet, in the order in which a zeroing does them. */
enum {
	TODO_BODY = 1,
	TODO_VERIFY = 2,
	TODO_HEAD = 4,
	TODO_TAIL = 8,
	TODO_NEXT_STRETCH = 16,
	TODO_FLUSH = 32
};

/* io.c */
/* For a change that no command with FUA has covered. */
void io_flush_if_fua(struct io *io);
/* Does whatever the I/O can do now, which may be to end. Nobody may touch it afterwards. */
void io_advance(struct io *io, const void *data);
void io_fail(struct io *io, int error, const char *format, ...) PRINTF_LIKE(3, 4);
/* One of its writes may still land. Returns whether that made it raise a fence. */
bool io_doubt(struct io *io, struct doubt doubt);

/* child_io.c. Neither ends the I/O. */
/* A parked piece, or NULL if the I/O has enough or memory is short. */
struct child_io *child_io_new(struct io *io, enum child_io_step step, uint64_t block,
			      uint64_t count);
void child_io_free(struct child_io *child);
/* Returns 0 if it is no longer parked, else when to try again; NEVER means on the next kick. */
uint64_t child_io_dispatch(struct child_io *child);

/* zero.c */
/* Enough for any one command. Never written. */
extern uint8_t zero_bytes[TRANSFER_MAX];
/* On the control loop, after a scan. */
void zero_set_methods(struct volume *volume, const struct controller_info *controller,
		      const struct namespace_info *info);
/* Whether a zeroing must keep all other writes out of its range. */
bool zero_needs_claim(const struct io *io);
/* For the piece's next command on its path. 0 if there is none. */
unsigned zero_choose_method(const struct child_io *child);
/* In blocks, of one Deallocate or else of one Write Zeroes. */
uint64_t zero_command_limit(const struct controller *controller, unsigned shift, bool dsm);
/* The same for the child's method and path. */
uint64_t zero_block_limit(const struct child_io *child);
/* Returns whether the status means that the target lacks the piece's method. */
bool zero_drop_method(const struct child_io *child, uint16_t status);
/* Whether the piece's lost command could undo what the I/O does after repeating it. */
bool zero_needs_strict_fence(const struct child_io *child);
/* The piece's Deallocate has been answered. */
void zero_deallocated(const struct child_io *child);
/* Makes as many STEP_VERIFY pieces as the I/O may have. */
void zero_start_verify(struct io *io);
/* Takes what STEP_VERIFY has read, or NULL if the blocks cannot be read. */
void zero_check_blocks(struct child_io *child, const uint8_t *data);
/* Moves on to the next blocks to repair or to read, and sets the step. */
void zero_skip_clean_blocks(struct child_io *child);
uint64_t zero_repair_length(const struct child_io *child);

/* channel.c */
void channel_init(struct channel *channel, struct target *target, unsigned thread);
/* The slot of the path that the policy prefers, or -1. Sets the order's guard. */
int channel_choose(struct channel *channel, struct volume *volume, struct nvme_request *req);
void channel_stall(struct channel *channel, struct io *io, uint64_t until);
void channel_set_qpair(struct channel *channel, struct path *path, struct qpair *qpair);
/* From any thread: has the stalled I/O of all lanes look again. */
void channels_kick(struct target *target);

/* volume.c */
/* See target_restore_volume for writes_known. */
struct volume *volume_new(struct target *target, const struct volume_identity *identity,
			  bool writes_known);
void volume_retire(struct volume *volume);
/* Works out the service from the paths. Returns whether it changed. */
bool volume_review_service(struct volume *volume);

/* ns_validate.c */
/* After a change of configuration or of paths. */
void ns_validate_all(struct target *target);
void ns_validate_path_lost(struct path *path);
void ns_validate_path_removed(struct target *target);
bool ns_is_wanted(struct controller *controller, uint32_t nsid);
void ns_validate_changed(struct controller *controller);
void ns_validate_scan_started(struct controller *controller);
void ns_validate_scanned(struct controller *controller, const struct found_namespace *found,
			 unsigned count, bool announced);

/* fence.c */
void fence_init(struct target *target);
/* Puts up the fences that earlier volumes of the same disk have left. */
int fence_inherit(struct volume *volume, bool writes_known);
/* Whether an earlier volume of that disk still has commands out, which may yet leave a fence. */
bool fence_must_wait_for_retirement(struct target *target, const struct volume_identity *identity);
/* Before a connection's first I/O, and when its queues have stopped. */
int fence_add_controller(struct path *path);
void fence_lose_controller(struct path *path, uint64_t safe_at);
/* The controller has entered a state in which no lost command is on its way back. */
void fence_path_changed(struct path *path);
/* After a change of configuration or of paths: ends the fences that it can, and looks for proof. */
void fence_review(struct target *target);
void fence_probed(struct controller *controller, uint16_t cntlid, enum probe_result result);

/* stop.c: a path or a volume has gone. */
void target_stop_progress(struct target *target);
