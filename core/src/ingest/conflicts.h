/* New items whose id or name is already in the index. */
#pragma once

#include "ingest/context.h"

/* Without options.replace, rejects an `id` or `name` that is in use. `id_of_name` is the item that
 * has `name`; either id may be NO_ID. Increments *replaced_count if an item will be replaced. */
vidx_status check_conflict(const add_context *add, int64_t id, const char *name, int64_t id_of_name,
                           uint64_t *replaced_count);

/* Within a write transaction: deletes the items that have `id` or `name`, and increments
 * *replaced_count if there are any. Sets *group to their group, unless options.group is set. */
vidx_status delete_conflicting_items(add_context *add, int64_t id, const char *name,
                                     const char **group, uint64_t *replaced_count);
