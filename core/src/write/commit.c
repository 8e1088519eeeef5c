#include "write/commit.h"

#include "base/bitmap.h"
#include "catalog/labels.h"
#include "catalog/pairs.h"

/* Each reader replays all of them on opening, and keeps removed write buffer rows in memory. */
constexpr size_t MAX_JOURNALED_REMOVALS = 1024;

int64_t record_segment(write_transaction *self, const built_segment *built) {
    const item_file_record *item_file = &built->item_file;
    int64_t segment_id = allocate_row_id(self->catalog, TABLE_segments);
    size_t checkpoints_size = count_hash_checkpoints(&built->segment_file) * sizeof(digest);
    catalog_insert(
        self->catalog,
        &(segments_row){segment_id, item_file->count, item_file->min_id, item_file->max_id,
                        item_file->file.hash, (int64_t)item_file->file.length,
                        built->segment_file.hash, (int64_t)built->segment_file.length,
                        self->instance.config.backend->plugin.manifest->name,
                        self->state.model.hash, built->misfit,
                        .waypoints = {(const uint8_t *)built->checkpoints, checkpoints_size}});
    if (item_file->max_id > self->state.highest_id)
        self->state.highest_id = item_file->max_id;
    /* A second copy of the ids identifies the lost items if the item file is corrupt. */
    if (built->ids)
        catalog_insert(self->catalog, &(id_lists_row){segment_id,
                                                      {(const uint8_t *)built->ids,
                                                       item_file->count * sizeof *built->ids}});
    return segment_id;
}

void record_row_range(write_transaction *self, int64_t segment_id, const row_range *range) {
    catalog_insert(self->catalog, &(spans_row){segment_id, range->first_row, range->row_count,
                                               range->group, range->task_id});
}

void record_live_bitmap(write_transaction *self, int64_t segment_id, const uint64_t *live,
                        uint32_t row_count) {
    update_live_bitmap(
        self->catalog, segment_id,
        (byte_span){(const uint8_t *)live, count_bitmap_words(row_count) * sizeof *live});
}

void record_buffered_item(write_transaction *self, int64_t id, const char *group, int64_t task_id,
                          const void *vector) {
    catalog_insert(self->catalog, &(tail_row){++self->state.sequence,
                                              id,
                                              task_id,
                                              group,
                                              {vector, vidx_unit_bytes(&self->state.schema)}});
}

vidx_status tombstone_row(write_transaction *self, int64_t id, item_location location) {
    delete_item_pairs(self->catalog, id);
    if (!self->base->entries[location.entry].id)
        delete_buffered_item(self->catalog, self->base->buffer.sequences[location.row]);
    APPEND(self->arena, self->removals, self->removal_count, ((removed_row){id, location}));
    return VIDX_OK;
}

vidx_status delete_item(write_transaction *self, int64_t id, item_location location) {
    delete_item_name(self->catalog, id);
    return tombstone_row(self, id, location);
}

/* Moves the removals of this transaction and of the journal into the segments' live bitmaps. */
static vidx_status apply_removals_to_bitmaps(write_transaction *self) {
    const snapshot *base = self->base;
    SCOPED_ARENA(scope);
    bool is_first = !self->live;
    bool *is_changed = TRY_NEW(&scope, bool, base->segment_count + 1);
    if (is_first)
        NEW(self->arena, self->live, base->segment_count);
    FOR_EACH (removal, self->removals, self->removal_count)
        is_changed[removal->location.entry] = true;
    for (size_t i = 0; i < base->segment_count; i++) {
        const segment_entry *segment = &base->entries[i];
        is_changed[i] |= is_first && segment->live_owner;
        if (is_changed[i] && !self->live[i])
            self->live[i] =
                TRY_ALLOC(bitmap_copy(self->arena, segment->live, segment->item_file.count));
    }
    FOR_EACH (removal, self->removals, self->removal_count) {
        item_location location = removal->location;
        if (location.entry < base->segment_count)
            bitmap_clear(self->live[location.entry], location.row);
    }
    for (size_t i = 0; i < base->segment_count; i++)
        if (is_changed[i])
            record_live_bitmap(self, base->entries[i].id, self->live[i],
                               base->entries[i].item_file.count);
    if (self->journal_removal_count)
        delete_all_rows(self->catalog, TABLE_removals);
    self->removals = nullptr;
    self->removal_count = self->journaled_count = self->journal_removal_count = 0;
    return VIDX_OK;
}

static vidx_status end_transaction(write_transaction *self, vidx_status status) {
    self->has_failed_sync |= !assets_sync_directories(self->index->path, &self->unsynced);
    if (status == VIDX_OK)
        status = snapshot_check_mappings(self->base);
    if (status == VIDX_OK && self->index->has_history &&
        catalog_get_version(self->catalog).sequence != self->committed_sequence)
        status = fail_corrupt_catalog("another program modified it during a write");
    catalog_set_result(self->catalog,
                       (catalog_version){self->state.generation, self->state.sequence},
                       self->state.highest_id);
    vidx_status outcome = catalog_end(self->catalog, status);
    self->has_failed_commit |= status == VIDX_OK && outcome != VIDX_OK;
    TRY(outcome);
    self->committed_sequence = self->state.sequence;
    self->has_failed_sync |= !catalog_is_durable(self->catalog);
    return VIDX_OK;
}

vidx_status transaction_commit_to_journal(write_transaction *self, vidx_status status) {
    size_t journal_removal_count =
        self->journal_removal_count + self->removal_count - self->journaled_count;
    if (self->has_new_settings || journal_removal_count > MAX_JOURNALED_REMOVALS)
        return transaction_commit(self, status);
    for (; self->journaled_count < self->removal_count; self->journaled_count++) {
        const removed_row *removal = &self->removals[self->journaled_count];
        int64_t segment_id = self->base->entries[removal->location.entry].id;
        /* Readers index the write buffer's rows differently, so a sequence number is stored. */
        catalog_insert(self->catalog,
                       &(removals_row){++self->state.sequence, removal->id, segment_id,
                                       segment_id
                                           ? removal->location.row
                                           : self->base->buffer.sequences[removal->location.row]});
    }
    self->journal_removal_count = journal_removal_count;
    return end_transaction(self, status);
}

vidx_status transaction_commit(write_transaction *self, vidx_status status) {
    if (status == VIDX_OK)
        status = apply_removals_to_bitmaps(self);
    self->state.generation = ++self->state.sequence;
    if (self->has_new_settings)
        replace_settings(self->catalog, &self->instance.config.persisted);
    self->has_new_settings = false;
    const index_state *state = &self->state;
    const vidx_schema *schema = &state->schema;
    delete_all_rows(self->catalog, TABLE_state);
    catalog_insert(self->catalog,
                   &(state_row){state->generation, state->highest_id, schema->item_type,
                                schema->dimension, schema->has_keypoints,
                                *(const digest *)schema->extractor_fingerprint,
                                *(const digest *)schema->fingerprint, state->development_hash,
                                state->root, state->model.hash, (int64_t)state->model.length,
                                (int64_t)state->trained_items, state->fresh_items});
    if (status == VIDX_OK && !digest_equal(&self->base->state.model.hash, &state->model.hash))
        status = schedule_deletion(self, &self->base->state.model);
    return end_transaction(self, status);
}

vidx_status commit_state(write_transaction *self) {
    catalog_begin(self->catalog, true);
    return transaction_commit(self, VIDX_OK);
}
