/* Collects entries for nvmf-fused.conf, as JSON with the arrays `targets` and `discovery`. */
#pragma once

#include "ctl/ctl.h"

#define KEY_DIRECTORY SYSCONFDIR "/nvmf-fused.keys"

json_t *entries_new(void);
/*
 * Adds the path to its entry, which is created if needed. No secret is stored: an inline one is
 * replaced by the name of a file, with a warning.
 */
int entries_add_path(json_t *entries, const struct arguments *path, bool discovery,
		     struct config_error *error);
/* Prints the entries in the syntax of nvmf-fused.conf. */
void entries_print(const json_t *entries);
