/* Replacing an index's catalog with a finished database file. */
#pragma once

#include "catalog/mark.h"

/* Requires the writer's lock. Renames `file_name` to CATALOG_FILE within `directory`, mirrors it,
 * deletes the old WAL, and stores `mark`. The next writer adopts the catalog. */
vidx_status install_catalog(const char *directory, const char *file_name, commit_mark *mark);

/* These read, or durably store, the mark of an index that is not open. A stored mark expects no
 * WAL. */
vidx_status load_mark(const char *directory, commit_mark *mark);
vidx_status store_mark(const char *directory, const char *template_path, commit_mark *mark);
