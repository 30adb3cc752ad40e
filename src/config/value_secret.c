/* A secret given inline, in a file, or as a systemd credential. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/secret.h"
#include "config/source.h"
#include "config/value.h"

#define SECRET_FILE_LIMIT 4096

static int store(const struct value *value, const char *text, char *field)
{
	const char *why = "it is too long";
	struct secret secret;
	int result = -EINVAL;

	if (strlen(text) < CONFIG_SECRET_SIZE)
		result = key_principal(value->key) == KEY_TLS_KEY
				 ? secret_parse_tls(&secret, text, &why)
				 : secret_parse_dhchap(&secret, text, &why);
	explicit_bzero(&secret, sizeof(secret));
	if (result)
		return report_error(value->error, value->place, "%s does not give a valid key: %s",
				    value->key->name, why);
	memset(field, 0, CONFIG_SECRET_SIZE);
	text_copy(field, CONFIG_SECRET_SIZE, text);
	return 0;
}

static int locate(const struct value *value, char *file, size_t size)
{
	const char *from = value->place->file, *slash = from ? strrchr(from, '/') : NULL;

	if (value->key->type == TYPE_SECRET_CREDENTIAL) {
		const char *directory = getenv("CREDENTIALS_DIRECTORY");

		if (strchr(value->text, '/'))
			return value_refuse(value, "a credential's name without '/'");
		if (!directory || !*directory)
			return report_error(
				value->error, value->place,
				"%s: $CREDENTIALS_DIRECTORY is not set; add LoadCredential= to "
				"the unit and restart it",
				value->key->name);
		text_format(file, size, "%s/%s", directory, value->text);
	} else if (*value->text != '/' && slash) {
		text_format(file, size, "%.*s/%s", (int)(slash - from), from, value->text);
	} else {
		text_copy(file, size, value->text);
	}
	return 0;
}

int value_store_secret(const struct value *value, char *field)
{
	/* A name cut short here is still too long to open. */
	char file[PATH_MAX + 1];
	struct source source;
	const char *why;
	int result;

	/* An unset shell variable or template field must not turn protection off. */
	if (!*value->text)
		return report_error(
			value->error, value->place, "%s is empty%s", value->key->name,
			value->key->type == TYPE_SECRET ? "; write \"none\" to go without" : "");
	if (value->key->type == TYPE_SECRET && !strcasecmp(value->text, "none")) {
		explicit_bzero(field, CONFIG_SECRET_SIZE);
		return 0;
	}
	if (value->key->type == TYPE_SECRET)
		return store(value, value->text, field);

	result = locate(value, file, sizeof(file));
	if (result)
		return result;
	if (source_read(&source, file, SECRET_FILE_LIMIT, &why))
		return report_error(value->error, value->place, "%s: cannot read %s: %s",
				    value->key->name, report_shown(file), why);
	result = store(value, source_trim(source.text), field);
	if (!result && source.exposed)
		report_warning(value->place,
			       "%s holds a secret and other users can read it; "
			       "use chmod 600",
			       file);
	source_free(&source);
	return result;
}
