#include "ingest/conflicts.h"

#include "write/commit.h"

vidx_status check_conflict(const add_context *add, int64_t id, const char *name, int64_t id_of_name,
                           uint64_t *replaced_count) {
    item_location location;
    bool is_id_live = id != NO_ID && snapshot_find(add->transaction->base, id, &location);
    if (!add->options.replace && id_of_name != NO_ID)
        return fail(VIDX_EXISTS,
                    "the index already has an item named '%s'; use the option replace to overwrite "
                    "it. Nothing was added",
                    name);
    if (!add->options.replace && is_id_live)
        return fail(VIDX_EXISTS,
                    "the index already has the id %" PRId64
                    "; use the option replace to overwrite it. Nothing was added",
                    id);
    if (is_id_live && id_of_name != NO_ID && id_of_name != id)
        return fail(VIDX_EXISTS,
                    "one item cannot replace both id %" PRId64 " and '%s', which has id %" PRId64
                    "; remove one first. Nothing was added",
                    id, name, id_of_name);
    *replaced_count += is_id_live || id_of_name != NO_ID;
    return VIDX_OK;
}

vidx_status delete_conflicting_items(add_context *add, int64_t id, const char *name,
                                     const char **group, uint64_t *replaced_count) {
    write_transaction *transaction = add->transaction;
    int64_t existing_ids[2] = {
        name ? find_item_by_name(transaction->catalog, name, nullptr) : NO_ID, id};
    bool has_conflict = false;
    for (int i = existing_ids[0] == id; i < 2; i++) {
        item_location location;
        if (!snapshot_find(transaction->base, existing_ids[i], &location))
            continue;
        TRY((existing_ids[i] == id ? tombstone_row : delete_item)(transaction, existing_ids[i],
                                                                  location));
        if (!add->options.group)
            *group = snapshot_get_range(transaction->base, location)->group;
        has_conflict = true;
    }
    *replaced_count += has_conflict;
    return VIDX_OK;
}
