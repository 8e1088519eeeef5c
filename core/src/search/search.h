/* One search: batches of queries against one snapshot. */
#pragma once

#include "snapshot/snapshot.h"

typedef struct search_context {
    vidx_index *index;
    call_context *call;
    const snapshot *snapshot;
    backend_instance instance; /* with the search's settings; no backend before an add */
    vidx_search_options options;
    vidx_receiver on_result;
    void *user_data;
    uint64_t skipped_count;
} search_context;

/* A query's metadata. */
typedef struct query_info {
    uint64_t number;
    const char *name;
    int64_t own_id; /* or NO_ID */
    digest source;
} query_info;

typedef struct query_batch {
    vidx_items items;
    const query_info *infos; /* or null, for vectors that are numbered from first_number */
    uint64_t first_number;
    const char *group; /* of the queries */
    bool is_indexed;
} query_batch;

/* Returns the number of queries per batch that bounds the memory of their results. */
uint32_t get_search_batch_size(const search_context *self);

/* Searches with the batch, and passes each query's result to on_result. */
vidx_status search_batch(search_context *self, const query_batch *batch);

/* Acquires the snapshot until `arena` is freed, and validates and applies the options. */
vidx_status begin_search(search_context *self, memory_arena *arena);
