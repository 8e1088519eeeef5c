/* Creating an index, and deleting one that was never used. */
#pragma once

#include "base/error.h"

/* Sets *has_other_files if `path` has any file of an index besides the catalog. Such files without
 * a catalog are VIDX_CORRUPT. */
vidx_status find_catalog(const char *path, bool *has_catalog, bool *has_other_files);

/* Creates the index, with the handle's settings if `stores_settings`. Leaves *is_created unchanged
 * if the index exists. */
vidx_status create_index(vidx_index *index, const char *path, bool stores_settings,
                         bool *is_created);

/* Deletes an index whose first add was rejected, unless another process has it open. */
vidx_status remove_if_unused(vidx_index *index);
