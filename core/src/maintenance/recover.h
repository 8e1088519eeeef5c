/* Building a new catalog of the recovered items, and reporting what it lacks. */
#pragma once

#include "maintenance/repair_context.h"

/* Writes REPAIRED_CATALOG_FILE and updates self->mark. Sets *has_written to false if the first
 * source is complete, and no data file has an item that it lacks. */
vidx_status recover_items(repair_context *self, bool *has_written);
