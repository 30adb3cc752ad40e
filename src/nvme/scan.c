/*
 * Learns a controller's namespaces and their ANA states. Every scan reads everything: the lists
 * of changes can overflow, and say nothing of what happened while we were away.
 */
#include <stdlib.h>

#include "base/log.h"
#include "nvme/commands.h"
#include "nvme/parse/ana.h"
#include "nvme/private.h"
#include "nvme/status.h"

#define LIST_ENTRIES (IDENTIFY_SIZE / 4)
#define MAX_LIST_PAGES 64
#define CHANGED_LOG_SIZE 4096
#define ANA_GROUPS_ONLY 1
#define SCAN_GAP (50 * MSEC)
#define CHANGE_POLL SEC

static void submit(struct controller *controller, const struct ctrl_cmd_spec *spec)
{
	ctrl_cmd_send(controller, &controller->scan.cmd, spec);
}

/* A group may stay in the change state for ANATT; after twice that, Linux too reconnects. */
static void check_ana_transition(struct controller *controller, bool changing)
{
	struct scan *scan = &controller->scan;
	uint64_t now = controller->pool->control->now;

	if (!changing) {
		scan->changing_since = 0;
		return;
	}
	if (!scan->changing_since)
		scan->changing_since = now;
	if (now - scan->changing_since >
	    2 * max_u64(controller->params.info.ana_transition, 1) * SEC)
		controller_fail(controller, "an ANA group stays in the change state for too long");
	else if (!scan->wanted)
		timer_set(controller->pool->control, &scan->timer, now + CHANGE_POLL);
}

static void finish(struct controller *controller)
{
	struct scan *scan = &controller->scan;
	unsigned active = 0;
	bool changing = false;

	for (unsigned i = 0; i < scan->count; i++) {
		if (!scan->found[i].info.active)
			continue;
		changing |= scan->found[i].ana == NVME_ANA_STATE_CHANGE;
		scan->found[active++] = scan->found[i];
	}
	controller->events->scanned(controller, scan->found, active, scan->announced);
	free(scan->found);
	scan->found = NULL;
	scan->running = false;
	scan->not_before = controller->pool->control->now + SCAN_GAP;
	if (scan->wanted)
		controller_rescan(controller);
	check_ana_transition(controller, changing);
	if (controller->status.state == CONTROLLER_CONNECTING)
		bringup_open_queues(controller);
}

static void got_ana(struct controller *controller, const struct ctrl_cmd *cmd)
{
	struct scan *scan = &controller->scan;
	struct ana_group groups[ANA_MAX_GROUPS];
	const char *why;
	int count = ana_parse(groups, ctrl_cmd_data(cmd), cmd->req.command.length, &why);

	if (count < 0) {
		controller_fail(controller, "the ANA log is unusable: %s", why);
		return;
	}
	for (unsigned i = 0; i < scan->count; i++) {
		scan->found[i].ana = NVME_ANA_STATE_INACCESSIBLE;
		for (int g = 0; g < count; g++)
			if (groups[g].id == scan->found[i].info.ana_group)
				scan->found[i].ana = groups[g].state;
	}
	finish(controller);
}

static void read_ana(struct controller *controller)
{
	uint32_t length =
		min_u64(ana_log_size(controller->params.info.ana_groups),
			min_u64(controller->params.info.max_transfer, ADMIN_MAX_TRANSFER));

	submit(controller, &(struct ctrl_cmd_spec){
				   .what = "Get Log Page (ANA)",
				   .sqe = sqe_get_log(NVME_LOG_LID_ANA, ANA_GROUPS_ONLY,
						      NVME_NSID_ALL, 0, length),
				   .length = length,
				   .then = got_ana,
			   });
}

static void identify(struct controller *controller, const char *what, uint8_t cns, uint32_t nsid,
		     ctrl_cmd_done_fn *then)
{
	submit(controller, &(struct ctrl_cmd_spec){
				   .what = what,
				   .sqe = sqe_identify(cns, nsid),
				   .length = IDENTIFY_SIZE,
				   .may_fail = cns != NVME_IDENTIFY_CNS_NS_ACTIVE_LIST,
				   .then = then,
			   });
}

static void got_namespace(struct controller *controller, const struct ctrl_cmd *cmd);

static void next_namespace(struct controller *controller)
{
	struct scan *scan = &controller->scan;

	if (scan->next < scan->count)
		identify(controller, "Identify Namespace", NVME_IDENTIFY_CNS_NS,
			 scan->found[scan->next].info.nsid, got_namespace);
	else if (controller->params.info.ana)
		read_ana(controller);
	else
		finish(controller);
}

/* A namespace may go between the list and its Identify. Any other error must not look like that. */
static void identify_failed(struct controller *controller, const struct ctrl_cmd *cmd)
{
	struct scan *scan = &controller->scan;
	uint16_t code = status_code(cmd->status);
	char words[STATUS_TEXT_SIZE];

	/* The target sends an event when any of these conditions ends, which causes a rescan. */
	if (code != NVME_SC_INVALID_NS &&
	    code != STATUS_OF(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE) &&
	    code != STATUS_OF(NVME_SCT_PATH, NVME_SC_ANA_PERSISTENT_LOSS) &&
	    code != STATUS_OF(NVME_SCT_PATH, NVME_SC_ANA_TRANSITION)) {
		controller_fail(controller, "%s failed for NSID %u: %s", cmd->what,
				scan->found[scan->next].info.nsid,
				status_text(words, cmd->status, false));
		return;
	}
	scan->found[scan->next++].info.active = false;
	next_namespace(controller);
}

static void got_descriptors(struct controller *controller, const struct ctrl_cmd *cmd)
{
	struct scan *scan = &controller->scan;
	struct namespace_info *info = &scan->found[scan->next].info;
	const char *why;

	/* Controllers before NVMe 1.3 have no descriptors. */
	if (cmd->status && !status_is_unsupported(cmd->status)) {
		identify_failed(controller, cmd);
		return;
	}
	if (!cmd->status && identify_descriptors(info, ctrl_cmd_data(cmd), &why) < 0)
		info->unsupported = why;
	identify_check_transfer(info, controller->params.info.max_transfer);
	scan->next++;
	next_namespace(controller);
}

static void got_namespace(struct controller *controller, const struct ctrl_cmd *cmd)
{
	struct scan *scan = &controller->scan;
	struct namespace_info *info = &scan->found[scan->next].info;

	if (cmd->status) {
		identify_failed(controller, cmd);
		return;
	}
	identify_namespace(info, info->nsid, ctrl_cmd_data(cmd));
	if (info->active) {
		identify(controller, "Identify (namespace identifiers)",
			 NVME_IDENTIFY_CNS_NS_DESC_LIST, info->nsid, got_descriptors);
		return;
	}
	scan->next++;
	next_namespace(controller);
}

static void list_namespaces(struct controller *controller, const struct ctrl_cmd *cmd);

static void got_list(struct controller *controller, const struct ctrl_cmd *cmd)
{
	struct scan *scan = &controller->scan;
	uint32_t nsids[LIST_ENTRIES];
	const char *why;
	int count = identify_list(nsids, ctrl_cmd_data(cmd), scan->last_listed, &why);

	if (count < 0) {
		controller_fail(controller, "the list of namespaces is unusable: %s", why);
		return;
	}

	struct found_namespace *found =
		reallocarray(scan->found, scan->count + count + 1, sizeof(*found));

	if (!found) {
		controller_fail(controller, "no memory for the list of namespaces");
		return;
	}
	scan->found = found;
	for (int i = 0; i < count; i++) {
		scan->last_listed = nsids[i];
		if (controller->events->wants_namespace(controller, nsids[i]))
			found[scan->count++] = (struct found_namespace){
				.info.nsid = nsids[i], .ana = NVME_ANA_STATE_OPTIMIZED};
	}
	if (scan->count > CONFIG_MAX_NAMESPACES)
		controller_fail(controller,
				"the target lists more than %u namespaces; choose some with "
				"the namespaces key",
				CONFIG_MAX_NAMESPACES);
	else if (count < LIST_ENTRIES || scan->last_listed >= NVME_NSID_ALL - 1)
		next_namespace(controller);
	else if (++scan->pages == MAX_LIST_PAGES)
		controller_fail(controller, "the list of namespaces does not end");
	else
		list_namespaces(controller, NULL);
}

static void list_namespaces(struct controller *controller, const struct ctrl_cmd *cmd)
{
	identify(controller, "Identify (namespace list)", NVME_IDENTIFY_CNS_NS_ACTIVE_LIST,
		 controller->scan.last_listed, got_list);
}

static void start(struct controller *controller)
{
	struct scan *scan = &controller->scan;

	scan->running = true;
	scan->wanted = false;
	scan->announced = scan->notice_pending;
	scan->notice_pending = false;
	scan->count = scan->next = scan->pages = scan->last_listed = 0;
	controller->events->scan_started(controller);
	if (!scan->announced) {
		list_namespaces(controller, NULL);
		return;
	}
	/* Reading the log unmasks the event. It comes first, so that a change during the scan
	 * raises a new event. */
	submit(controller, &(struct ctrl_cmd_spec){
				   .what = "Get Log Page (changed namespaces)",
				   .sqe = sqe_get_log(NVME_LOG_LID_CHANGED_NS, 0, NVME_NSID_ALL, 0,
						      CHANGED_LOG_SIZE),
				   .length = CHANGED_LOG_SIZE,
				   .then = list_namespaces,
			   });
}

static void timer_expired(struct timer *timer)
{
	struct controller *controller = container_of(timer, struct controller, scan.timer);

	/* A scan wanted during the bring-up is asked for again once the controller is live. */
	if (controller->status.state == CONTROLLER_LIVE && controller_is_healthy(controller))
		start(controller);
	else
		controller->scan.wanted = true;
}

void controller_rescan(struct controller *controller)
{
	struct scan *scan = &controller->scan;

	scan->wanted = scan->enabled;
	if (scan->enabled && !scan->running)
		timer_set(controller->pool->control, &scan->timer, scan->not_before);
}

bool controller_is_scanning(const struct controller *controller)
{
	return controller->scan.running || controller->scan.wanted;
}

bool controller_notice_pending(const struct controller *controller)
{
	return controller->scan.notice_pending;
}

void scan_init(struct controller *controller)
{
	controller->scan = (struct scan){0};
	timer_init(&controller->scan.timer, timer_expired);
}

void scan_enable(struct controller *controller)
{
	controller->scan.enabled = true;
	start(controller);
}

void scan_disable(struct controller *controller)
{
	timer_cancel(&controller->scan.timer);
	free(controller->scan.found);
	scan_init(controller);
}
