/* A vhost-user-blk socket for each volume whose target has vhost_user set. */
#pragma once

#include "export/export.h"

extern const struct export_ops vhost_export_ops;
