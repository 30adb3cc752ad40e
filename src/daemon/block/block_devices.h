/* Loop devices on top of the files of targets that ask for them. */
#pragma once

#include "daemon/served.h"

/* Before any file exists. Also clears what a dead daemon has left. Logs its own failure. */
int block_devices_start(struct daemon *daemon);
/* The file is new or has changed, or its target's configuration has. Often nothing is to do. */
void block_devices_update(struct daemon *daemon, struct file *file);
/* The file is about to be freed. */
void block_devices_forget(struct daemon *daemon, struct file *file);
/* Answers, sooner or later, whether a guarded file may be opened for writing. */
void block_devices_may_open(struct daemon *daemon, struct open_question *question);
/* Has the helper process open the file, which makes the kernel drop its cached pages. */
void block_devices_drop_pages(struct daemon *daemon, struct file *file);
/* Such as /dev/nvmf/NAME-ns1, or NULL while the file has no block device. */
const char *block_devices_name(const struct file *file);
/* Whether nothing is under way. Calls daemon_review when that becomes true. */
bool block_devices_are_settled(const struct daemon *daemon);
/*
 * Detaches what can be detached, unless the daemon is handing over, and starts nothing further.
 * Settles within a few seconds whatever the targets do. The files are still being served.
 */
void block_devices_stop(struct daemon *daemon);
void block_devices_free(struct daemon *daemon);
/* If these arguments are for the helper process, runs it and returns its status; else -1. */
int block_devices_helper(int argc, char **argv);
