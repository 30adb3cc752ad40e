/* The targets that the daemon serves, kept in step with the configuration and with the tree. */
#pragma once

#include "daemon/daemon.h"
#include "volume/target.h"

/* A target's user. */
struct served {
	struct list link;
	struct daemon *daemon;
	struct target *target;
	struct node *directory;
	char origin[CONFIG_NAME_SIZE]; /* the discovery entry that found it, or empty */
	bool leaving;                  /* no longer wanted, but some file is still open */
	bool wanted;                   /* scratch, while reconciling */
};

/* A volume's user. */
struct file {
	struct served *served;
	struct volume *volume;
	struct node *node;
	struct block_device *block_device; /* for block_devices.c */
};

/*
 * Makes the targets match the configuration and what discovery has found. A target waits for
 * its name, or its subsystem, while one that is leaving still has it.
 */
void served_reconcile(struct daemon *daemon);
/* The first reconciliation, which also brings back the last daemon's volumes. */
void served_restore(struct daemon *daemon);
/* Removes what was only waiting for its files to close, and sees to stale pages. */
void served_collect(struct daemon *daemon);
/* See target_stop. The list of served targets ends up empty. */
void served_stop(struct daemon *daemon, uint64_t drain, bool flush);

struct served *served_find(const struct daemon *daemon, const char *name);
/* Whether the file should exist as far as the configuration and the target are concerned. */
bool file_is_wanted(const struct file *file);
