#include "export/target_table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define STOP_DRAIN (3 * SEC)

struct target_entry *target_table_find(const struct target_table *table, const char *name)
{
	list_for_each(struct target_entry, entry, &table->entries, link)
		if (strcmp(entry->target->name, name) == 0)
			return entry;
	return NULL;
}

unsigned target_table_max_requests(const struct target_table *table)
{
	unsigned most = UINT_MAX;

	for_each_export(export, table->exports)
		if (export->max_requests)
			most = min_u64(most, export->max_requests);
	return most;
}

static struct target_table *table_of(const struct target *target)
{
	return ((struct target_entry *)target->user)->table;
}

/* From the first count exports. */
static void unexport_volume(struct volume *volume, unsigned count)
{
	struct target_table *table = table_of(volume->target);

	while (count--)
		table->exports->list[count]->ops->remove(table->exports->list[count], volume);
	if (!table->handing_over)
		saved_targets_remove(table->saved, volume->user);
	volume->user = NULL;
}

/* saved is the last daemon's entry, or NULL. */
static void export_volume(struct volume *volume, struct saved_entry *saved)
{
	struct target_entry *entry = volume->target->user;
	struct saved_entry content = {.kind = SAVED_VOLUME,
				      .target = entry->saved->id,
				      .volume.identity = volume_identity(volume)};

	volume->user = saved ? saved : saved_targets_add(entry->table->saved, &content);
	for_each_export(export, entry->table->exports)
		if (volume->user && export->ops->add(export, volume) < 0)
			unexport_volume(volume, export->index);
	if (!volume->user)
		log_error("%s/ns%u is left out: there is no room for more files",
			  volume->target->name, volume->nsid);
}

static void save_volume(const struct volume *volume)
{
	struct saved_volume *saved = &((struct saved_entry *)volume->user)->volume;

	saved->identity.blocks = volume->blocks;
	saved->fence_time = max_u64(saved->fence_time, volume->fence_time);
	saved->private_route = volume->private_route;
}

static void volume_changed(struct volume *volume)
{
	struct target_table *table = table_of(volume->target);

	if (!volume->user)
		export_volume(volume, NULL);
	else
		for_each_export(export, table->exports)
			export->ops->changed(export, volume);
	if (volume->user)
		save_volume(volume);
	table->ops->changed(table);
}

static void volume_removed(struct volume *volume)
{
	if (volume->user)
		unexport_volume(volume, table_of(volume->target)->exports->count);
}

static void paths_changed(struct target *target)
{
	table_of(target)->ops->changed(table_of(target));
}

/* Removes the target from the first count exports, and frees the entry. */
static void entry_free(struct target_entry *entry, unsigned count)
{
	struct target_table *table = entry->table;

	while (count--) {
		struct export *export = table->exports->list[count];

		if (export->ops->remove_target)
			export->ops->remove_target(export, entry->target);
	}
	if (entry->saved && !table->handing_over)
		saved_targets_remove(table->saved, entry->saved);
	list_remove(&entry->link);
	free(entry);
}

static void target_stopped(struct target *target)
{
	struct target_table *table = table_of(target);

	entry_free(target->user, table->exports->count);
	target_table_reconcile(table);
	table->ops->changed(table);
}

static struct target_entry *entry_new(struct target_table *table,
				      const struct target_config *config)
{
	static const struct target_events events = {
		.volume_changed = volume_changed,
		.volume_removed = volume_removed,
		.paths_changed = paths_changed,
		.stopped = target_stopped,
	};
	struct target_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return NULL;
	entry->table = table;
	list_append(&table->entries, &entry->link);
	entry->saved = saved_targets_claim(table->saved, config);
	if (entry->saved)
		entry->target = target_new(table->pool, table->fences, config, &events, entry);

	struct target *target = entry->target;

	if (!target) {
		entry_free(entry, 0);
		return NULL;
	}
	target->max_requests = target_table_max_requests(table);
	for_each_export(export, table->exports) {
		if (export->ops->add_target && export->ops->add_target(export, target) < 0) {
			entry_free(entry, export->index);
			target_destroy(target);
			return NULL;
		}
	}
	return entry;
}

static bool same_subsystem(const struct nexus_config *a, const struct nexus_config *b)
{
	return strcmp(a->nqn, b->nqn) == 0 && strcmp(a->hostnqn, b->hostnqn) == 0;
}

struct reconciliation {
	struct target_table *table;
	unsigned pinning; /* targets with a path that pins memory */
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
	struct target_table *table = reconciliation->table;
	struct target_entry *entry = NULL;

	list_for_each(struct target_entry, other, &table->entries, link) {
		const struct nexus_config *nexus = &other->target->config.nexus;
		bool name = strcmp(other->target->name, config->name) == 0;
		bool subsystem = same_subsystem(nexus, &config->nexus);

		if (!name && !subsystem)
			continue;
		/* Two volumes for one disk would not order their writes with each other. */
		if (!name || !subsystem || other->matched ||
		    other->target->stop.phase != STOP_NONE ||
		    memcmp(nexus->hostid, config->nexus.hostid, sizeof(nexus->hostid)) != 0)
			return;
		entry = other;
	}
	if (!entry)
		entry = entry_new(table, config);
	if (!entry) {
		log_error("%s is left out: there is no room for more targets", config->name);
		return;
	}
	entry->matched = true;
	entry->target->leaving = false;
	text_copy(entry->origin, sizeof(entry->origin), origin);

	size_t memory = table->ops->pin_share(reconciliation->pinning);

	if (target_configure(entry->target, config, memory) < 0)
		log_error("%s: no memory to apply all of its configuration", config->name);
	saved_targets_set_routes(table->saved, entry->saved, origin, config);
}

void target_table_reconcile(struct target_table *table)
{
	struct reconciliation reconciliation = {.table = table};

	if (table->frozen)
		return;
	list_for_each(struct target_entry, entry, &table->entries, link)
		entry->matched = false;
	table->ops->for_each_wanted(table, count_pinning, &reconciliation);
	table->ops->for_each_wanted(table, serve, &reconciliation);
	list_for_each(struct target_entry, entry, &table->entries, link) {
		struct target *target = entry->target;

		if (!entry->matched && !target->leaving)
			log_info("%s: no longer wanted; it goes once none of its files is open",
				 target->name);
		target->leaving = !entry->matched;
		list_for_each(struct volume, volume, &target->volumes, link)
			volume_changed(volume);
	}
	table->ops->changed(table);
}

static void restore_volumes(struct target_entry *entry, bool writes_known)
{
	struct saved_entry *saved;

	for (unsigned i = 0; (saved = saved_targets_next(entry->table->saved, SAVED_VOLUME,
							 entry->saved->id, &i));) {
		struct volume *volume =
			target_restore_volume(entry->target, &saved->volume.identity,
					      saved->volume.private_route, writes_known);

		if (!volume)
			continue;
		saved->claimed = true;
		export_volume(volume, saved);
	}
}

void target_table_restore(struct target_table *table)
{
	bool writes_known = true;

	for_each_export(export, table->exports)
		writes_known &= !export->lost_writes;
	target_table_reconcile(table);
	list_for_each(struct target_entry, entry, &table->entries, link)
		restore_volumes(entry, writes_known);
	saved_targets_drop_unclaimed(table->saved);
}

static bool is_in_use(const struct target_table *table, struct volume *volume)
{
	for_each_export(export, table->exports)
		if (volume->user && export->ops->in_use(export, volume))
			return true;
	return false;
}

static bool close_if_unused(const struct target_table *table, struct target *target,
			    struct volume *volume)
{
	for_each_export(export, table->exports)
		if (export->ops->close_if_unused &&
		    !export->ops->close_if_unused(export, target, volume))
			return false;
	return true;
}

static void collect(const struct target_table *table, struct target *target)
{
	bool in_use = false;

	list_for_each(struct volume, volume, &target->volumes, link) {
		if (!volume->user || volume_is_wanted(volume))
			continue;
		if (is_in_use(table, volume))
			in_use = true;
		else if (!target->leaving && close_if_unused(table, target, volume))
			target_forget_volume(volume);
	}
	if (target->leaving && !in_use && close_if_unused(table, target, NULL))
		target_stop(target, STOP_DRAIN, true);
}

void target_table_collect(struct target_table *table)
{
	list_for_each(struct target_entry, entry, &table->entries, link)
		if (entry->target->stop.phase == STOP_NONE)
			collect(table, entry->target);
}

void target_table_stop(struct target_table *table, bool hand_over)
{
	uint64_t drain = hand_over ? 0 : STOP_DRAIN;

	for_each_export(export, table->exports)
		if (hand_over)
			drain = max_u64(drain, export->handover_drain);
	table->handing_over = hand_over;
	list_for_each(struct target_entry, entry, &table->entries, link)
		target_stop(entry->target, drain, !hand_over);
}
