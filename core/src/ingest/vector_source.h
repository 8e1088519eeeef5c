/* The item_source of vectors. A file commits each segment together with its cursor. Vectors from
 * memory cannot be resumed, so all of their segments commit at once. */
#pragma once

#include "ingest/context.h"
#include "ingest/file_tasks.h"

/* The rows that one input adds. */
typedef struct vector_task {
    const vector_input *input;
    row_keys items;
    uint64_t cursor; /* items that are in the index already */
    bool assigns_ids;
    bool has_reserved_ids; /* items.first_id is from an earlier run */
    file_task *file;       /* null for vectors from memory */
    /* Set if `input` and `items` omit the file's stored rows: each file row's id, or NO_ID for a
     * row that they include. */
    const int64_t *stored_ids;
    uint64_t omitted_count;
} vector_task;

/* Adds each task's items from its cursor on, `item_count` in total, and advances the cursors. Sets
 * *started_count to the number of tasks that were started, on failure too. */
vidx_status ingest_vectors(add_context *context, vector_task *tasks, size_t task_count,
                           uint64_t item_count, size_t *started_count);
