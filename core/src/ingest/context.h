/* The state of one add, and the two interfaces that the ingest loop connects. */
#pragma once

#include "catalog/labels.h"
#include "formats/vectors.h"
#include "write/segment_writer.h"

/* One segment that a remote worker has built. */
typedef struct batch_output {
    const vidx_items *items; /* empty if no file was readable */
    /* For each readable file: its index in the job, its path and its hash. */
    name_record_list names;
} batch_output;

/* Items that become one segment, or go to the write buffer together. */
typedef struct item_batch {
    vidx_items items;
    /* If set, the items' data is not in memory: it is the rows of this input from `first_row`. */
    const vector_input *vectors;
    uint64_t first_row;
    const char *const *names, *const *groups; /* either may be null */
    const digest *source_hashes;              /* or null */
    const batch_output *remote_output;        /* that may hold these items; or null */
    bool commits_with_next;
} item_batch;

/* Turns batches into published segments. Only a remote builder has `submit` and `receive`. */
typedef struct segment_builder {
    vidx_status (*build)(struct segment_builder *self, write_transaction *transaction,
                         const item_batch *batch, built_segment *built);
    /* Starts a job on a worker. The job's paths may be relative. */
    vidx_status (*submit)(struct segment_builder *self, write_transaction *transaction,
                          vidx_batch job);
    /* Waits for the next job's output, which is valid until the following call. */
    vidx_status (*receive)(struct segment_builder *self, const batch_output **output);
} segment_builder;

typedef struct add_context {
    write_transaction *transaction;
    vidx_add_options options;
    vidx_add_report *report;
    segment_builder *builder;
} add_context;

/* Produces the batches of an add. The loop calls the functions in this order. */
typedef struct item_source {
    add_context *context;
    uint64_t item_count; /* at most this many remain */
    bool allows_buffering;
    /* Trains the backend's model on the items. Called only for an index without segments. */
    vidx_status (*train)(struct item_source *self);
    /* Submits a job for each batch that the remote builder supports. */
    vidx_status (*submit_jobs)(struct item_source *self);
    /* Reads up to `max_count` items, or none at the end. They are valid until committed. */
    vidx_status (*read_batch)(struct item_source *self, memory_arena *arena, uint32_t max_count,
                              item_batch *batch);
    /* Optional. Within the transaction: stores the resume point, and returns the items' task id. */
    int64_t (*record_progress)(struct item_source *self);
    /* Called once every batch that was read is committed. */
    void (*acknowledge)(struct item_source *self);
} item_source;
