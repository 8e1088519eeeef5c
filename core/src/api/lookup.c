/* Looking up names and ids. */
#include "snapshot/missing.h"
#include "snapshot/refresh.h"
#include "snapshot/selection.h"

vidx_status vidx_names(vidx_index *index, const int64_t *ids, size_t count, char ***names) {
    TRY(check_ids(ids, count));
    *names = nullptr;
    vidx_status status = READ_TRANSACTION(
        index->reader, read_names(index->reader, (id_list){(int64_t *)ids, count}, names));
    if (status != VIDX_OK) {
        free(*names);
        *names = nullptr;
    }
    return status;
}

vidx_status vidx_ids(vidx_index *index, const char *const *names, size_t count, int64_t *ids) {
    SCOPED_ARENA(scope);
    id_list list;
    TRY(resolve_selection(index, nullptr, &(vidx_selection){.names = names, .count = count}, &scope,
                          &list));
    for (size_t i = 0; i < count; i++)
        if ((ids[i] = list.ids[i]) == NO_ID)
            return fail_unknown_name(names[i]);
    return VIDX_OK;
}

vidx_status vidx_list_group_ids(vidx_index *index, const char *group, int64_t **ids,
                                size_t *count) {
    SCOPED_ARENA(scope);
    snapshot *current;
    id_list list;
    TRY(acquire_snapshot(index, START_CALL(index), LOAD_ITEMS, &scope, &current));
    TRY(resolve_selection(index, current, group ? &(vidx_selection){.group = group} : nullptr,
                          &scope, &list));
    TRY(snapshot_check_mappings(current));
    *ids = TRY_ALLOC(heap_copy(list.ids, list.count * sizeof **ids));
    *count = list.count;
    return VIDX_OK;
}

vidx_status vidx_list_ids(vidx_index *index, int64_t **ids, size_t *count) {
    return vidx_list_group_ids(index, nullptr, ids, count);
}

vidx_status vidx_list_named(vidx_index *index, int64_t first_id, int64_t *ids, size_t *count) {
    size_t capacity = *count;
    labels_row row;
    catalog_begin(index->reader, false);
    row_cursor cursor = select_name_records(index->reader, first_id);
    for (*count = 0; *count < capacity && catalog_fetch(cursor, &row);)
        ids[(*count)++] = row.id;
    return catalog_end(index->reader, VIDX_OK);
}

vidx_status vidx_list_missing(vidx_index *index, int64_t **ids, size_t *count) {
    SCOPED_ARENA(scope);
    snapshot *current;
    name_record_list missing;
    call_context *call = START_CALL(index);
    TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
    TRY(list_missing_items(index, call, current, &scope, &missing));
    *ids = TRY_ALLOC(heap_allocate_zeroed(missing.count, sizeof **ids));
    for (*count = 0; *count < missing.count; ++*count)
        (*ids)[*count] = missing.records[*count].id;
    return VIDX_OK;
}
