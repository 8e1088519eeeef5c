/* Handles of temporary indexes within another index's directory. */
#pragma once

#include "base/arena.h"

/* Opens the index at `path`, inside the directory of `outer`, until `arena` is freed. The caller
 * guarantees exclusive use, and that `path` outlives the handle. */
vidx_status index_open_inner(const vidx_index *outer, const char *path, bool creates,
                             memory_arena *arena, vidx_index **inner);

/* Likewise creates an empty, temporary catalog that refers to the data files of `outer`. */
vidx_status index_open_scratch(const vidx_index *outer, const char *file_name, memory_arena *arena,
                               vidx_index **scratch);
