#include "config/draft.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "config/source.h"
#include "config/value.h"

static int add_number(struct draft *draft, const struct value *value, uint32_t number)
{
	if (value->key->type == TYPE_CPUS) {
		if (draft->config->cpu_count == CONFIG_MAX_THREADS)
			return report_error(draft->error, value->place,
					    "too many cpus: the limit is %d", CONFIG_MAX_THREADS);
		draft->config->cpus[draft->config->cpu_count++] = (int)number;
		return 0;
	}
	for (unsigned i = 0; i < draft->target.namespace_count; i++)
		if (draft->namespaces[i] == number)
			return report_error(draft->error, value->place, "namespaces lists %u twice",
					    number);
	if (draft->target.namespace_count == CONFIG_MAX_NAMESPACES)
		return report_error(draft->error, value->place,
				    "too many namespaces: the limit is %d", CONFIG_MAX_NAMESPACES);
	draft->namespaces[draft->target.namespace_count++] = number;
	return 0;
}

/* N or N-M. */
static int add_range(struct draft *draft, const struct value *value)
{
	char *dash = *value->text ? strchr(value->text + 1, '-') : NULL;
	struct value from = *value, to = *value;
	int64_t first, last;
	int result = 0;

	if (report_shown(value->text) != value->text)
		return value_refuse(value, "a list of numbers");
	if (dash) {
		*dash = '\0';
		from.text = source_trim(from.text);
		to.text = source_trim(dash + 1);
	}
	if (value_number(&from, &first) || value_number(&to, &last))
		return -EINVAL;
	if (last < first)
		return report_error(draft->error, value->place,
				    "%s: the range %s-%s runs backwards", value->key->name,
				    from.text, to.text);
	for (; !result && first <= last; first++)
		result = add_number(draft, value, first);
	return result;
}

/* UUID or nsN=UUID. */
static int add_pin(struct draft *draft, const struct value *value)
{
	struct value name = *value, uuid = *value;
	char *equals = strchr(value->text, '=');
	struct namespace_config pin = {0};
	int64_t nsid;

	if (equals) {
		*equals = '\0';
		uuid.text = source_trim(equals + 1);
		name.text = source_trim(name.text) + (strncasecmp(value->text, "ns", 2) ? 0 : 2);
		if (value_number(&name, &nsid))
			return report_error(draft->error, value->place,
					    "uuid: \"%s\" does not name a namespace, as ns1 does",
					    report_shown(value->text));
		pin.nsid = nsid;
	}
	if (value_uuid(&uuid, pin.uuid))
		return -EINVAL;
	for (unsigned i = 0; i < draft->target.pin_count; i++) {
		if (!pin.nsid || !draft->pins[i].nsid)
			return report_error(draft->error, value->place,
					    "uuid: with several, name the namespace of each: "
					    "uuid = { ns1 = \"...\"; ns2 = \"...\"; }");
		if (draft->pins[i].nsid == pin.nsid)
			return report_error(draft->error, value->place, "uuid names ns%u twice",
					    pin.nsid);
		if (!memcmp(draft->pins[i].uuid, pin.uuid, sizeof(pin.uuid)))
			return report_error(draft->error, value->place,
					    "uuid is the same for ns%u and ns%u",
					    draft->pins[i].nsid, pin.nsid);
	}
	if (draft->target.pin_count == CONFIG_MAX_NAMESPACES)
		return report_error(draft->error, value->place,
				    "uuid names too many namespaces: the limit is %d",
				    CONFIG_MAX_NAMESPACES);
	draft->pins[draft->target.pin_count++] = pin;
	return 0;
}

static int add_items(struct draft *draft, const struct value *value)
{
	char *rest = value->text;
	int result = 0;

	/* At least one item, even an empty one; a comma at the end adds none. */
	do {
		struct value item = *value;

		item.text = source_trim(strsep(&rest, ","));
		result = value->key->type == TYPE_PINS ? add_pin(draft, &item)
						       : add_range(draft, &item);
	} while (!result && rest && *rest);
	return result;
}

static unsigned *list_count(struct draft *draft, const struct key *key)
{
	if (key->type == TYPE_CPUS)
		return &draft->config->cpu_count;
	if (key->type == TYPE_NAMESPACES)
		return &draft->target.namespace_count;
	return key->type == TYPE_PINS ? &draft->target.pin_count : NULL;
}

int draft_append(struct draft *draft, const struct key *key, const char *text,
		 const struct place *place)
{
	char *const scopes[] = {
		[SCOPE_DAEMON] = (char *)draft->config,
		[SCOPE_TARGET] = (char *)&draft->target,
		[SCOPE_PATH] = (char *)&draft->path,
	};
	struct source copy = {.text = strdup(text), .length = strlen(text)};
	struct value value = {.key = key, .place = place, .error = draft->error};
	int result;

	if (!copy.text)
		return report_no_memory(draft->error);
	value.text = source_trim(copy.text);
	if (!list_count(draft, key))
		result = value_store(&value, scopes[key->scope] + key->offset);
	else if (key->type == TYPE_NAMESPACES && !strcasecmp(value.text, "all") &&
		 !*list_count(draft, key))
		result = 0;
	else
		result = add_items(draft, &value);
	source_free(&copy);
	return result;
}

int draft_set(struct draft *draft, const struct key *key, const char *text,
	      const struct place *place)
{
	struct origin *origin = &draft->origins[key_principal(key)];
	struct origin *hostid = &draft->origins[KEY_HOSTID];
	unsigned *count = list_count(draft, key);
	char hostnqn[CONFIG_NQN_SIZE];
	int result;

	/* A later file may override an earlier one's defaults. */
	if (origin->level == draft->level && origin->place.file == place->file &&
	    draft->level != LEVEL_PRESET) {
		if (origin->key == key)
			return report_error(draft->error, place, "%s is given twice", key->name);
		return report_error(draft->error, place, "%s and %s are both given; keep one",
				    origin->key->name, key->name);
	}
	*origin = (struct origin){*place, draft->level, key};
	if (count)
		*count = 0;
	text_copy(hostnqn, sizeof(hostnqn), draft->target.nexus.hostnqn);
	result = draft_append(draft, key, text, place);

	/* A hostid stays with the hostnqn that it was given for. */
	if (*hostnqn && strcmp(hostnqn, draft->target.nexus.hostnqn) != 0 &&
	    (hostid->level != draft->level || hostid->place.file != place->file))
		*hostid = (struct origin){0};
	return result;
}

struct draft *draft_new(struct config *config, struct nexus_config *host,
			struct config_error *error)
{
	static const struct place nowhere;
	struct draft *draft = calloc(1, sizeof(*draft));

	memset(config, 0, sizeof(*config));
	memset(host, 0, sizeof(*host));
	if (!draft)
		return NULL;
	draft->config = config;
	draft->host = host;
	draft->error = error;
	draft->target.owner = geteuid();
	draft->target.group = getegid();
	for (const struct key *key = keys; key < keys + KEY_COUNT; key++) {
		if (key->preset && draft_set(draft, key, key->preset, &nowhere)) {
			free(draft);
			return NULL;
		}
	}
	draft->level = LEVEL_DEFAULTS;
	return draft;
}

struct draft *draft_copy(const struct draft *draft, enum level level)
{
	struct draft *copy = malloc(sizeof(*copy));

	if (copy) {
		*copy = *draft;
		copy->level = level;
	}
	return copy;
}

void draft_free(struct draft *draft)
{
	if (draft)
		explicit_bzero(&draft->path, sizeof(draft->path));
	free(draft);
}
