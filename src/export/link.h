/*
 * The links in /dev/nvmf, which name block devices of both kinds. udev makes the same links, but
 * later, and not everywhere. name is NAME-nsN. A device is its kind and number.
 */
#pragma once

#include "config/config.h"

#define LINK_DIRECTORY "/dev/nvmf"
#define LINK_NAME_SIZE (CONFIG_NAME_SIZE + 16)
/* The kinds, as the kernel names their devices. */
#define LOOP_DISK "loop"
#define UBLK_DISK "ublkb"

/* Whether the link leads to a device of this kind, and then to which. */
bool link_follow(const char *name, const char *kind, unsigned *number);
int link_set(const char *name, const char *kind, unsigned number);
/* Only if it still leads there. */
void link_remove(const char *name, const char *kind, unsigned number);
/* Only if it leads to a device of this kind that does not have the name. has_name must not hang. */
void link_remove_stray(const char *name, const char *kind,
		       bool (*has_name)(unsigned number, const char *name));
/* Opens the device, if it is of this kind. Returns a descriptor or a negative errno. */
int link_open(const char *name, const char *kind, int flags);
/* Calls visit for the name of each whole disk. The names of partitions belong to udev. */
void link_for_each(void (*visit)(const char *name));
/* Has udev look at the device, and at its partitions, again. */
void link_announce(const char *kind, unsigned number);
