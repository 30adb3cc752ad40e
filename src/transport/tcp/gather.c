#include "transport/tcp/gather.h"

void gather_hurry(struct gather *gather, struct loop *loop)
{
	task_cancel(&gather->send);
	loop_defer(loop, &gather->send);
}

void gather_add(struct gather *gather, struct loop *loop, uint32_t length)
{
	if (gather->outstanding >
	    max_u64(GATHER_LEAST_DEPTH, gather->round_trip / GATHER_COMMAND_COST))
		gather->deep_for = GATHER_COMMANDS;
	else if (gather->deep_for)
		gather->deep_for--;
	if (gather->deep_for && length <= GATHER_LENGTH && ++gather->count < GATHER_COMMANDS)
		loop_defer_to_lull(loop, &gather->send);
	else
		gather_hurry(gather, loop);
}

void gather_answered(struct gather *gather, uint64_t round_trip)
{
	gather->outstanding--;
	if (!gather->answers++ || round_trip < gather->shortest)
		gather->shortest = round_trip;
	if (gather->answers == GATHER_WINDOW) {
		gather->round_trip = gather->shortest;
		gather->answers = 0;
	}
}
