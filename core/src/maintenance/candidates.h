/* Collecting every row that a repair might recover, and selecting one for each id. */
#pragma once

#include "base/ids.h"
#include "maintenance/repair_context.h"
#include "write/merge.h"

typedef struct recovered_items {
    const snapshot *base;        /* the salvaged state and settings */
    merge_source items;          /* the selected rows, with their groups */
    id_list ids, lost_ids;       /* ascending */
    uint64_t unknown_item_count; /* items from files that no source refers to */
    int64_t highest_id;
    unsigned incomplete_scopes; /* see catalog_salvage */
} recovered_items;

/* Also lists the files that the result makes redundant. Leaves result->base null if the first
 * source is complete and there is no unreferenced data file. */
vidx_status select_recovered_items(repair_context *repair, recovered_items *result);
