/*
 * A TCP queue, driven through the seam, and the target's end of its connection on loopback. One
 * thread plays both: whatever waits here also turns the loop.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ssl.h>

#include "tcp-script.h"
#include "transport/transport.h"

#define RIG_ENTRIES 64
#define RIG_CAPSULE_DATA (4 * KIB)

struct request {
	struct command command;
	uint16_t cid;
	bool done;
	int error;
	bool data_right; /* whether what was read matched pattern() */
	const void *data;
};

struct rig {
	struct loop own_loop, *loop;
	struct path_config path;
	struct nexus_config nexus;
	struct queue_params params;
	struct queue *queue;
	bool connected, failed, closed;
	char reason[512];
	struct request requests[RIG_ENTRIES];
	void (*on_complete)(struct rig *rig, struct request *request);

	int listener, peer;
	SSL_CTX *server; /* if set, the target speaks TLS */
	SSL *ssl;
	struct script script;
	unsigned cpda;
	uint32_t max_h2c_data;
	uint32_t seed;
};

/* The transport's calls pass through wrappers, which count them and can make them fall short. */
extern struct rig_calls {
	unsigned sends, receives, empty_receives, buffers_taken;
	int buffers_held;
	uint32_t short_send_seed; /* if set, each send takes a random part, or nothing */
	size_t refuse_buffers;    /* if set, none of this size or more is to be had */
} calls;

uint32_t random_below(uint32_t *seed, uint32_t limit);

/* An I/O queue's settings, and a listener on address. NULL if this host lacks that address. */
struct rig *rig_create_on(const char *address);
struct rig *rig_create(void);
/* Bit 0 is the header digest and bit 1 the data digest, for both ends. */
void rig_use_digests(struct rig *rig, unsigned digests);
/* Checks that the queue closes and gives back every buffer. */
void rig_destroy(struct rig *rig);

uint64_t rig_deadline(void);
void rig_turn(struct rig *rig, uint64_t deadline);
#define rig_wait(rig, condition)                                 \
	for (uint64_t deadline_ = rig_deadline(); !(condition);) \
	rig_turn(rig, deadline_)

void rig_open(struct rig *rig);
/* Takes the next connection. Returns whether the TLS handshake, if any, succeeded. */
bool rig_accept(struct rig *rig);
void rig_hang_up(struct rig *rig);
void rig_expect_icreq(struct rig *rig);
/* Expects ICReq, answers it and waits for connected. */
void rig_greet(struct rig *rig);
/* Opens, accepts and greets. */
void rig_connect(struct rig *rig);
void rig_expect_failure(struct rig *rig, const char *part_of_reason);

/* The buffer, if any, is freed when the command completes. */
struct request *rig_submit(struct rig *rig, unsigned slot, enum direction direction,
			   uint32_t length, bool with_buffer);
/* Waits for it to complete, with success and the right data. */
void rig_expect_success(struct rig *rig, const struct request *request);

void rig_read(struct rig *rig, void *bytes, size_t length);
void rig_write(struct rig *rig, const void *bytes, size_t length);
/* Sends the script and empties it: at once, or in random pieces of 1 to largest bytes. */
void rig_play(struct rig *rig);
void rig_play_in_pieces(struct rig *rig, uint32_t largest);

/* Each checks every byte of what the host sends. */
void rig_expect_command(struct rig *rig, const struct request *request, bool in_capsule);
void rig_expect_data(struct rig *rig, const struct request *request, uint16_t tag, uint32_t offset,
		     uint32_t length);

/* One round of seeded reads and writes, answered in a random order and in random pieces. */
void rig_exchange(struct rig *rig);
