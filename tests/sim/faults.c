/* What goes wrong, and what the operator does meanwhile. */
#include <errno.h>
#include <string.h>

#include "nvme/status.h"
#include "sim.h"

static struct timer next_fault, disk_returns;
static struct mail operator;
static struct path_config path_template;
static unsigned command_odds, fault_odds;
static bool has_swapped;

static uint64_t a_while(void)
{
	return random_below(one_in(2) ? 100 * MSEC : 5 * SEC);
}

void configure(unsigned port_mask)
{
	struct path_config paths[MAX_PORTS];
	unsigned first = random_below(sim.port_count);

	if (!sim.volume || one_in(3))
		path_template = (struct path_config){
			.transport = TRANSPORT_TCP,
			.traddr = "192.0.2.1",
			.queue_size = (int)random_between(4, 16),
			.nr_io_queues = (int)random_below(3),
			.keep_alive_tmo = (int)random_between(1, 2),
			.reconnect_delay = 1,
			.io_timeout = (int)random_between(2, 4),
		};
	sim.config.iopolicy = random_below(3);
	sim.config.paths = paths;
	sim.config.path_count = 0;
	for (unsigned i = 0; i < sim.port_count; i++) {
		unsigned port = (first + i) % sim.port_count;

		if (i && !(port_mask >> port & 1))
			continue;
		paths[sim.config.path_count] = path_template;
		paths[sim.config.path_count++].trsvcid[0] = (char)('1' + port);
	}
	require(target_configure(sim.target, &sim.config, MIB) == 0, "cannot configure");
	sim.config.paths = NULL;
}

static void operate(struct mail *mail)
{
	if (sim.stopping || sim.calm)
		return;

	struct path *path = target_path_from(sim.target, random_below(MAX_PORTS));
	unsigned choice = path ? random_below(5) : 0;

	trace("operator: action %u", choice);
	if (choice == 0)
		configure(random_below(1U << MAX_PORTS));
	else if (choice == 1)
		path_disconnect(path, one_in(2));
	else if (choice == 2)
		target_rescan(sim.target);
	else
		path_reconnect(path);
}

static void set_ana(struct port *port, enum nvme_ana_state state)
{
	if (!sim.has_ana || port->ana == state)
		return;
	port->ana = state;
	subsystem_announce(port, NVME_AER_NOTICE_ANA);
}

static void swap_ana(struct port *port)
{
	static const enum nvme_ana_state states[] = {
		NVME_ANA_STATE_NONOPTIMIZED, NVME_ANA_STATE_INACCESSIBLE,
		NVME_ANA_STATE_PERSISTENT_LOSS, NVME_ANA_STATE_CHANGE};

	set_ana(port, states[random_below(ARRAY_SIZE(states))]);
	set_ana(&sim.ports[random_below(sim.port_count)], NVME_ANA_STATE_OPTIMIZED);
}

static void disconnect(struct port *port)
{
	list_for_each(struct association, association, &sim.associations, link)
		if (association->port == port)
			association_cut(association, 0);
}

static void refuse(struct port *port)
{
	*(one_in(2) ? &port->refuses_until : &port->rejects_until) = sim.now + a_while();
	disconnect(port);
}

static void fall_silent(struct port *port)
{
	port->silent_until = max_u64(port->silent_until, sim.now + a_while());
}

static void start_dying(struct port *port)
{
	list_for_each(struct association, association, &sim.associations, link) {
		if (association->port == port && !list_empty(&association->queues)) {
			association->dying = true;
			association_cut(association, random_below(30 * MSEC));
		}
	}
}

static void grow(struct port *port)
{
	sim.blocks = min_u64(MAX_BLOCKS, sim.blocks + random_between(1, 12));
	if (one_in(2))
		subsystem_announce(NULL, NVME_AER_NOTICE_NS_CHANGED);
}

static void bring_disk_back(struct timer *timer)
{
	if (sim.behind_nsid == DISK_OURS)
		return;
	trace("the disk is back");
	sim.behind_nsid = DISK_OURS;
	subsystem_announce(NULL, NVME_AER_NOTICE_NS_CHANGED);
}

/* Another disk comes only once, so that what the host knows of it is never out of date. */
static void take_disk_away(struct port *port)
{
	if (sim.behind_nsid != DISK_OURS)
		return;
	sim.behind_nsid = has_swapped || one_in(4) ? DISK_NONE : DISK_OTHER;
	has_swapped |= sim.behind_nsid == DISK_OTHER;
	tally.swaps += sim.behind_nsid == DISK_OTHER;
	subsystem_announce(NULL, NVME_AER_NOTICE_NS_CHANGED);
	timer_set(&sim.world, &disk_returns, sim.now + a_while());
}

static void call_operator(struct port *port)
{
	if (!sim.stopping)
		loop_post(&sim.control, &operator);
}

static void interrupt(struct port *port)
{
	work_interrupt_one();
}

static void strike(struct port *port)
{
	static const struct {
		const char *name;
		void (*start)(struct port *port);
	} faults[] = {
		{"disconnect", disconnect},  {"refusal", refuse},
		{"silence", fall_silent},    {"dying queues", start_dying},
		{"ANA change", swap_ana},    {"growth", grow},
		{"no disk", take_disk_away}, {"operator", call_operator},
		{"interrupt", interrupt},
	};
	unsigned choice = random_below(ARRAY_SIZE(faults));

	trace("fault: %s, port %td", faults[choice].name, port - sim.ports + 1);
	faults[choice].start(port);
}

static void fault_due(struct timer *timer)
{
	strike(&sim.ports[random_below(sim.port_count)]);
	timer_set(&sim.world, timer, sim.now + a_while());
}

static void spoil(struct exchange *exchange)
{
	struct operation nobody, *operation = exchange->operation;
	unsigned choice = random_below(12);
	uint16_t status = 0;

	if (!operation) {
		nobody = (struct operation){0};
		operation = &nobody;
	}
	trace("fault %u on opcode 0x%x of operation %u", choice, exchange->sqe.opcode,
	      operation->number);
	if (choice == 0)
		return; /* never answered; a write may land once the host has given up */
	if (choice == 1) {
		operation->doomed = true;
		status = STATUS_OF(NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT) | STATUS_DNR;
	} else if (choice < 6) {
		operation->path_errors++;
		status = STATUS_OF(NVME_SCT_PATH, NVME_SC_ANA_INTERNAL_PATH_ERROR);
	} else if (choice < 9 && exchange->command->direction == DATA_FROM_TARGET) {
		operation->errors++;
		exchange->error = -EBADMSG;
		memset(exchange->data, 0xdd, exchange->length);
	} else {
		operation->errors++;
		status = NVME_SC_INTERNAL | one_in(3) << STATUS_CRD_SHIFT;
	}
	exchange_answer(exchange, status);
}

bool faults_meet(struct exchange *exchange)
{
	bool admin = !exchange->connection->queue.params.qid;

	if (sim.calm || !sim.volume)
		return false;
	if (one_in(fault_odds * (admin ? 2 : 1)))
		strike(exchange->association->port);
	/* The host would rather hear nothing here: an error would warn it off the other disk. */
	if (!admin && sim.behind_nsid == DISK_OTHER && exchange->operation && sim.seed % 2) {
		timer_set(&sim.world, &exchange->timer, disk_returns.when + 1);
		return true;
	}
	/* A lost event request is beyond any host, and a failed Get Features hides the true KATO.
	 */
	if (admin && (exchange->sqe.opcode == nvme_admin_async_event ||
		      exchange->sqe.opcode == nvme_admin_get_features))
		return false;
	if (!one_in(admin ? 300 : command_odds))
		return false;
	spoil(exchange);
	return true;
}

void faults_start(void)
{
	has_swapped = false;
	command_odds = one_in(8) ? 4 : 60;
	fault_odds = random_between(15, 100);
	mail_init(&operator, operate);
	timer_init(&disk_returns, bring_disk_back);
	timer_init(&next_fault, fault_due);
	timer_set(&sim.world, &next_fault, sim.now + a_while());
}

void faults_end(void)
{
	trace("calm");
	sim.calm = true;
	timer_cancel(&next_fault);
	timer_cancel(&disk_returns);
	bring_disk_back(NULL);
	for (unsigned i = 0; i < sim.port_count; i++)
		set_ana(&sim.ports[i], NVME_ANA_STATE_OPTIMIZED);
	if (sim.stopping)
		return;
	configure(~0U);
	for_each_path(path, sim.target)
		if (path->controller->next == NEXT_OFFLINE)
			path_reconnect(path);
}
