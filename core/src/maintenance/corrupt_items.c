#include "maintenance/corrupt_items.h"

#include "catalog/tables.h"
#include "snapshot/refresh.h"

#include <vidx/topk.h>

typedef struct corruption_scan {
    const vidx_index *index;
    call_context *call;
    const snapshot *snapshot;
    bool repairs;
    bool *is_corrupt; /* for each segment */
} corruption_scan;

static vidx_status check_file(void *argument, size_t segment_index, uint32_t) {
    const corruption_scan *self = argument;
    vidx_status status =
        asset_check(self->index->path, &self->snapshot->entries[segment_index].item_file.file);
    self->is_corrupt[segment_index] = status == VIDX_CORRUPT;
    self->call->done++;
    return status == VIDX_CORRUPT ? VIDX_OK : status;
}

/* Leaves *ids null if the ids are consecutive. */
static vidx_status read_ids(catalog *reader, const segment_entry *segment, memory_arena *arena,
                            const int64_t **ids) {
    const item_file_record *record = &segment->item_file;
    size_t length = record->count * sizeof **ids;
    id_lists_row row;
    const void *stored =
        catalog_fetch(select_id_list(reader, segment->id), &row) ? row.ids.bytes : nullptr;
    if (stored ? row.ids.length != length : record->max_id - record->min_id != record->count - 1)
        return fail_corrupt_catalog("segment %" PRId64 ": the id list is %zu bytes, expected %zu",
                                    segment->id, stored ? row.ids.length : 0, length);
    if (stored)
        *ids = TRY_ALLOC(arena_copy(arena, stored, length));
    return VIDX_OK;
}

/* Returns VIDX_CORRUPT if none of the file's rows can be verified. */
static vidx_status open_or_repair_file(const corruption_scan *self, const item_file_record *record,
                                       const int64_t *ids, memory_arena *arena, item_table *table) {
    const vidx_schema *schema = &self->snapshot->state.schema;
    const char *path = self->index->path;
    vidx_status status = item_file_open(arena, path, schema, record, table);
    if (status != VIDX_CORRUPT)
        return status;
    TRY(item_file_repair(arena, path, schema, record, ids, table));
    unsynced_directories unsynced = {};
    if (self->repairs)
        TRY(asset_store_copy(self->call, path, &record->file, table->bytes, false, nullptr,
                             &unsynced));
    assets_sync_directories(path, &unsynced); /* a repair that is lost can be repeated */
    return VIDX_OK;
}

static vidx_status list_corrupt_rows(const corruption_scan *self, uint32_t segment_index,
                                     memory_arena *arena, corrupt_items *result) {
    SCOPED_ARENA(scope);
    catalog *reader = self->index->reader;
    const segment_entry *segment = &self->snapshot->entries[segment_index];
    vidx_items items = {.first_id = segment->item_file.min_id};
    item_table table;
    TRY(READ_TRANSACTION(reader, read_ids(reader, segment, &scope, &items.ids)));
    vidx_status open_status =
        open_or_repair_file(self, &segment->item_file, items.ids, &scope, &table);
    TRY(open_status == VIDX_CORRUPT ? VIDX_OK : open_status);
    for (item_location location = {segment_index, 0}; location.row < segment->item_file.count;
         location.row++) {
        byte_span data;
        if (vidx_has_row(segment->live, location.row) &&
            (open_status != VIDX_OK || get_item_data(&self->snapshot->state.schema, &table.items,
                                                     location.row, 1, &data) != VIDX_OK))
            APPEND(arena, result->items, result->count,
                   ((removed_row){vidx_item_id(&items, location.row), location}));
    }
    result->has_corruption = true;
    return VIDX_OK;
}

vidx_status find_corrupt_items(vidx_index *index, call_context *call, const snapshot *current,
                               bool repairs, memory_arena *arena, corrupt_items *result) {
    corruption_scan self = {index, call, current, repairs, nullptr};
    *result = (corrupt_items){};
    TRY(catalog_check(index->reader)); /* a corrupt record would make a valid file appear corrupt */
    NEW(arena, self.is_corrupt, current->segment_count);
    call_begin_phase(call, "looking for corrupt items", current->segment_count);
    TRY(run_parallel(call, current->segment_count, check_file, &self));
    for (uint32_t i = 0; i < current->segment_count; i++)
        if (self.is_corrupt[i])
            TRY(list_corrupt_rows(&self, i, arena, result));
    if (result->count)
        qsort(result->items, result->count, sizeof *result->items, vidx_compare_ids);
    return VIDX_OK;
}

vidx_status list_corrupt_items(vidx_index *index, call_context *call, int64_t **ids,
                               size_t *count) {
    for (;;) {
        SCOPED_ARENA(scope);
        snapshot *current, *latest;
        corrupt_items result;
        TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
        vidx_status status = find_corrupt_items(index, call, current, false, &scope, &result);
        TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &latest));
        if ((status == VIDX_CORRUPT || result.has_corruption) &&
            latest->state.generation != current->state.generation)
            continue;
        TRY(status);
        *ids = TRY_ALLOC(heap_allocate_zeroed(result.count, sizeof **ids));
        for (*count = 0; *count < result.count; ++*count)
            (*ids)[*count] = result.items[*count].id;
        return VIDX_OK;
    }
}
