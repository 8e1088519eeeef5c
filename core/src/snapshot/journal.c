#include "snapshot/journal.h"

#include "base/bitmap.h"
#include "base/ids.h"
#include "base/string_list.h"
#include "catalog/tables.h"

#include <vidx/topk.h>

constexpr uint32_t INITIAL_CAPACITY = 16;

/* Copy on write, since earlier snapshots share the bitmap. Rows past the old count are live. */
static vidx_status copy_live_bitmap(snapshot *self, segment_entry *entry, uint32_t row_count) {
    ref_counted *owner = TRY_ALLOC(ref_counted_new_in(&self->header.arena, sizeof *owner));
    uint64_t *bits = TRY_ALLOC(bitmap_copy(
        &owner->arena, entry->item_file.count == row_count ? entry->live : nullptr, row_count));
    for (uint32_t row = 0, old_count = entry->item_file.count;
         entry->live && old_count != row_count && row < old_count; row += 64)
        bits[row / 64] &=
            entry->live[row / 64] | ~(UINT64_MAX >> (64 - vidx_min(64, old_count - row)));
    entry->live = bits;
    entry->live_owner = owner;
    entry->live_serial = self->serial;
    return VIDX_OK;
}

static vidx_status remove_row(snapshot *self, segment_entry *entry, uint32_t row) {
    if (!vidx_has_row(entry->live, row))
        return VIDX_OK;
    if (entry->live_serial != self->serial)
        TRY(copy_live_bitmap(self, entry, entry->item_file.count));
    bitmap_clear(entry->live, row);
    entry->live_count--;
    return VIDX_OK;
}

static int compare_segment_id(const void *id, const void *entry) {
    return vidx_compare_ids(id, &((const segment_entry *)entry)->id);
}

static vidx_status apply_removal(snapshot *self, int64_t segment_id, int64_t row) {
    if (!segment_id) {
        segment_entry *buffer = &self->entries[self->segment_count];
        const int64_t *sequences = self->buffer.sequences;
        /* A row that was added and removed since the previous snapshot was never replayed. */
        const int64_t *match = sequences ? bsearch(&row, sequences, buffer->item_file.count,
                                                   sizeof *sequences, vidx_compare_ids)
                                         : nullptr;
        return match ? remove_row(self, buffer, (uint32_t)(match - sequences)) : VIDX_OK;
    }
    segment_entry *entry =
        bsearch(&segment_id, self->entries, self->segment_count, sizeof *entry, compare_segment_id);
    if (!entry || row < 0 || row >= entry->item_file.count)
        return fail_corrupt_catalog("a removal refers to row %" PRId64 " of segment %" PRId64
                                    ", which does not exist",
                                    row, segment_id);
    return remove_row(self, entry, (uint32_t)row);
}

static void update_highest_id(snapshot *self, int64_t id) {
    if (id > self->state.highest_id)
        self->state.highest_id = id;
}

static vidx_status replay_removals(catalog *reader, snapshot *self, int64_t since) {
    row_cursor cursor = select_removals(reader, since);
    for (removals_row row; catalog_fetch(cursor, &row);) {
        TRY(apply_removal(self, row.segment, row.row));
        update_highest_id(self, row.id);
        self->state.fresh_items--; /* snapshot_read counted this sequence number as an add */
        self->journaled_removal_count++;
    }
    return VIDX_OK;
}

/* Allocates new arrays, since earlier snapshots still read the old ones. */
static vidx_status grow_buffer(snapshot *self, uint32_t count) {
    memory_arena *arena = &self->shared->header.arena;
    size_t vector_size = vidx_unit_bytes(&self->state.schema);
    buffer_rows old = self->buffer, *buffer = &self->buffer;
    if (count > INT32_MAX)
        return fail(VIDX_LIMIT, "the write buffer has %u rows, expected at most 2^31-1", count);
    *buffer = (buffer_rows){.capacity = (uint32_t)vidx_max(INITIAL_CAPACITY, 2 * count)};
    buffer->ids = TRY_ALLOC(arena_allocate(arena, buffer->capacity, sizeof(int64_t)));
    buffer->sequences = TRY_ALLOC(arena_allocate(arena, buffer->capacity, sizeof(int64_t)));
    buffer->vectors = TRY_ALLOC(arena_allocate(arena, buffer->capacity, vector_size));
    if (count) {
        memcpy(buffer->ids, old.ids, count * sizeof(int64_t));
        memcpy(buffer->sequences, old.sequences, count * sizeof(int64_t));
        memcpy(buffer->vectors, old.vectors, count * vector_size);
    }
    return VIDX_OK;
}

static vidx_status append_row(snapshot *self, segment_entry *buffer, const tail_row *row,
                              uint32_t index) {
    size_t vector_size = vidx_unit_bytes(&self->state.schema);
    int64_t id = row->id;
    if (self->state.schema.item_type != VIDX_VECTORS || id < 0 || row->vector.length != vector_size)
        return fail_corrupt_catalog("write buffer row %" PRId64 " has id %" PRId64
                                    " and %zu bytes, expected a vector of %zu bytes",
                                    row->position, id, row->vector.length, vector_size);
    if (index == self->buffer.capacity)
        TRY(grow_buffer(self, index));
    self->buffer.sequences[index] = row->position;
    self->buffer.ids[index] = id;
    memcpy(self->buffer.vectors + index * vector_size, row->vector.bytes, vector_size);
    buffer->item_file.min_id = (int64_t)vidx_min(index ? buffer->item_file.min_id : INT64_MAX, id);
    buffer->item_file.max_id = (int64_t)vidx_max(buffer->item_file.max_id, id);
    update_highest_id(self, id);

    row_range *last = buffer->range_count ? &buffer->ranges[buffer->range_count - 1] : nullptr;
    if (last && last->task_id == row->task && is_same_string(last->group, row->group_name)) {
        last->row_count++;
        return VIDX_OK;
    }
    row_range next = {index, 1, nullptr, row->task};
    TRY(copy_optional_string(&self->shared->header.arena, row->group_name, &next.group));
    APPEND(&self->header.arena, buffer->ranges, buffer->range_count, next);
    return VIDX_OK;
}

/* Merges the rows from `old_count` on into table->by_id, which stays null while the ids ascend. */
static vidx_status update_id_order(snapshot *self, uint32_t old_count, item_table *table) {
    const int64_t *ids = self->buffer.ids;
    const uint32_t *old = table->by_id;
    uint32_t count = table->items.count;
    bool is_ascending = !old;
    for (uint32_t row = (uint32_t)vidx_max(old_count, 1); row < count; row++)
        is_ascending &= ids[row - 1] <= ids[row];
    if (is_ascending)
        return VIDX_OK;
    SCOPED_ARENA(scope);
    uint32_t *added = TRY_ALLOC(sort_rows_by_id(&scope, ids, old_count, count - old_count));
    uint32_t *merged = TRY_ALLOC(arena_allocate(&self->header.arena, count, sizeof *merged));
    for (uint32_t index = 0, from_old = 0; index < count; index++) {
        uint32_t next = old && from_old < old_count ? old[from_old] : from_old,
                 from_added = index - from_old;
        bool is_old = from_old < old_count &&
                      (from_added == count - old_count || ids[next] <= ids[added[from_added]]);
        merged[index] = is_old ? next : added[from_added];
        from_old += is_old;
    }
    table->by_id = merged;
    return VIDX_OK;
}

/* Copies the members that are allocated in the previous snapshot's arena. */
static vidx_status copy_buffer_entry(memory_arena *arena, segment_entry *buffer) {
    segment_entry old = *buffer;
    NEW(arena, buffer->opened, 1);
    if (old.opened) {
        buffer->opened->table.by_id = old.opened->table.by_id;
        buffer->opened->file = old.opened->file;
    }
    buffer->opened->has_items = true;
    buffer->ranges = nullptr;
    buffer->range_count = 0;
    FOR_EACH (range, old.ranges, old.range_count)
        APPEND(arena, buffer->ranges, buffer->range_count, *range);
    return VIDX_OK;
}

static vidx_status replay_buffered_items(catalog *reader, snapshot *self, int64_t since) {
    segment_entry *buffer = &self->entries[self->segment_count];
    uint32_t old_count = buffer->item_file.count, count = old_count;
    TRY(copy_buffer_entry(&self->header.arena, buffer));
    row_cursor cursor = select_buffered_items(reader, since);
    for (tail_row row; catalog_fetch(cursor, &row);)
        TRY(append_row(self, buffer, &row, count++));
    if (count > old_count) {
        self->has_buffer_codes = false;
        if (buffer->live)
            TRY(copy_live_bitmap(self, buffer, count));
    }
    buffer->item_file.count = count;
    buffer->live_count += count - old_count;
    buffer->opened->table.items = (vidx_items){sizeof(vidx_items), count, .ids = self->buffer.ids,
                                               .payload = self->buffer.vectors};
    return update_id_order(self, old_count, &buffer->opened->table);
}

vidx_status journal_replay(catalog *reader, snapshot *self, int64_t since) {
    TRY(replay_removals(reader, self, since));
    return replay_buffered_items(reader, self, since);
}
