/* Volumes as block devices, through Linux's ublk driver. */
#pragma once

#include "export/export.h"

extern const struct export_ops ublk_export_ops;

/* What block_device = "auto" means on this kernel. The first answer stands. */
enum block_device_kind ublk_auto_kind(void);

/* In the helper process, with the words that follow HELPER_FLAG and "ublk". */
int ublk_export_helper(int count, char **words);
