/* Entries for nvmf-fused.conf in the making: JSON with the arrays `targets` and `discovery`. */
#pragma once

#include "ctl/ctl.h"

json_t *plan_new(void);
/*
 * Adds the path that the values describe, to the entry that it belongs to. No secret gets into the
 * plan: one that is given inline becomes the name of a file, with a warning.
 */
int plan_add(json_t *plan, const struct arguments *path, bool discovery,
	     struct config_error *error);
/* In the configuration's syntax. */
void plan_show(const json_t *plan);
