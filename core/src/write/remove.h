/* Removing items. */
#pragma once

#include "base/call.h"

/* Needs the writer's lock. Sets *removed_count only on success. */
vidx_status remove_items(vidx_index *index, call_context *call, const vidx_selection *items,
                         uint64_t *removed_count);
