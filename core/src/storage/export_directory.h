/* Temporary directories within an index, from which other machines read. Both functions require the
 * writer's lock. */
#pragma once

#include "base/arena.h"

/* Creates an empty export directory, which arena_free removes. */
vidx_status create_export_directory(const char *index_path, memory_arena *arena,
                                    const char **directory);

/* Removes the export directories of processes that were killed. */
vidx_status remove_stale_exports(const char *index_path);
