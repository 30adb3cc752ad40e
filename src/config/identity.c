#include "config/identity.h"

#include <openssl/sha.h>
#include <string.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>

#include "base/text.h"
#include "config/source.h"
#include "config/value.h"

#define UUID_NQN "nqn.2014-08.org.nvmexpress:uuid:"
/* Changing this would rename every host that relies on its machine ID. */
#define APPLICATION SD_ID128_MAKE(9c, 41, e7, 0b, 5a, d3, 46, 28, b1, 7e, 33, c8, 0f, 62, a9, d4)

/* A UUID of version 8, the one for a vendor's own derivation (RFC 9562). */
static void hash_to_uuid(uint8_t uuid[16], const char *text)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	SHA256((const uint8_t *)text, strlen(text), digest);
	memcpy(uuid, digest, 16);
	uuid[6] = (uuid[6] & 0x0f) | 0x80;
	uuid[8] = (uuid[8] & 0x3f) | 0x80;
}

void identity_derive_hostid(struct nexus_config *nexus)
{
	static const uint8_t nil[16];

	if (strncmp(nexus->hostnqn, UUID_NQN, strlen(UUID_NQN)) != 0 ||
	    !text_parse_uuid(nexus->hostnqn + strlen(UUID_NQN), nexus->hostid) ||
	    !memcmp(nexus->hostid, nil, sizeof(nil)))
		hash_to_uuid(nexus->hostid, nexus->hostnqn);
}

static void name_after_hostid(struct nexus_config *nexus)
{
	char uuid[UUID_TEXT_SIZE];

	text_uuid(uuid, nexus->hostid);
	text_format(nexus->hostnqn, sizeof(nexus->hostnqn), UUID_NQN "%s", uuid);
}

/* Returns whether the file gave a value, or a negative errno. An empty one gives none. */
static int read_file(const char *directory, enum key_id id, void *field, struct config_error *error)
{
	char file[PATH_MAX];
	struct place place = {file, 0};
	struct value value = {.key = &keys[id], .place = &place, .error = error};
	struct source source;
	const char *why;
	int result;

	text_format(file, sizeof(file), "%s/%s", directory, keys[id].name);
	result = source_read(&source, file, 4096, &why);
	if (result == -ENOENT)
		return 0;
	if (result)
		return report_error(error, &place,
				    "%s; mend that, or set hostnqn in the configuration", why);
	place.line = 1;
	value.text = source_trim(source.text);
	if (*value.text)
		result = value_store(&value, field) ? -EINVAL : 1;
	source_free(&source);
	return result;
}

static int read_files(struct nexus_config *nexus, const char *directory, struct config_error *error)
{
	int has_nqn = read_file(directory, KEY_HOSTNQN, nexus->hostnqn, error);
	int has_id = has_nqn < 0 ? has_nqn : read_file(directory, KEY_HOSTID, nexus->hostid, error);

	if (has_id < 0)
		return has_id;
	if (has_nqn && !has_id)
		identity_derive_hostid(nexus);
	if (has_id && !has_nqn)
		name_after_hostid(nexus);
	return has_nqn || has_id;
}

bool identity_adopt(struct nexus_config *nexus, const char *directory)
{
	struct nexus_config system = {0};
	struct config_error ignored;

	if (read_files(&system, directory, &ignored) <= 0 ||
	    strcmp(system.hostnqn, nexus->hostnqn) != 0)
		return false;
	memcpy(nexus->hostid, system.hostid, sizeof(nexus->hostid));
	return true;
}

int identity_load(struct nexus_config *nexus, const char *directory, struct config_error *error)
{
	int result = read_files(nexus, directory, error);
	struct utsname system = {0};
	sd_id128_t id;

	if (result)
		return result < 0 ? result : 0;
	if (sd_id128_get_machine_app_specific(APPLICATION, &id) >= 0) {
		memcpy(nexus->hostid, id.bytes, sizeof(nexus->hostid));
	} else {
		uname(&system);
		hash_to_uuid(nexus->hostid, system.nodename);
		report_warning(
			NULL,
			"there is no %s/hostnqn and no machine ID, so the host's identity "
			"derives from its name, %s; set hostnqn to be sure that it is unique",
			directory, system.nodename);
	}
	name_after_hostid(nexus);
	return 0;
}

int config_host_identity(struct nexus_config *nexus, struct config_error *error)
{
	return identity_load(nexus, IDENTITY_DIRECTORY, error);
}
