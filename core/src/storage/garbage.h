/* Garbage collection of the files under assets/.
 *
 * An unreferenced file is not necessarily garbage: the catalog may have been rolled back. So a
 * writer lists a file in assets/pending before it publishes it or drops its last reference, and a
 * file is garbage only if it is both listed and unreferenced. Every function requires the writer's
 * lock. */
#pragma once

#include "base/call.h"
#include "storage/pending_files.h"

/* Deletes the files of `self` that are not in the sorted list `referenced`, and removes its
 * entries. With `includes_earlier`, does the same for the entries of interrupted writers. Requires
 * a previous pending_files_add. */
void pending_files_resolve(pending_files *self, digest_list referenced, bool includes_earlier);

/* Lists the files that are not in `referenced`. Omits pending files unless `includes_pending`. */
vidx_status list_unknown_assets(memory_arena *arena, const char *index_path, digest_list referenced,
                                bool includes_pending, digest_list *unknown);

/* Deletes the garbage of interrupted writers, and unreferenced files that do not match their hash.
 * Warns about every other unreferenced file. */
vidx_status collect_garbage(call_context *context, const char *index_path, digest_list referenced);
