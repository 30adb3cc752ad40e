#include "nvme/qpair.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "nvme/status.h"

#define DOUBT_POLL (2 * MSEC)

static void report(struct qpair *qpair, const char *reason)
{
	if (atomic_exchange(&qpair->broken, true))
		return;
	text_copy(qpair->reason, sizeof(qpair->reason), reason);
	atomic_store(&qpair->has_reason, true);
	loop_post(qpair->hub->control, &qpair->hub->trouble);
}

static void relayed_back(struct mail *mail)
{
	struct order *order = container_of(mail, struct order, mail);
	struct qpair *relay = order->relay;
	struct outcome outcome = order->outcome;
	void *borrowed = order->borrowed ? order->command.data : NULL;
	uint32_t length = order->command.length;

	counter_add(&relay->load, -1);
	order->done(order, &outcome);
	if (borrowed)
		buffer_put(&relay->loop->buffers, borrowed, length);
}

static void post_back(struct order *order, const struct outcome *outcome)
{
	order->outcome = *outcome;
	mail_init(&order->mail, relayed_back);
	loop_post(order->relay->loop, &order->mail);
}

static void finish(struct qpair *qpair, struct order *order, const struct outcome *outcome)
{
	if (order->relay) {
		post_back(order, outcome);
	} else {
		counter_add(&qpair->load, -1);
		order->done(order, outcome);
	}
}

static bool guard_holds(const struct order *order)
{
	return !order->guard || atomic_load((atomic_uint *)order->guard) == order->guard_value;
}

static bool try_send(struct qpair *qpair, struct order *order)
{
	if (!qpair->free_count || qpair_is_broken(qpair))
		return false;

	uint16_t cid = qpair->free_cids[qpair->free_first];

	order->command.sqe.cid = htole16(cid);
	if (qpair->queue->ops->submit(qpair->queue, &order->command) < 0)
		return false;
	if (++qpair->free_first == qpair->depth)
		qpair->free_first = 0;
	qpair->free_count--;
	order->since = qpair->loop->now;
	list_append(order->untimed ? &qpair->untimed : &qpair->sent, &order->link);
	if (!timer_is_set(&qpair->timer))
		timer_set(qpair->loop, &qpair->timer, order->since + qpair->timeout);
	return true;
}

static void pump(struct task *task)
{
	struct qpair *qpair = container_of(task, struct qpair, pump);

	while (!list_empty(&qpair->backlog)) {
		struct order *order = list_take(&qpair->backlog, struct order, link);

		if (!guard_holds(order)) {
			finish(qpair, order, &(struct outcome){.fate = FATE_UNSENT});
		} else if (!try_send(qpair, order)) {
			list_append(qpair->backlog.next, &order->link);
			return;
		}
	}
}

static void enqueue(struct qpair *qpair, struct order *order)
{
	bool first = list_empty(&qpair->backlog);

	if (first && guard_holds(order) && try_send(qpair, order))
		return;
	list_append(&qpair->backlog, &order->link);
	if (first && !qpair->stopped)
		loop_defer(qpair->loop, &qpair->pump);
}

static void relayed_in(struct mail *mail)
{
	struct order *order = container_of(mail, struct order, mail);

	enqueue(order->relay->owner, order);
}

static void relay_submit(struct qpair *relay, struct order *order)
{
	struct command *command = &order->command;

	order->relay = relay;
	/* The place where the owner's transport lands data is gone by the time the mail is read. */
	order->borrowed = command->direction == DATA_FROM_TARGET && !command->data;
	if (order->borrowed)
		command->data = buffer_get(&relay->loop->buffers, command->length);
	if (order->borrowed && !command->data) {
		post_back(order, &(struct outcome){.fate = FATE_DAMAGED});
		return;
	}
	mail_init(&order->mail, relayed_in);
	loop_post(relay->owner->loop, &order->mail);
}

void qpair_submit(struct qpair *qpair, struct order *order)
{
	assert(!qpair->stopped && order->command.length <= qpair->max_transfer);
	counter_add(&qpair->load, 1);
	order->second_try = false;
	order->relay = NULL;
	if (qpair->owner)
		relay_submit(qpair, order);
	else
		enqueue(qpair, order);
}

/* Commands share one timeout, so the oldest is always the first to run out. */
static void timer_expired(struct timer *timer)
{
	struct qpair *qpair = container_of(timer, struct qpair, timer);

	if (list_empty(&qpair->sent))
		return;

	const struct order *oldest = list_first(&qpair->sent, struct order, link);
	char reason[128];

	if (oldest->since + qpair->timeout > qpair->loop->now) {
		timer_set(qpair->loop, timer, oldest->since + qpair->timeout);
		return;
	}
	text_format(reason, sizeof(reason),
		    "a command (opcode 0x%02x on queue %u) had no answer within io_timeout, %ju s",
		    oldest->command.sqe.opcode, qpair->queue->params.qid,
		    (uintmax_t)(qpair->timeout / SEC));
	report(qpair, reason);
}

static void doubt_expired(struct timer *timer)
{
	struct qpair *qpair = container_of(timer, struct qpair, doubt_timer);
	uint64_t alive_at = counter_get(&qpair->hub->alive_at);

	list_for_each(struct order, order, &qpair->doubted, link) {
		if (order->since < alive_at) {
			list_remove(&order->link);
			enqueue(qpair, order);
		}
	}
	if (!list_empty(&qpair->doubted)) {
		loop_post(qpair->hub->control, &qpair->hub->probe);
		timer_set(qpair->loop, timer, qpair->loop->now + DOUBT_POLL);
	}
}

/*
 * The Linux target (6.12) answers Invalid Field with DNR on a queue that it is destroying. Such a
 * command gets a second try, once a keep-alive sent after that answer has come back.
 */
static bool doubt(struct qpair *qpair, struct order *order, uint16_t status)
{
	if (status_code(status) != NVME_SC_INVALID_FIELD || order->second_try ||
	    !qpair->queue->params.qid || qpair->loop == qpair->hub->control)
		return false;
	order->second_try = true;
	order->since = clock_now();
	list_append(&qpair->doubted, &order->link);
	if (!timer_is_set(&qpair->doubt_timer))
		timer_set(qpair->loop, &qpair->doubt_timer, qpair->loop->now + DOUBT_POLL);
	return true;
}

static void queue_complete(struct queue *queue, struct command *command, int error,
			   const void *data)
{
	struct qpair *qpair = queue->params.owner;
	struct order *order = container_of(command, struct order, command);
	unsigned last = (qpair->free_first + qpair->free_count++) % qpair->depth;
	struct outcome outcome = {
		.fate = error ? FATE_DAMAGED : FATE_ANSWERED,
		.status = cqe_status(&command->cqe),
		.data = data,
	};

	/* The generation wraps below 0xffff, which the error log uses for "no command". */
	qpair->free_cids[last] = (le16toh(command->sqe.cid) + (1U << CID_SLOT_BITS)) & 0x7fff;
	list_remove(&order->link);
	if (!order->untimed)
		counter_set(&qpair->last_heard, qpair->loop->now);
	if (!list_empty(&qpair->backlog))
		loop_defer(qpair->loop, &qpair->pump);
	if (!doubt(qpair, order, outcome.status))
		finish(qpair, order, &outcome);
}

static void queue_connected(struct queue *queue)
{
	struct qpair *qpair = queue->params.owner;

	qpair->depth = qpair->free_count = queue->entries - 1;
	qpair->max_transfer = queue->max_transfer;
	for (unsigned i = 0; i < qpair->depth; i++)
		qpair->free_cids[i] = (uint16_t)i;
	qpair->hub->connected(qpair);
}

static void queue_failed(struct queue *queue, const char *reason)
{
	report(queue->params.owner, reason);
}

static void queue_closed(void *owner)
{
	struct qpair *qpair = owner;

	qpair->queue = NULL;
	free(qpair->free_cids);
	qpair->hub->closed(qpair);
}

static void init(struct qpair *qpair, struct qpair_hub *hub)
{
	*qpair = (struct qpair){.hub = hub, .loop = hub->control};
	list_init(&qpair->sent);
	list_init(&qpair->untimed);
	list_init(&qpair->backlog);
	list_init(&qpair->doubted);
	timer_init(&qpair->timer, timer_expired);
	timer_init(&qpair->doubt_timer, doubt_expired);
	task_init(&qpair->pump, pump);
}

int qpair_open(struct qpair *qpair, struct qpair_hub *hub, struct queue_params *params)
{
	static const struct queue_events events = {
		.connected = queue_connected,
		.complete = queue_complete,
		.failed = queue_failed,
		.closed = queue_closed,
	};

	init(qpair, hub);
	qpair->timeout = (uint64_t)params->path->io_timeout * SEC;
	qpair->free_cids = calloc(params->entries, sizeof(*qpair->free_cids));
	params->events = &events;
	params->owner = qpair;
	params->control = hub->control;

	int error = qpair->free_cids ? transport_for(params->path)->open(params, &qpair->queue)
				     : -ENOMEM;

	if (error)
		free(qpair->free_cids);
	return error;
}

void qpair_init_relay(struct qpair *qpair, struct qpair *owner)
{
	init(qpair, owner->hub);
	qpair->owner = owner;
	qpair->max_transfer = owner->max_transfer;
}

static void cancel_wakeups(struct qpair *qpair)
{
	timer_cancel(&qpair->timer);
	timer_cancel(&qpair->doubt_timer);
	task_cancel(&qpair->pump);
}

void qpair_detach(struct qpair *qpair)
{
	cancel_wakeups(qpair);
	if (qpair->queue)
		qpair->queue->ops->detach(qpair->queue);
}

void qpair_attach(struct qpair *qpair, struct loop *loop)
{
	qpair->loop = loop;
	if (qpair->queue)
		qpair->queue->ops->attach(qpair->queue, loop);
}

void qpair_stop(struct qpair *qpair)
{
	qpair->stopped = true;
	atomic_store(&qpair->broken, true);
	cancel_wakeups(qpair);
	if (qpair->queue)
		qpair->queue->ops->stop(qpair->queue);
}

static void release_list(struct qpair *qpair, struct list *list, const struct outcome *outcome)
{
	while (!list_empty(list))
		finish(qpair, list_take(list, struct order, link), outcome);
}

void qpair_release(struct qpair *qpair)
{
	const struct outcome lost = {.fate = FATE_LOST};
	const struct outcome unsent = {.fate = FATE_UNSENT};

	release_list(qpair, &qpair->sent, &lost);
	release_list(qpair, &qpair->untimed, &lost);
	release_list(qpair, &qpair->doubted, &unsent);
	release_list(qpair, &qpair->backlog, &unsent);
}

bool qpair_close(struct qpair *qpair)
{
	if (qpair->queue)
		qpair->queue->ops->close(qpair->queue);
	return qpair->queue != NULL;
}
