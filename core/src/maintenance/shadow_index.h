/* The directory of a rebuild's shadow index. */
#pragma once

#include "plugin/host.h"

/* Excludes rebuilds and compactions, but no other writer, until `arena` is freed. Acquire this
 * before the writer's lock. */
vidx_status lock_rebuild(const vidx_index *index, call_context *call, memory_arena *arena);

bool has_shadow_index(const vidx_index *index);

/* The following functions need that lock. */

/* Resumes a valid shadow index that has the backend of `target`, or else creates an empty one. */
vidx_status open_shadow_index(const vidx_index *index, call_context *call,
                              const backend_instance *target, memory_arena *arena,
                              vidx_index **shadow);

vidx_status remove_shadow_index(const vidx_index *index);
