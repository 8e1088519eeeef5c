#include "write/remove.h"

#include "snapshot/selection.h"
#include "write/commit.h"

static vidx_status record_removals(write_transaction *transaction, const id_list *ids_to_remove,
                                   uint64_t *removed_count) {
    for (size_t i = 0; i < ids_to_remove->count; i++) {
        int64_t id = ids_to_remove->ids[i];
        item_location location;
        if ((i && id == ids_to_remove->ids[i - 1]) ||
            !snapshot_find(transaction->base, id, &location))
            continue;
        TRY(delete_item(transaction, id, location));
        ++*removed_count;
    }
    return VIDX_OK;
}

vidx_status remove_items(vidx_index *index, call_context *call, const vidx_selection *items,
                         uint64_t *removed_count) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    id_list ids_to_remove;
    uint64_t count = 0;
    TRY(transaction_begin(index, call, &scope, LOAD_ITEMS, &transaction));
    TRY(resolve_selection(index, transaction->base, items, &scope, &ids_to_remove));
    sort_ids(ids_to_remove);
    catalog_begin(transaction->catalog, true);
    vidx_status status = record_removals(transaction, &ids_to_remove, &count);
    TRY(count ? transaction_commit_to_journal(transaction, status)
              : catalog_end(transaction->catalog, status));
    *removed_count = count;
    return VIDX_OK;
}
