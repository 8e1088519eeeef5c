#include "snapshot/read.h"

#include "base/bitmap.h"
#include "base/string_list.h"
#include "catalog/tables.h"
#include "plugin/backend.h"
#include "snapshot/journal.h"

static vidx_status read_state(catalog *reader, snapshot *self) {
    memory_arena *arena = &self->shared->header.arena;
    state_row row;
    if (!catalog_fetch(select_state(reader), &row))
        return fail_corrupt_catalog("the table state has no row");
    if (row.item_type < 0 || row.item_type > VIDX_FEATURE_SETS || row.dimension < 0 ||
        row.dimension > VIDX_MAX_DIMENSION || !row.item_type != !row.dimension ||
        row.highest_id < -1)
        return fail_corrupt_catalog("item_type %" PRId64 ", dimension %" PRId64
                                    " or highest_id %" PRId64 " is out of range",
                                    row.item_type, row.dimension, row.highest_id);
    self->state = (index_state){.generation = row.generation,
                                .sequence = row.generation,
                                .highest_id = row.highest_id,
                                .schema = {sizeof(vidx_schema), (vidx_item_type)row.item_type,
                                           .dimension = (uint32_t)row.dimension,
                                           .has_keypoints = row.keypoints},
                                .development_hash = row.development_hash,
                                .model = {row.model, (uint64_t)row.model_bytes},
                                .trained_items = (uint64_t)row.trained_items,
                                .fresh_items = row.fresh_items};
    memcpy(self->state.schema.extractor_fingerprint, &row.extractor_fingerprint, sizeof(digest));
    memcpy(self->state.schema.fingerprint, &row.fingerprint, sizeof(digest));
    TRY(copy_optional_string(arena, row.root, &self->state.root));
    row_cursor cursor = select_settings(reader);
    for (settings_row entry; catalog_fetch(cursor, &entry);) {
        if (!entry.key || !entry.value || !strchr(entry.key, '.'))
            return fail_corrupt_catalog("setting %zu has no section, key or value",
                                        self->stored.count);
        TRY(settings_put(arena, &self->stored, entry.key, entry.value, nullptr));
    }
    return VIDX_OK;
}

static vidx_status read_row_ranges(catalog *reader, memory_arena *arena, segment_entry *segment) {
    row_cursor cursor = select_spans(reader, segment->id);
    int64_t covered_count = 0;
    for (spans_row row; catalog_fetch(cursor, &row); covered_count += row.rows) {
        if (row.first_row != covered_count || row.rows < 1 || row.rows > UINT32_MAX)
            return fail_corrupt_catalog("segment %" PRId64 ": a span has %" PRId64
                                        " rows from row %" PRId64
                                        ", expected at least 1 from row %" PRId64,
                                        segment->id, row.rows, row.first_row, covered_count);
        row_range range = {(uint32_t)covered_count, (uint32_t)row.rows, .task_id = row.task};
        TRY(copy_optional_string(arena, row.group_name, &range.group));
        APPEND(arena, segment->ranges, segment->range_count, range);
    }
    if (covered_count != segment->item_file.count)
        return fail_corrupt_catalog("segment %" PRId64 ": the spans cover %" PRId64
                                    " rows, expected %u",
                                    segment->id, covered_count, segment->item_file.count);
    return VIDX_OK;
}

static vidx_status read_blobs(memory_arena *arena, const segments_row *row,
                              segment_entry *segment) {
    uint32_t row_count = segment->item_file.count;
    size_t live_size = count_bitmap_words(row_count) * sizeof(uint64_t);
    size_t checkpoints_size = count_hash_checkpoints(&segment->segment_file) * sizeof(digest);
    if (row->live.bytes && row->live.length != live_size)
        return fail_corrupt_catalog("segment %" PRId64
                                    ": the live bitmap is %zu bytes, expected %zu",
                                    row->id, row->live.length, live_size);
    if (row->waypoints.length != checkpoints_size)
        return fail_corrupt_catalog("segment %" PRId64
                                    ": the hash checkpoints are %zu bytes, expected %zu",
                                    row->id, row->waypoints.length, checkpoints_size);
    if (checkpoints_size)
        segment->checkpoints = TRY_ALLOC(arena_copy(arena, row->waypoints.bytes, checkpoints_size));
    if (row->live.bytes)
        segment->live = TRY_ALLOC(arena_copy(arena, row->live.bytes, live_size));
    if (segment->live && row_count % 64 && segment->live[row_count / 64] >> row_count % 64)
        return fail_corrupt_catalog(
            "segment %" PRId64 ": the live bitmap has bits past its %u rows", row->id, row_count);
    segment->live_count = count_set_bits(segment->live, row_count);
    return VIDX_OK;
}

/* Shares the opened files of the same segment in `previous`, if there is one. Both lists are in id
 * order, so *cursor only advances. */
static vidx_status attach_opened_segment(catalog *reader, memory_arena *arena,
                                         const snapshot *previous, size_t *cursor,
                                         segment_entry *segment) {
    while (previous && *cursor < previous->segment_count &&
           previous->entries[*cursor].id < segment->id)
        ++*cursor;
    const segment_entry *previous_entry =
        previous && *cursor < previous->segment_count ? &previous->entries[*cursor] : nullptr;
    bool is_known =
        previous_entry && previous_entry->id == segment->id &&
        previous_entry->item_file.count == segment->item_file.count &&
        digest_equal(&previous_entry->item_file.file.hash, &segment->item_file.file.hash);
    segment->opened = TRY_ALLOC(is_known ? retain_reference(previous_entry->opened)
                                         : ref_counted_new(sizeof *segment->opened));
    TRY(arena_defer(arena, release_reference, segment->opened));
    if (!is_known)
        return read_row_ranges(reader, &segment->opened->header.arena, segment);
    segment->ranges = previous_entry->ranges;
    segment->range_count = previous_entry->range_count;
    return VIDX_OK;
}

static vidx_status read_segments(catalog *reader, const snapshot *previous, snapshot *self) {
    memory_arena *arena = &self->shared->header.arena;
    const char *backend = settings_get_value(&self->stored, "index.backend");
    row_cursor segments = select_segments(reader);
    size_t cursor = 0;
    for (segments_row row; catalog_fetch(segments, &row);) {
        if (row.id < 1 || row.items < 1 || row.items > INT32_MAX || row.min_id < 0 ||
            row.min_id > row.max_id || row.max_id > self->state.highest_id)
            return fail_corrupt_catalog("segment %" PRId64 ": %" PRId64 " items with ids %" PRId64
                                        " to %" PRId64 " are out of range",
                                        row.id, row.items, row.min_id, row.max_id);
        if (!is_same_string(row.backend, backend) ||
            !digest_equal(&row.model, &self->state.model.hash) || !self->state.schema.item_type)
            return fail_corrupt_catalog(
                "segment %" PRId64 " was written by another backend or model", row.id);
        segment_entry segment = {row.id,
                                 {{row.feature_file, (uint64_t)row.feature_bytes},
                                  (uint32_t)row.items,
                                  row.min_id,
                                  row.max_id},
                                 {row.segment_file, (uint64_t)row.segment_bytes},
                                 .misfit = row.misfit};
        TRY(read_blobs(arena, &row, &segment));
        TRY(attach_opened_segment(reader, arena, previous, &cursor, &segment));
        APPEND(&self->header.arena, self->entries, self->entry_count, segment);
    }
    self->segment_count = self->entry_count;
    APPEND(&self->header.arena, self->entries, self->entry_count, (segment_entry){});
    return VIDX_OK;
}

static vidx_status start_generation(catalog *reader, const snapshot *previous, snapshot *self) {
    self->shared = TRY_ALLOC(ref_counted_new_in(&self->header.arena, sizeof *self->shared));
    if (!previous)
        TRY(catalog_check_snapshot_tables(reader));
    TRY(read_state(reader, self));
    TRY(read_segments(reader, previous, self));
    if (!previous || !previous->shared->model ||
        !digest_equal(&previous->state.model.hash, &self->state.model.hash) ||
        !have_same_fingerprint(&previous->state.schema, &self->state.schema))
        return VIDX_OK;
    self->shared->model = retain_reference(previous->shared->model);
    return arena_defer(&self->shared->header.arena, release_reference, self->shared->model);
}

static vidx_status continue_generation(const snapshot *previous, snapshot *self) {
    memory_arena *arena = &self->header.arena;
    size_t entry_count = previous->segment_count + 1;
    memcpy(&self->shared, &previous->shared, sizeof *self - offsetof(snapshot, shared));
    TRY(retain_until_freed(arena, self->shared));
    if (self->codes)
        TRY(retain_until_freed(arena, self->codes));
    self->entries =
        TRY_ALLOC(arena_copy(arena, previous->entries, entry_count * sizeof *self->entries));
    FOR_EACH (segment, self->entries, entry_count)
        if (segment->live_owner)
            TRY(retain_until_freed(arena, segment->live_owner));
    return VIDX_OK;
}

static vidx_status make_views(snapshot *self) {
    const vidx_segment **views =
        TRY_NEW(&self->header.arena, const vidx_segment *, self->segment_count + 1);
    self->entry_count = self->segment_count + (self->entries[self->segment_count].live_count != 0);
    self->live_count = 0;
    for (size_t i = 0; i < self->entry_count; i++) {
        segment_entry *segment = &self->entries[i];
        segment->view = (vidx_segment){sizeof(vidx_segment),   &segment->opened->table.items,
                                       &segment->opened->file, segment->live,
                                       segment->live,          segment->live_count};
        views[i] = &segment->view;
        self->live_count += segment->live_count;
    }
    self->view = (vidx_snapshot){sizeof(vidx_snapshot), (uint32_t)self->segment_count, views,
                                 views[self->segment_count]};
    return VIDX_OK;
}

bool snapshot_is_latest(catalog *reader, const snapshot *self) {
    return catalog_get_version(reader).sequence == self->state.sequence;
}

vidx_status snapshot_read(catalog *reader, const snapshot *previous, snapshot **latest) {
    static _Atomic uint64_t last_serial;
    catalog_version version = catalog_get_version(reader);
    bool is_same_generation = previous && previous->state.generation == version.generation &&
                              previous->state.sequence <= version.sequence;
    if (is_same_generation && previous->state.sequence == version.sequence)
        return VIDX_OK;
    snapshot *self = TRY_ALLOC(ref_counted_new(sizeof *self));
    *latest = self;
    self->serial = ++last_serial;
    TRY(is_same_generation ? continue_generation(previous, self)
                           : start_generation(reader, previous, self));
    self->state.fresh_items += version.sequence - self->state.sequence;
    self->state.sequence = version.sequence;
    TRY(journal_replay(reader, self, is_same_generation ? previous->state.sequence : -1));
    return make_views(self);
}

vidx_status snapshot_read_once(catalog *reader, memory_arena *arena, snapshot **result) {
    snapshot *latest = nullptr;
    vidx_status status = READ_TRANSACTION(reader, snapshot_read(reader, nullptr, &latest));
    TRY(arena_defer(arena, release_reference, latest));
    *result = status == VIDX_OK ? latest : nullptr;
    return status;
}
