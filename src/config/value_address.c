/* Checks the form of an address or host name. The transport resolves it later. */
#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "config/text_file.h"
#include "config/value.h"

#define EXPECTED "an IPv4 or IPv6 address, a GID or a host name"

/* Drops spaces beside punctuation only: joining two digits could give a different address. */
static void drop_spaces(char *out, const char *in)
{
	char last = '.';

	while (*in) {
		const char *next = in;

		while (space_length(next))
			next += space_length(next);
		if (next > in && (strchr(".:[]%", last) || strchr(".:[]%", *next)))
			in = next;
		else
			last = *out++ = *in++;
	}
	*out = '\0';
}

static bool is_word(const char *text)
{
	for (const char *at = text; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("-_.", *at))
			return false;
	return *text && *text != '-' && *text != '.' && !strstr(text, "..");
}

static bool is_address(const char *text)
{
	char host[CONFIG_ADDRESS_SIZE], *scope;
	struct in6_addr ipv6;
	struct in_addr ipv4;

	text_copy(host, sizeof(host), text);
	if (strchr(host, ':')) {
		scope = strchr(host, '%');
		if (scope)
			*scope++ = '\0';
		return inet_pton(AF_INET6, host, &ipv6) == 1 && (!scope || is_word(scope));
	}
	/* Require four decimal numbers: the resolver reads 10.1 as 10.0.0.1, and 010 as 8. */
	if (!host[strspn(host, "0123456789.")] || inet_aton(host, &ipv4))
		return inet_pton(AF_INET, host, &ipv4) == 1;
	return is_word(host);
}

int value_store_address(const struct value *value, char *field)
{
	char buffer[CONFIG_ADDRESS_SIZE] = "", *address = buffer;
	const char *colon;
	size_t length;

	if (strlen(value->text) >= sizeof(buffer))
		return config_fail(value->error, value->location,
				   "%s is too long: the limit is %zu bytes", value->key->name,
				   sizeof(buffer) - 1);
	drop_spaces(buffer, value->text);
	length = strlen(buffer);
	colon = strchr(buffer, ':');
	if (strstr(buffer, "]:") ||
	    (colon && !strchr(colon + 1, ':') && isdigit((unsigned char)colon[1])))
		return value_reject(value, "an address alone (the target's port goes in trsvcid)");
	if (length > 2 && buffer[0] == '[' && buffer[length - 1] == ']') {
		buffer[length - 1] = '\0';
		address++;
	}
	/* host_traddr may be empty, which cancels an inherited value. */
	if ((length || value->key != &keys[KEY_HOST_TRADDR]) && !is_address(address))
		return value_reject(
			value,
			length && !buffer[strspn(buffer, "0123456789.")]
				? "an IPv4 address of four numbers up to 255 without leading zeros"
				: EXPECTED);
	strncpy(field, address, value->key->size);
	return 0;
}
