/* A change to an index under the writer's lock: files are published first, and then recorded in
 * short catalog transactions. */
#pragma once

#include "snapshot/handle.h"
#include "snapshot/snapshot.h"

typedef struct write_transaction {
    vidx_index *index;
    call_context *call;
    memory_arena *arena;
    catalog *catalog;
    snapshot *base; /* the snapshot at transaction_begin */
    /* What the next commit writes: */
    index_state state;
    backend_instance instance;
    bool has_new_settings; /* instance.config.persisted replaces the stored settings */
    removed_row *removals; /* locations in `base` */
    size_t removal_count;
    /* What the catalog already has: */
    size_t journaled_count;       /* entries of `removals` that are in the journal */
    size_t journal_removal_count; /* all rows of the table `removals` */
    uint64_t **live;              /* each segment's bitmap, once this transaction has written it */
    int64_t committed_sequence;
    pending_files pending;  /* the files that were published or dereferenced */
    bool has_failed_commit; /* WAL recovery may apply it, so its files must stay */
    unsynced_directories unsynced;
    bool has_failed_sync;
} write_transaction;

/* Needs the writer's lock. Freeing `arena` deletes the files that were not committed. */
vidx_status transaction_begin(vidx_index *index, call_context *call, memory_arena *arena,
                              load_flags flags, write_transaction **result);

/* Sets the index's backend and schema from the next commit on, and discards its model. */
vidx_status transaction_configure(write_transaction *self, const resolved_config *config,
                                  const vidx_schema *schema);

vidx_status check_capacity(const write_transaction *self, uint64_t added_count);

/* Before a commit: schedules the file for deletion when the transaction ends, unless the catalog
 * still refers to it. */
vidx_status schedule_deletion(write_transaction *self, const asset *file);

/* Lists the sorted hashes of the files that the latest snapshot refers to. */
vidx_status list_referenced_files(vidx_index *index, call_context *call, memory_arena *arena,
                                  digest_list *files);
