/* A target that keeps every rule, and chooses at random wherever the rules leave a choice. */
#include "tcp-rig.h"

#define MOST_COMMANDS 12

struct progress {
	uint32_t moved, asked; /* asked: by an R2T whose data has not been read */
	bool answered;
};

static bool goes_in_capsule(const struct command *command)
{
	return command->direction == DATA_TO_TARGET && command->length <= RIG_CAPSULE_DATA;
}

static void submit_one(struct rig *rig, unsigned slot, uint32_t longest)
{
	enum direction direction = min_u64(random_below(&rig->seed, 4), DATA_FROM_TARGET);
	uint32_t limit = random_below(&rig->seed, 2) ? longest : min_u64(longest, 6000);
	uint32_t length = direction == DATA_NONE ? 0 : 1 + random_below(&rig->seed, limit);

	rig_submit(rig, slot, direction, length,
		   direction == DATA_TO_TARGET || (length && random_below(&rig->seed, 2)));
}

/* Adds the command's next PDU to the script. */
static void advance(struct rig *rig, const struct request *request, struct progress *progress)
{
	uint32_t left = request->command.length - progress->moved;
	uint32_t part = random_below(&rig->seed, 2) ? left : 1 + random_below(&rig->seed, left);

	if (!left) {
		script_response(&rig->script, request->cid, 0);
		progress->answered = true;
	} else if (request->command.direction == DATA_TO_TARGET) {
		script_r2t(&rig->script, request->cid, (uint16_t)part, progress->moved, part);
		progress->asked = part;
	} else {
		progress->answered = part == left && random_below(&rig->seed, 2);
		rig->script.padding =
			4 * random_below(&rig->seed, 2) * random_below(&rig->seed, 56);
		script_data(&rig->script, request->cid, progress->moved, part,
			    (part == left ? PDU_FLAG_LAST : 0) |
				    (progress->answered ? PDU_FLAG_SUCCESS : 0));
		progress->moved += part;
	}
}

void rig_exchange(struct rig *rig)
{
	static const struct {
		uint32_t longest, largest_piece;
	} scales[] = {{40, 1},     {200, 40},       {9000, 5000},
		      {9000, MIB}, {300000, 90000}, {300000, MIB}};
	unsigned scale = random_below(&rig->seed, ARRAY_SIZE(scales));
	unsigned count = 1 + random_below(&rig->seed, MOST_COMMANDS), answered = 0;
	struct progress progress[MOST_COMMANDS] = {0};

	for (unsigned slot = 0; slot < count; slot++)
		submit_one(rig, slot, scales[scale].longest);
	for (unsigned slot = 0; slot < count; slot++) {
		const struct command *command = &rig->requests[slot].command;

		rig_expect_command(rig, &rig->requests[slot], goes_in_capsule(command));
		progress[slot].moved = goes_in_capsule(command) ? command->length : 0;
	}
	while (answered < count) {
		unsigned asked[MOST_COMMANDS], asked_count = 0;

		for (unsigned i = 0; i < 2 * count; i++) {
			unsigned slot = random_below(&rig->seed, count);

			if (progress[slot].answered || progress[slot].asked)
				continue;
			advance(rig, &rig->requests[slot], &progress[slot]);
			answered += progress[slot].answered;
			if (progress[slot].asked)
				asked[asked_count++] = slot;
		}
		rig_play_in_pieces(rig, scales[scale].largest_piece);
		for (unsigned i = 0; i < asked_count; i++) {
			struct progress *one = &progress[asked[i]];

			rig_expect_data(rig, &rig->requests[asked[i]], (uint16_t)one->asked,
					one->moved, one->asked);
			one->moved += one->asked;
			one->asked = 0;
		}
	}
	for (unsigned slot = 0; slot < count; slot++)
		rig_expect_success(rig, &rig->requests[slot]);
}
