/* Removing the items whose stored data is corrupt, so that the others are usable again. Each step
 * is a commit. An interrupted run can be repeated, since the corruption is still detectable. */
#include "maintenance/operations.h"

#include "maintenance/corrupt_items.h"
#include "maintenance/merge_policy.h"
#include "write/commit.h"
#include "write/merge.h"

static vidx_status delete_items(write_transaction *transaction, const corrupt_items *corrupt) {
    FOR_EACH (item, corrupt->items, corrupt->count)
        TRY(delete_item(transaction, item->id, item->location));
    return VIDX_OK;
}

static vidx_status find_and_delete_items(vidx_index *index, call_context *call,
                                         uint64_t *removed_count, bool *has_corruption) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    corrupt_items corrupt;
    TRY(transaction_begin(index, call, &scope, LOAD_CATALOG, &transaction));
    TRY(find_corrupt_items(index, call, transaction->base, true, &scope, &corrupt));
    *has_corruption = corrupt.has_corruption;
    if (!corrupt.count)
        return VIDX_OK;
    catalog_begin(transaction->catalog, true);
    TRY(transaction_commit(transaction, delete_items(transaction, &corrupt)));
    *removed_count = corrupt.count;
    return VIDX_OK;
}

/* Opens no file, since the files of these segments may be missing. */
static vidx_status drop_empty_segments(vidx_index *index, call_context *call) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    TRY(transaction_begin(index, call, &scope, LOAD_CATALOG, &transaction));
    bool *is_empty = TRY_NEW(&scope, bool, transaction->base->entry_count);
    for (size_t i = 0; i < transaction->base->segment_count; i++)
        is_empty[i] = !transaction->base->entries[i].live_count;
    return replace_segments(transaction, is_empty, nullptr, 0);
}

vidx_status remove_corrupt_items(vidx_index *index, call_context *call, uint64_t *removed_count) {
    SCOPED_ARENA(scope);
    bool has_corruption = false;
    *removed_count = 0;
    TRY(index_lock(index, call, &scope));
    TRY(find_and_delete_items(index, call, removed_count, &has_corruption));
    if (!has_corruption)
        return VIDX_OK;
    TRY(drop_empty_segments(index, call));
    TRY(add_error_context(merge_partial_segments(index, call),
                          "the corrupt items are removed, but their segments could not be merged"));
    run_merge_policy(index, call);
    return VIDX_OK;
}
