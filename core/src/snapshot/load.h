/* Mapping, hashing and opening a snapshot's files on demand. */
#pragma once

#include "snapshot/snapshot.h"

/* Loads what `flags` requests. Only the writer's lock guarantees that the files still exist. */
vidx_status snapshot_load(vidx_index *index, call_context *call, snapshot *self, load_flags flags);

/* The steps of loading. Verification calls them directly, to bypass the cached files. */
vidx_status open_backend(const vidx_index *index, call_context *call, memory_arena *arena,
                         const snapshot *self, backend_instance *instance);
vidx_status open_model(const vidx_index *index, call_context *call,
                       const backend_instance *instance, const asset *file, memory_arena *arena,
                       opened_model **opened);
vidx_status open_segment_file(const vidx_index *index, call_context *call,
                              const backend_instance *instance, const segment_entry *stored,
                              opened_segment *segment);
