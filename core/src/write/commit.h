/* Recording a write transaction's changes in the catalog. */
#pragma once

#include "write/segment_writer.h"

/* Between catalog_begin(self->catalog, true) and transaction_commit: */
int64_t record_segment(write_transaction *self, const built_segment *built);
void record_live_bitmap(write_transaction *self, int64_t segment_id, const uint64_t *live,
                        uint32_t row_count);
void record_row_range(write_transaction *self, int64_t segment_id, const row_range *range);
void record_buffered_item(write_transaction *self, int64_t id, const char *group, int64_t task_id,
                          const void *vector);
/* tombstone_row keeps the item's name, for a replacement with the same id. delete_item does not. */
vidx_status tombstone_row(write_transaction *self, int64_t id, item_location location);
vidx_status delete_item(write_transaction *self, int64_t id, item_location location);

vidx_status transaction_commit(write_transaction *self, vidx_status status);

/* Commits a change that only removed or buffered items, usually without starting a generation. */
vidx_status transaction_commit_to_journal(write_transaction *self, vidx_status status);

/* Begins and commits a catalog transaction that changes only the state and the settings. */
vidx_status commit_state(write_transaction *self);
