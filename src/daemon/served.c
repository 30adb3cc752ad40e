#include "daemon/served.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "daemon/block/block_devices.h"
#include "daemon/discovery/discovery.h"
#include "daemon/process.h"

#define LEAVE_DRAIN (3 * SEC)

struct served *served_find(const struct daemon *daemon, const char *name)
{
	list_for_each(struct served, served, &daemon->served, link)
		if (strcmp(served->target->name, name) == 0)
			return served;
	return NULL;
}

bool file_is_wanted(const struct file *file)
{
	return !file->served->leaving &&
	       !(file->volume->state == VOLUME_ABSENT && file->volume->removal_announced);
}

static void file_new(struct volume *volume)
{
	struct served *served = volume->target->user;
	struct file *file = calloc(1, sizeof(*file));
	struct node *node =
		file ? tree_add_file(&served->daemon->fs.tree, served->directory, volume) : NULL;

	if (!node) {
		log_error("%s/ns%u is left out: there is no room for more files",
			  served->target->name, volume->nsid);
		free(file);
		return;
	}
	*file = (struct file){.served = served, .volume = volume, .node = node};
	volume->user = file;
}

static void volume_changed(struct volume *volume)
{
	struct daemon *daemon = ((struct served *)volume->target->user)->daemon;
	struct file *file = volume->user;

	if (file) {
		tree_update_file(&daemon->fs.tree, file->node);
		fs_invalidate(&daemon->fs, file->node);
	} else {
		file_new(volume);
	}
	if (volume->user)
		block_devices_update(daemon, volume->user);
	daemon_review(daemon);
}

static void volume_removed(struct volume *volume)
{
	struct file *file = volume->user;

	if (!file)
		return;
	block_devices_forget(file->served->daemon, file);
	tree_remove(&file->served->daemon->fs.tree, file->node);
	volume->user = NULL;
	free(file);
}

static void paths_changed(struct target *target)
{
	daemon_review(((struct served *)target->user)->daemon);
}

static void target_stopped(struct target *target)
{
	struct served *served = target->user;
	struct daemon *daemon = served->daemon;

	if (served->directory)
		tree_remove(&daemon->fs.tree, served->directory);
	list_remove(&served->link);
	free(served);
	served_reconcile(daemon);
	daemon_review(daemon);
}

static struct served *served_new(struct daemon *daemon, const struct target_config *config)
{
	static const struct target_events events = {
		.volume_changed = volume_changed,
		.volume_removed = volume_removed,
		.paths_changed = paths_changed,
		.stopped = target_stopped,
	};
	struct served *served = calloc(1, sizeof(*served));

	if (served)
		served->directory = tree_add_directory(&daemon->fs.tree, config);
	if (served && served->directory)
		served->target = target_new(&daemon->workers.crew, daemon->fences.table,
					    config->name, &events, served);
	if (!served || !served->target) {
		log_error("%s is left out: there is no room for more targets", config->name);
		if (served && served->directory)
			tree_remove(&daemon->fs.tree, served->directory);
		free(served);
		return NULL;
	}
	served->daemon = daemon;
	list_append(&daemon->served, &served->link);
	return served;
}

static bool same_subsystem(const struct nexus_config *a, const struct nexus_config *b)
{
	return strcmp(a->nqn, b->nqn) == 0 && strcmp(a->hostnqn, b->hostnqn) == 0;
}

struct reconciliation {
	struct daemon *daemon;
	unsigned pinning;
};

static void count_pinning(void *context, const struct target_config *config, const char *origin)
{
	bool pins = false;

	for (unsigned i = 0; i < config->path_count; i++)
		pins |= transport_for(&config->paths[i])->pins_memory;
	((struct reconciliation *)context)->pinning += pins;
}

static void serve(void *context, const struct target_config *config, const char *origin)
{
	const struct reconciliation *reconciliation = context;
	struct daemon *daemon = reconciliation->daemon;
	struct served *served = NULL;

	list_for_each(struct served, other, &daemon->served, link) {
		const struct nexus_config *nexus = &other->target->config.nexus;
		bool name = strcmp(other->target->name, config->name) == 0;
		bool subsystem = same_subsystem(nexus, &config->nexus);

		if (!name && !subsystem)
			continue;
		/* Two volumes for one disk would not order their writes with each other. */
		if (!name || !subsystem || other->wanted ||
		    other->target->stop.phase != STOP_NONE ||
		    memcmp(nexus->hostid, config->nexus.hostid, sizeof(nexus->hostid)) != 0)
			return;
		served = other;
	}
	if (!served)
		served = served_new(daemon, config);
	if (!served)
		return;
	served->wanted = true;
	served->leaving = false;
	text_copy(served->origin, sizeof(served->origin), origin);
	if (target_configure(served->target, config, process_pin_share(reconciliation->pinning)) <
	    0)
		log_error("%s: no memory to apply all of its configuration", config->name);
	tree_save_routes(&daemon->fs.tree, served->directory, origin, config);
}

static void for_each_wanted(struct reconciliation *reconciliation, wanted_target_fn *visit)
{
	const struct config *config = &reconciliation->daemon->config;

	for (unsigned i = 0; i < config->target_count; i++)
		visit(reconciliation, &config->targets[i], "");
	discovery_for_each(reconciliation->daemon, visit, reconciliation);
}

void served_reconcile(struct daemon *daemon)
{
	struct reconciliation reconciliation = {.daemon = daemon};

	if (daemon_is_stopping(daemon))
		return;
	list_for_each(struct served, served, &daemon->served, link)
		served->wanted = false;
	for_each_wanted(&reconciliation, count_pinning);
	for_each_wanted(&reconciliation, serve);
	list_for_each(struct served, served, &daemon->served, link) {
		if (!served->wanted && !served->leaving)
			log_info("%s: no longer wanted; it goes once none of its files is open",
				 served->target->name);
		served->leaving = !served->wanted;
		list_for_each(struct volume, volume, &served->target->volumes, link)
			volume_changed(volume);
	}
	daemon_review(daemon);
}

static void seed_discovery(struct daemon *daemon, const struct saved_node *directory)
{
	const struct saved_node *saved;

	for (unsigned i = 0;
	     (saved = tree_next_saved(&daemon->fs.tree, NODE_ROUTE, directory->ino, &i));) {
		struct discovery_entry entry = {
			.kind = DISCOVERY_SUBSYSTEM,
			.transport = saved->route.transport,
			.adrfam = saved->route.adrfam,
			.port_space = saved->route.port_space,
			.needs_tls = saved->route.tls,
		};

		text_copy(entry.nqn, sizeof(entry.nqn), directory->directory.nqn);
		text_copy(entry.traddr, sizeof(entry.traddr), saved->route.traddr);
		text_copy(entry.trsvcid, sizeof(entry.trsvcid), saved->route.trsvcid);
		discovery_seed(daemon, directory->directory.origin, &entry);
	}
}

/* What only the record knows: the last daemon had no table of fences, or it cannot be found. */
static void import_fences(struct daemon *daemon, const struct saved_node *directory)
{
	const struct fs *fs = &daemon->fs;
	struct fence_table *table = daemon->fences.table;
	bool crashed = (fs->all_in_doubt || fs->inheritance == INHERIT_CRASH) &&
		       !fence_table_found_crash(table);
	struct saved_node *saved;

	for (unsigned i = 0; (saved = tree_next_saved(&fs->tree, NODE_FILE, directory->ino, &i));) {
		const struct saved_file *file = &saved->file;
		struct fence_entry *entry =
			fence_table_add(table, FENCE_ENTRY_VOLUME, directory->directory.nqn);

		if (!entry) {
			log_error("%s/%s: no room to take over its fence", directory->name,
				  saved->name);
			continue;
		}
		entry->volume.identity = file->identity;
		entry->volume.span = (struct fence_span){
			file->fence.start, file->fence.end, {file->fence.until, LOSS_UNKNOWN}};
		if (crashed)
			entry->volume.crash =
				(struct doubt){fs->started + file->fence_time, LOSS_UNKNOWN};
		fence_table_release(table, entry);
	}
}

static void restore_volume(struct served *served, struct saved_file *saved)
{
	const struct fs *fs = &served->daemon->fs;
	struct volume *volume = target_restore_volume(served->target, &saved->identity,
						      saved->private_route, !fs->all_in_doubt);

	if (!volume)
		return;
	/* The writes of its last moments had not reached the saved time. */
	if (fs->inheritance != INHERIT_ORDERLY)
		saved->mtime = saved->ctime = tree_now();
	volume_changed(volume);
}

void served_restore(struct daemon *daemon)
{
	struct tree *tree = &daemon->fs.tree;
	struct saved_node *saved;

	for (unsigned i = 0; (saved = tree_next_saved(tree, NODE_DIRECTORY, INO_ROOT, &i));) {
		import_fences(daemon, saved);
		seed_discovery(daemon, saved);
	}
	served_reconcile(daemon);
	list_for_each(struct served, served, &daemon->served, link)
		for (unsigned i = 0;
		     (saved = tree_next_saved(tree, NODE_FILE, served->directory->ino, &i));)
			restore_volume(served, &saved->file);
}

static void collect(struct served *served)
{
	struct daemon *daemon = served->daemon;

	list_for_each(struct volume, volume, &served->target->volumes, link) {
		struct file *file = volume->user;

		if (file)
			block_devices_update(daemon, file);
		if (file && atomic_exchange(&file->node->stale_pages, false))
			block_devices_drop_pages(daemon, file);
		if (file && !file_is_wanted(file) && !served->leaving &&
		    tree_close_if_unused(&daemon->fs.tree, file->node))
			target_forget_volume(volume);
	}
	if (served->leaving && tree_close_if_unused(&daemon->fs.tree, served->directory))
		target_stop(served->target, LEAVE_DRAIN, true);
}

void served_collect(struct daemon *daemon)
{
	list_for_each(struct served, served, &daemon->served, link)
		if (served->target->stop.phase == STOP_NONE)
			collect(served);
}

void served_stop(struct daemon *daemon, uint64_t drain, bool flush)
{
	list_for_each(struct served, served, &daemon->served, link)
		target_stop(served->target, drain, flush);
}
