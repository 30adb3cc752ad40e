/* Who this host is where the configuration does not say. */
#pragma once

#include "config/config.h"

#define IDENTITY_DIRECTORY "/etc/nvme"

/* From the files hostnqn and hostid in directory, else from the machine ID. */
int identity_load(struct nexus_config *nexus, const char *directory, struct config_error *error);
/* Whether directory's files give this hostnqn; if so, sets the hostid that goes with it. */
bool identity_adopt(struct nexus_config *nexus, const char *directory);
/* Sets hostid from hostnqn alone. */
void identity_derive_hostid(struct nexus_config *nexus);
