/* Merging live items into new segments. Flushing the write buffer, merging, compacting, retraining,
 * rebuilding and copying all use this. */
#pragma once

#include "write/segment_writer.h"

/* The live rows of some of a snapshot's entries. */
typedef struct merge_source {
    const vidx_index *index;
    const vidx_schema *schema;
    bool keeps_tasks; /* set if the target is the same index or its shadow index */
    segment_entry *entries;
    size_t count;
    uint64_t row_count;
} merge_source;

typedef struct merge_cursor {
    const merge_source *source;
    size_t entry;
    uint32_t row;
    uint64_t offset; /* the number of live rows before the cursor */
} merge_cursor;

/* A segment whose files are published. */
typedef struct merged_segment {
    built_segment built;
    row_range *ranges;
    size_t range_count;
    const uint64_t *live; /* or null */
} merged_segment;

vidx_status merge_source_add(memory_arena *arena, merge_source *self, const segment_entry *entry);

/* Rejects items that are invalid for the transaction's backend or metric. */
vidx_status merge_source_validate(const write_transaction *transaction, const merge_source *source);

vidx_status merge_source_train(write_transaction *transaction, const merge_source *source);

/* Builds one segment from the rows at `cursor`, which must not be at the end. */
vidx_status merge_next_segment(write_transaction *transaction, merge_cursor *cursor,
                               merged_segment *merged);
vidx_status merge_all_segments(write_transaction *transaction, const merge_source *source,
                               bool retrain, merged_segment **merged, size_t *count);

/* Imports a segment of another index without rebuilding it. See asset_share. */
vidx_status share_segment(write_transaction *transaction, const vidx_index *source,
                          const segment_entry *segment, bool may_move, merged_segment *merged);

/* Within a transaction. */
void record_merged_segments(write_transaction *transaction, const merged_segment *segments,
                            size_t count);

/* In these, `selected` has a flag for each entry of transaction->base, or is null for all entries.
 * Each function makes one commit. */
vidx_status replace_segments(write_transaction *transaction, const bool *selected,
                             const merged_segment *merged, size_t count);
/* With `retrain`, all entries must be selected. */
vidx_status rewrite_segments(write_transaction *transaction, const bool *selected, bool retrain);

/* Rewrites all but the full segments, unless that would change nothing. */
vidx_status rewrite_partial_segments(write_transaction *transaction);
