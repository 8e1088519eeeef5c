/* Finding which rows of a vector file are in the index already. */
#pragma once

#include "ingest/file_tasks.h"

/* Counts live items only. */
uint64_t count_task_items(const snapshot *current, int64_t task_id);

/* Sets row_ids[row] to the live item of the file's task that equals the row, or to NO_ID. No item
 * matches two rows. Needs LOAD_ITEMS. */
vidx_status match_stored_rows(const write_transaction *transaction, const file_task *file,
                              int64_t *row_ids);
