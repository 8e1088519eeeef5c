/* Verifying an index. Every file is reopened, so no cached state is trusted. */
#pragma once

#include "snapshot/snapshot.h"

/* Within a transaction at the snapshot's commit: checks that ids are unique, and that each name
 * belongs to an item. Needs LOAD_ITEMS. */
vidx_status check_ids_and_names(vidx_index *index, const snapshot *current, memory_arena *arena);

/* Implements vidx_verify. */
vidx_status verify_index(vidx_index *index, call_context *call);
