/* Converting a search's filters into one allow-bitmap for each segment. */
#pragma once

#include "base/ids.h"
#include "snapshot/snapshot.h"

typedef struct search_filter {
    vidx_filter *filter; /* or null */
    const char *group;   /* the only group allowed, or null */
    vidx_scope scope;
    const char *query_group; /* for `scope`; null stands for the ungrouped items */
} search_filter;

/* Sets *view to the filtered view for the backend, and *allowed_count to its number of items. */
vidx_status apply_search_filter(const snapshot *source, const search_filter *filters,
                                memory_arena *arena, const vidx_snapshot **view,
                                uint64_t *allowed_count);

/* Copies `list`. Release *filter with release_reference. */
vidx_status create_filter(id_list list, vidx_filter **filter);
