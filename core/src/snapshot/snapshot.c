#include "snapshot/snapshot.h"

static vidx_status check_mappings(void *argument, size_t, uint32_t) {
    const snapshot *self = argument;
    const opened_model *model = self->shared->model;
    FOR_EACH (segment, self->entries, self->segment_count) {
        const opened_segment *opened = segment->opened;
        if (opened->has_items)
            TRY(asset_check_mapping(&segment->item_file.file, opened->table.mapping));
        if (opened->has_file)
            TRY(asset_check_mapping(&segment->segment_file, opened->mapping));
    }
    return model ? asset_check_mapping(&self->state.model, model->mapping) : VIDX_OK;
}

/* Runs guarded, because an unguarded fault would show zeros to other threads' backends. The second
 * pass sets a message that names the file. */
vidx_status snapshot_check_mappings(const snapshot *self) {
    vidx_status status = run_guarded(check_mappings, (void *)self, 0, 0);
    if (status != VIDX_OK)
        run_guarded(check_mappings, (void *)self, 0, 0);
    return status;
}

vidx_status snapshot_list_assets(const snapshot *self, memory_arena *arena, asset **files,
                                 size_t *count) {
    NEW(arena, *files, 2 * self->segment_count + 1);
    *count = 0;
    FOR_EACH (segment, self->entries, self->segment_count) {
        (*files)[(*count)++] = segment->item_file.file;
        (*files)[(*count)++] = segment->segment_file;
    }
    if (digest_is_set(&self->state.model.hash))
        (*files)[(*count)++] = self->state.model;
    return VIDX_OK;
}

vidx_status snapshot_list_hashes(const snapshot *self, memory_arena *arena, digest_list *hashes) {
    asset *files;
    TRY(snapshot_list_assets(self, arena, &files, &hashes->count));
    NEW(arena, hashes->digests, hashes->count);
    for (size_t i = 0; i < hashes->count; i++)
        hashes->digests[i] = files[i].hash;
    sort_digests(*hashes);
    return VIDX_OK;
}

bool snapshot_find(const snapshot *self, int64_t id, item_location *location) {
    for (size_t i = 0; i < self->entry_count; i++) {
        const segment_entry *segment = &self->entries[i];
        location->entry = (uint32_t)i;
        if (id >= segment->item_file.min_id && id <= segment->item_file.max_id &&
            item_table_find(&segment->opened->table, id, &location->row) &&
            vidx_has_row(segment->live, location->row))
            return true;
    }
    return false;
}

vidx_status snapshot_get_item(const snapshot *self, item_location location, byte_span *item) {
    return get_item_data(&self->state.schema, self->entries[location.entry].view.items,
                         location.row, 1, item);
}

const row_range *snapshot_get_range(const snapshot *self, item_location location) {
    return find_row_range(&self->entries[location.entry], location.row);
}

const row_range *find_row_range(const segment_entry *self, uint32_t row) {
    size_t low = 0;
    for (size_t high = self->range_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (self->ranges[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return &self->ranges[low];
}

uint32_t count_live_rows(const segment_entry *self, uint32_t first_row, uint32_t row_count) {
    if (!self->live)
        return row_count;
    uint32_t live_count = 0;
    for (uint32_t row = first_row; row < first_row + row_count; row++)
        live_count += vidx_has_row(self->live, row);
    return live_count;
}
