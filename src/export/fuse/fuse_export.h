/* Volumes as files in a FUSE mount, and on request as loop devices on top of those. */
#pragma once

#include "export/export.h"

extern const struct export_ops fuse_export_ops;

/* In the helper process, with the words that follow HELPER_FLAG. */
int fuse_export_helper(int count, char **words);
