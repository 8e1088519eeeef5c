/* Filling a new index from another's stored items. */
#include "maintenance/operations.h"

#include "base/paths.h"
#include "base/string_list.h"
#include "catalog/labels.h"
#include "snapshot/refresh.h"
#include "write/commit.h"
#include "write/configure.h"
#include "write/merge.h"

static vidx_status configure_like(write_transaction *transaction, const snapshot *source) {
    const char *kind = settings_get_value(&source->stored, "extract.kind");
    resolved_config resolved;
    component *extractor;
    TRY(resolve_initial_config(
        transaction,
        (config_defaults){source->state.schema.item_type,
                          .has_extractor = kind && !is_same_string(kind, NO_EXTRACTOR)},
        &resolved, &extractor));
    FOR_EACH (entry, resolved.persisted.entries, resolved.persisted.count) {
        const char *expected = settings_get_value(&source->stored, entry->key);
        if (is_in_section(entry, "extract") && (!expected || strcmp(expected, entry->value) != 0))
            return fail(VIDX_BAD_CONFIG, "%s is %s, but %s in the source index", entry->key,
                        entry->value, expected ? expected : "not set");
    }
    return transaction_configure(transaction, &resolved, &source->state.schema);
}

vidx_status copy_items(vidx_index *index, call_context *call, vidx_index *source) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    snapshot *current;
    name_record_list names;
    TRY(index_lock(index, call, &scope));
    TRY(transaction_begin(index, call, &scope, LOAD_CATALOG, &transaction));
    if (transaction->state.schema.item_type)
        return fail(VIDX_EXISTS, "items have been added to %s already", index->path);
    TRY(snapshot_begin(source, call, LOAD_ITEMS, transaction->arena, &current));
    TRY(catalog_end(source->reader, read_name_records(source->reader, &scope, &names)));
    if (!current->state.schema.item_type)
        return VIDX_OK;
    TRY(configure_like(transaction, current));
    TRY(check_capacity(transaction, current->live_count));
    merge_source items = {source, .schema = &current->state.schema};
    FOR_EACH (segment, current->entries, current->entry_count)
        TRY(merge_source_add(&scope, &items, segment));
    TRY(merge_source_validate(transaction, &items));
    transaction->state.highest_id = current->state.highest_id;
    if (current->state.root) {
        const char *root;
        TRY(join_paths(transaction->arena, source->path, current->state.root, &root));
        TRY(make_relative_path(transaction->arena, index->path, root, &transaction->state.root));
    }
    merged_segment *merged;
    size_t count;
    TRY(merge_all_segments(transaction, &items, true, &merged, &count));
    catalog_begin(transaction->catalog, true);
    record_merged_segments(transaction, merged, count);
    write_name_records(transaction->catalog, &names);
    return transaction_commit(transaction, VIDX_OK);
}
