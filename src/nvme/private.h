/* What the parts of a controller call in each other. */
#pragma once

#include "nvme/controller.h"

#define ADMIN_ENTRIES 32 /* the Linux target allows no more */
#define ADMIN_MAX_TRANSFER (64 * KIB)
#define CONNECT_STATUS(code) STATUS_OF(NVME_SCT_CMD_SPECIFIC, code)

typedef void controller_step(struct controller *controller);
typedef void ctrl_cmd_done_fn(struct controller *controller, const struct ctrl_cmd *finished);

/* controller.c */
/* Whether the connection is still worth talking to. */
bool controller_is_sound(const struct controller *controller);
/* Names what the bring-up waits for, and gives that a deadline. */
void controller_expect(struct controller *controller, const char *step);
/* Runs step outside any transport event, after delay, unless the connection fails first. */
void controller_later(struct controller *controller, uint64_t delay, controller_step *step);
/* The last step of the bring-up. */
void controller_hand_over(struct controller *controller);
/* During a reset: a queue other than the admin queue has closed. */
void controller_queue_closed(struct controller *controller);

/* ctrl_cmd.c */
struct ctrl_cmd_spec {
	const char *what;
	struct sqe sqe;
	struct qpair *qpair; /* NULL: the admin queue */
	uint32_t length;
	const void *send; /* copied; NULL to receive length bytes */
	bool may_fail;    /* otherwise an error status fails the connection */
	bool untimed;
	ctrl_cmd_done_fn *then;
};

void ctrl_cmd_send(struct controller *controller, struct ctrl_cmd *cmd,
		   const struct ctrl_cmd_spec *plan);
struct sqe sqe_fabrics(uint8_t type);
struct sqe sqe_property(uint8_t type, uint32_t offset, bool wide, uint32_t value);

static inline const void *ctrl_cmd_data(const struct ctrl_cmd *cmd)
{
	return cmd->req.command.data;
}

static inline uint64_t ctrl_cmd_result(const struct ctrl_cmd *cmd)
{
	return le64toh(cmd->req.command.cqe.result);
}

/* bringup.c */
uint32_t bringup_cc(const struct controller *controller);
void bringup_start(struct controller *controller);
void bringup_open_queues(struct controller *controller);

/* connect.c: Connect and authentication on a queue, then controller->joined. */
void fabrics_connect(struct qpair *qpair);
/* The Connect command for a queue, and its data. */
struct sqe connect_command(const struct controller *controller, const struct qpair *qpair,
			   uint16_t cntlid, struct nvmf_connect_data *data);
/*
 * A target hangs up as soon as an authentication fails, maybe before we have worked out why. If one
 * is under way, it fails the controller itself, with the better reason. reason lasts until the
 * reset.
 */
bool auth_handles_loss(struct controller *controller, const char *reason);
void auth_abandon(struct controller *controller);

/* probe.c */
void probe_abort(struct controller *controller);

/* watch.c: keep-alive and asynchronous events. */
void watch_init(struct controller *controller);
void watch_keep_alive(struct controller *controller);
void watch_events(struct controller *controller);

/* scan.c */
void scan_init(struct controller *controller);
/* The first scan of a connection, which goes on to bringup_open_queues. */
void scan_enable(struct controller *controller);
void scan_disable(struct controller *controller);
