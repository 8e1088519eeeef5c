/* Items whose source files were deleted or renamed after they were added. */
#pragma once

#include "catalog/labels.h"
#include "snapshot/snapshot.h"

/* Lists them by ascending id. If the root itself is unreachable, the files have probably all moved,
 * so the list is empty and the observer gets a warning. */
vidx_status list_missing_items(vidx_index *index, call_context *call, const snapshot *current,
                               memory_arena *arena, name_record_list *missing);
