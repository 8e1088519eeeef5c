/* Reading and validating the id and name lists of an add. */
#pragma once

#include "base/arena.h"

/* Sets each list to null if `options` has none, or else to `count` valid and distinct entries. */
vidx_status read_id_and_name_lists(memory_arena *arena, const vidx_add_options *options,
                                   uint64_t count, const int64_t **ids, const char *const **names);
