/* Walks the files twice: the daemon's keys and the defaults of all, then the entries of all. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/document.h"
#include "config/draft.h"
#include "config/syntax.h"

struct loader {
	struct draft *defaults;
	struct config_error *error;
	struct document *document; /* being walked */
	struct nexus_config host;
	struct place places[2][CONFIG_MAX_TARGETS]; /* of targets, and of discovery entries */
};

static struct place place_of(const struct loader *loader, const config_setting_t *setting)
{
	return (struct place){loader->document->file, config_setting_source_line(setting)};
}

static const struct key *key_of(const config_setting_t *setting)
{
	return key_find(config_setting_name(setting), strlen(config_setting_name(setting)));
}

static int refuse_unknown(struct loader *loader, const config_setting_t *setting)
{
	const char *name = config_setting_name(setting);
	const struct key *nearest = key_nearest(name);
	struct place place = place_of(loader, setting);

	if (nearest)
		return report_error(loader->error, &place,
				    "unknown key \"%s\"; did you mean \"%s\"?", report_shown(name),
				    nearest->name);
	return report_error(loader->error, &place,
			    "unknown key \"%s\"; nvmf-fused.conf(5) lists them all",
			    report_shown(name));
}

static int apply_list(struct loader *loader, struct draft *draft, const struct key *key,
		      const config_setting_t *list)
{
	struct place place = place_of(loader, list);
	char text[2 * SYNTAX_MAX_VALUE + 3];
	int result = 0;

	if (key->type != TYPE_PINS && key->type != TYPE_CPUS && key->type != TYPE_NAMESPACES)
		return report_error(
			loader->error, &place, "%s takes one value, without brackets%s", key->name,
			key == &keys[KEY_TRADDR] ? "; several addresses go in paths" : "");
	if (key->type != TYPE_PINS && config_setting_is_group(list))
		return report_error(loader->error, &place, "%s must be a list such as [1, 2]",
				    key->name);
	/* Were it taken as not given, an empty list of namespaces would serve them all. */
	if (!config_setting_length(list))
		return report_error(loader->error, &place, "%s is empty; fill it or leave it out",
				    key->name);
	for (int i = 0; !result && i < config_setting_length(list); i++) {
		const config_setting_t *item = config_setting_get_elem(list, i);
		const char *name = config_setting_name(item),
			   *value = config_setting_get_string(item);

		place = place_of(loader, item);
		if (!value)
			return report_error(loader->error, &place,
					    "%s has brackets inside brackets", key->name);
		/* The comma marks it as an item, which a word such as "all" cannot be. */
		text_format(text, sizeof(text), "%s%s%s,", name ? name : "", name ? "=" : "",
			    value);
		result = (i ? draft_append : draft_set)(draft, key, text, &place);
	}
	return result;
}

static int apply(struct loader *loader, struct draft *draft, const struct key *key,
		 const config_setting_t *setting)
{
	struct place place = place_of(loader, setting);
	const char *text = config_setting_get_string(setting);

	if (!text)
		return apply_list(loader, draft, key, setting);
	if (key->type == TYPE_SECRET && report_has_secret_prefix(text) &&
	    loader->document->exposed) {
		report_warning(&place,
			       "this file holds a secret and other users can read it; use chmod "
			       "600, or %s_file",
			       key->name);
		loader->document->exposed = false; /* once is enough */
	}
	return draft_set(draft, key, text, &place);
}

/* Where a key belongs, if that is not at this level. */
static const char *proper_place(const struct key *key, enum level level)
{
	if (key->scope == SCOPE_DAEMON)
		return "at the top of the file, outside all brackets";
	if (level == LEVEL_PATH && key->scope == SCOPE_TARGET)
		return "to the target, not to one of its paths";
	if (level == LEVEL_DEFAULTS &&
	    (key == &keys[KEY_NAME] || key == &keys[KEY_NQN] || key == &keys[KEY_PATHS]))
		return "to one target, not in defaults";
	return NULL;
}

/* Leaves a target's paths in *paths, since they inherit keys that stand after them too. */
static int apply_group(struct loader *loader, struct draft *draft, const config_setting_t *group,
		       const config_setting_t **paths)
{
	int result = 0;

	for (int i = 0; !result && i < config_setting_length(group); i++) {
		const config_setting_t *setting = config_setting_get_elem(group, i);
		struct place place = place_of(loader, setting);
		const struct key *key = key_of(setting);

		if (!key)
			return refuse_unknown(loader, setting);
		if (proper_place(key, draft->level))
			return report_error(loader->error, &place, "%s belongs %s", key->name,
					    proper_place(key, draft->level));
		if (key == &keys[KEY_PATHS])
			*paths = setting;
		else
			result = apply(loader, draft, key, setting);
	}
	return result;
}

/* Calls load for each group of a list. A single group stands for a list of one. */
static int each_group(struct loader *loader, const config_setting_t *list, struct draft *outer,
		      struct target_config *target,
		      int (*load)(struct loader *, const config_setting_t *, struct draft *,
				  struct target_config *))
{
	bool single = !config_setting_is_list(list);
	int result = 0;

	for (int i = 0; !result && i < (single ? 1 : config_setting_length(list)); i++) {
		const config_setting_t *group = single ? list : config_setting_get_elem(list, i);
		struct place place = place_of(loader, group);
		struct draft *draft;

		if (!config_setting_is_group(group))
			return report_error(loader->error, &place,
					    "%s must be a list of groups: "
					    "( { key = value; }, { key = value; } )",
					    config_setting_name(list));
		draft = draft_copy(outer, outer->level + 1);
		result = draft ? load(loader, group, draft, target)
			       : report_no_memory(loader->error);
		draft_free(draft);
	}
	return result;
}

static int load_path(struct loader *loader, const config_setting_t *group, struct draft *draft,
		     struct target_config *target)
{
	struct place place = place_of(loader, group);
	const config_setting_t *paths;
	int result = apply_group(loader, draft, group, &paths);

	return result ? result : draft_finish_path(draft, target, &place);
}

/* Compares an entry with those before it. */
static int check_unique(struct loader *loader, const struct target_config *entry, bool discovery,
			const struct place *place)
{
	const struct config *config = loader->defaults->config;

	for (unsigned i = 0; i < config->target_count + config->discovery_count; i++) {
		bool kind = i >= config->target_count;
		unsigned index = kind ? i - config->target_count : i;
		const struct target_config *other =
			&(kind ? config->discovery : config->targets)[index];
		const struct place *first = &loader->places[kind][index];
		bool same_host = !strcmp(entry->nexus.hostnqn, other->nexus.hostnqn);

		if (other == entry)
			continue;
		if (!kind && !discovery && same_host && !strcmp(entry->nexus.nqn, other->nexus.nqn))
			return report_error(
				loader->error, place,
				"duplicate nqn: the target at %s:%u has the "
				"same nqn and hostnqn; make them one target with several paths",
				first->file, first->line);
		if (!strcmp(entry->name, other->name))
			return report_error(loader->error, place,
					    "duplicate name \"%s\", first used at %s:%u; "
					    "give each entry a name of its own",
					    entry->name, first->file, first->line);
		if (!same_host &&
		    !memcmp(entry->nexus.hostid, other->nexus.hostid, sizeof(entry->nexus.hostid)))
			return report_error(
				loader->error, place,
				"the entry at %s:%u has the same hostid under "
				"another hostnqn; give each hostnqn its own, or leave hostid out",
				first->file, first->line);
	}
	return 0;
}

static int load_entry(struct loader *loader, const config_setting_t *group, struct draft *draft,
		      struct target_config *unused)
{
	struct config *config = draft->config;
	struct target_config **list = draft->discovery ? &config->discovery : &config->targets,
			     *entry;
	unsigned *count = draft->discovery ? &config->discovery_count : &config->target_count;
	struct place place = place_of(loader, group);
	const config_setting_t *paths = NULL;
	int result;

	if (*count == CONFIG_MAX_TARGETS)
		return report_error(loader->error, &place, "too many %s: the limit is %d",
				    draft->discovery ? "discovery entries" : "targets",
				    CONFIG_MAX_TARGETS);
	entry = reallocarray(*list, *count + 1, sizeof(*entry));
	if (!entry)
		return report_no_memory(loader->error);
	*list = entry;
	loader->places[draft->discovery][*count] = place;
	entry = memset(&entry[(*count)++], 0, sizeof(*entry));

	result = apply_group(loader, draft, group, &paths);
	if (!result)
		result = paths ? each_group(loader, paths, draft, entry, load_path)
			       : draft_finish_path(draft, entry, &place);
	if (!result)
		result = draft_finish_target(draft, entry, &place);
	return result ? result : check_unique(loader, entry, draft->discovery, &place);
}

static int load_setting(struct loader *loader, const config_setting_t *setting)
{
	struct place place = place_of(loader, setting);
	const struct key *key = key_of(setting);
	const config_setting_t *paths;

	if (!key)
		return refuse_unknown(loader, setting);
	if (key == &keys[KEY_TARGETS] || key == &keys[KEY_DISCOVERY])
		return 0;
	if (key == &keys[KEY_DEFAULTS]) {
		if (!config_setting_is_group(setting))
			return report_error(loader->error, &place,
					    "defaults must be a group: { key = value; }");
		return apply_group(loader, loader->defaults, setting, &paths);
	}
	/* The host's identity reads naturally at the top, where it counts as a default. */
	if (key->scope != SCOPE_DAEMON && key != &keys[KEY_HOSTNQN] && key != &keys[KEY_HOSTID])
		return report_error(loader->error, &place, "%s belongs in an entry of targets%s",
				    key->name,
				    proper_place(key, LEVEL_DEFAULTS) ? "" : ", or in defaults");
	return apply(loader, loader->defaults, key, setting);
}

static int load_entries(struct loader *loader, const config_setting_t *setting)
{
	const struct key *key = key_of(setting);

	if (key != &keys[KEY_TARGETS] && key != &keys[KEY_DISCOVERY])
		return 0;
	loader->defaults->discovery = key == &keys[KEY_DISCOVERY];
	return each_group(loader, setting, loader->defaults, NULL, load_entry);
}

static int walk(struct loader *loader, struct document *document,
		int (*load)(struct loader *, const config_setting_t *))
{
	int result = 0;

	for (; !result && document; document = document->next) {
		const config_setting_t *root = config_root_setting(&document->tree);

		loader->document = document;
		for (int i = 0; !result && i < config_setting_length(root); i++)
			result = load(loader, config_setting_get_elem(root, i));
	}
	return result;
}

int config_load(struct config *config, const char *file, struct config_error *error)
{
	struct loader *loader = calloc(1, sizeof(*loader));
	struct document *documents;
	int result;

	memset(config, 0, sizeof(*config));
	if (loader)
		loader->defaults = draft_new(config, &loader->host, error);
	if (!loader || !loader->defaults) {
		free(loader);
		return report_no_memory(error);
	}
	loader->error = error;
	config_default_control_socket(config->control_socket);

	result = document_read_all(&documents, file, error);
	if (!result)
		result = walk(loader, documents, load_setting);
	if (!result)
		result = draft_finish_daemon(loader->defaults);
	if (!result)
		result = walk(loader, documents, load_entries);
	if (result)
		config_free(config);
	document_free_all(documents);
	draft_free(loader->defaults);
	free(loader);
	return result;
}
