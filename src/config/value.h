/* Turns the text of one value, from a file or a flag alike, into what its key stores. */
#pragma once

#include "config/keys.h"
#include "config/report.h"

struct value {
	const struct key *key;
	char *text; /* trimmed; parsing may change it */
	const struct place *place;
	struct config_error *error;
};

/* Fills the key's field. Not for sections and lists. A secret's file is read here. */
int value_store(const struct value *value, void *field);
/* A whole number within the key's range. */
int value_number(const struct value *value, int64_t *number);
int value_uuid(const struct value *value, uint8_t uuid[16]);

/* Parts of value_store. */
int value_store_address(const struct value *value, char *field);
int value_store_secret(const struct value *value, char *field);

/* "KEY must be WHAT, not VALUE". */
#define value_refuse(value, what)                                                 \
	report_error((value)->error, (value)->place, "%s must be %s, not \"%s\"", \
		     (value)->key->name, what, report_shown((value)->text))
