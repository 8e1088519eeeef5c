/* Training a model, and building and publishing the files of a segment. */
#pragma once

#include "write/transaction.h"

typedef struct built_segment {
    item_file_record item_file;
    asset segment_file;
    const digest *checkpoints;
    double misfit;
    const int64_t *ids; /* null if consecutive; must stay valid until record_segment */
} built_segment;

/* Gets the data of the item at `index`. The indices ascend within each sample. */
typedef vidx_status (*item_fetcher)(void *source, memory_arena *arena, uint64_t index,
                                    byte_span *item);

/* Replaces the model, if the backend trains, after which every segment must be rebuilt. Sets
 * fresh_items to -item_count, so that it is 0 once those items are committed. */
vidx_status train_model(write_transaction *self, uint64_t item_count, uint64_t max_batch_count,
                        item_fetcher fetch, void *source);

/* Publishes an item file, and the segment file built from it. See item_file_write. */
vidx_status build_segment(write_transaction *self, const vidx_items *items, data_writer write_data,
                          void *source, built_segment *built);
/* The same for items whose data is in items->payload. */
vidx_status build_segment_from_memory(write_transaction *self, const vidx_items *items,
                                      built_segment *built);
/* Publishes another index's file. See asset_share. */
vidx_status share_asset(write_transaction *self, const vidx_index *source, const asset *file,
                        bool may_move);
/* Publishes only the segment file. `items` must be the content of built->item_file. */
vidx_status build_segment_file(write_transaction *self, const vidx_items *items,
                               built_segment *built);
