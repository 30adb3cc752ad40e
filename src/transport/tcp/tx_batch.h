/*
 * When a queue sends what has been submitted.
 *
 * A send costs both ends more than several small commands do, but a command that waits for company
 * is late. So it depends on what limits the queue. One that is deep, with more commands than a
 * thread can handle in a round trip, is limited by the processor, and gathers until its thread has
 * a lull. Any other sends at the end of the pass.
 */
#pragma once

#include "base/loop.h"

#define TX_BATCH_LEAST_DEPTH 16
#define TX_BATCH_COMMAND_COST (4 * USEC) /* roughly, to a thread */
#define TX_BATCH_COMMANDS 16
#define TX_BATCH_LENGTH (32 * KIB)
#define TX_BATCH_WINDOW 1024 /* answers */

/* Starts zeroed, but for send. */
struct tx_batch {
	struct task send; /* which resets count */
	unsigned count;
	unsigned outstanding; /* the queue counts each command in */
	/* In commands. After a whole queue was answered at once, the next one is not alone. */
	unsigned deep_for;
	/* The shortest of the last window, and of this one so far. */
	uint64_t round_trip, shortest;
	unsigned answers;
};

/* A command with length bytes of data is ready. */
void tx_batch_add(struct tx_batch *tx_batch, struct loop *loop, uint32_t length);
/* Sends by the end of this pass, whatever has been gathered. */
void tx_batch_hurry(struct tx_batch *tx_batch, struct loop *loop);
void tx_batch_answered(struct tx_batch *tx_batch, uint64_t round_trip);
