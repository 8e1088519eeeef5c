#include "ingest/stored_rows.h"

#include "catalog/labels.h"

#include <vidx/topk.h>

constexpr uint32_t ROWS_PER_POLL = 1024;

typedef struct stored_row {
    uint64_t hash[2]; /* the first half of the vector's SHA-256 */
    int64_t id;
    /* In the first of the rows with this hash: how many of them are matched. */
    uint64_t match_count;
} stored_row;

typedef struct row_matcher {
    const write_transaction *transaction;
    const file_task *file;
    stored_row *rows; /* sorted by hash and id */
    size_t row_count;
} row_matcher;

uint64_t count_task_items(const snapshot *current, int64_t task_id) {
    uint64_t item_count = 0;
    FOR_EACH (segment, current->entries, current->entry_count)
        FOR_EACH (range, segment->ranges, segment->range_count)
            if (range->task_id == task_id)
                item_count += count_live_rows(segment, range->first_row, range->row_count);
    return item_count;
}

static stored_row hash_vector(byte_span vector, int64_t id) {
    stored_row row = {.id = id};
    memcpy(row.hash, hash_bytes(vector.bytes, vector.length).bytes, sizeof row.hash);
    return row;
}

static int compare_hashes(const stored_row *a, const stored_row *b) {
    return memcmp(a->hash, b->hash, sizeof a->hash);
}

static int compare_rows(const void *left, const void *right) {
    const stored_row *a = left, *b = right;
    int order = compare_hashes(a, b);
    return order ? order : vidx_compare_ids(&a->id, &b->id);
}

static vidx_status hash_range(row_matcher *self, uint32_t segment_index, const row_range *range) {
    const snapshot *current = self->transaction->base;
    const segment_entry *segment = &current->entries[segment_index];
    for (uint32_t row = range->first_row; row < range->first_row + range->row_count; row++) {
        if (!vidx_has_row(segment->live, row))
            continue;
        byte_span vector;
        TRY(snapshot_get_item(current, (item_location){segment_index, row}, &vector));
        self->rows[self->row_count++] = hash_vector(vector, vidx_item_id(segment->view.items, row));
        if (self->row_count % ROWS_PER_POLL == 0)
            TRY(call_poll(self->transaction->call));
    }
    return VIDX_OK;
}

static vidx_status hash_task_items(row_matcher *self, memory_arena *arena) {
    const snapshot *current = self->transaction->base;
    NEW(arena, self->rows, count_task_items(current, self->file->id));
    for (uint32_t i = 0; i < current->entry_count; i++)
        for (size_t j = 0; j < current->entries[i].range_count; j++)
            if (current->entries[i].ranges[j].task_id == self->file->id)
                TRY(hash_range(self, i, &current->entries[i].ranges[j]));
    qsort(self->rows, self->row_count, sizeof *self->rows, compare_rows);
    return VIDX_OK;
}

/* Equal vectors are matched in the order of their ids. */
static int64_t match_by_value(const row_matcher *self, byte_span vector) {
    stored_row key = hash_vector(vector, NO_ID);
    size_t first = 0;
    for (size_t end = self->row_count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (compare_hashes(&self->rows[middle], &key) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    size_t next = first < self->row_count ? first + self->rows[first].match_count : first;
    if (next == self->row_count || compare_hashes(&self->rows[next], &key) != 0)
        return NO_ID;
    self->rows[first].match_count++;
    return self->rows[next].id;
}

/* Sets *id to NO_ID unless that item belongs to the task and has this vector. */
static vidx_status match_by_id(const row_matcher *self, byte_span vector, int64_t *id) {
    const snapshot *current = self->transaction->base;
    item_location location;
    byte_span stored = {};
    if (snapshot_find(current, *id, &location) &&
        snapshot_get_range(current, location)->task_id == self->file->id)
        TRY(snapshot_get_item(current, location, &stored));
    if (!stored.bytes || memcmp(stored.bytes, vector.bytes, vector.length) != 0)
        *id = NO_ID;
    return VIDX_OK;
}

/* Finds the item that has each row's id and name, whichever of the two are set. */
static vidx_status find_candidates(catalog *writer, const row_keys *rows, int64_t *row_ids) {
    catalog_begin(writer, false);
    for (uint64_t row = 0; row < rows->count; row++) {
        row_ids[row] =
            rows->names ? find_item_by_name(writer, rows->names[row], nullptr) : rows->ids[row];
        if (rows->ids && rows->ids[row] != row_ids[row])
            row_ids[row] = NO_ID;
    }
    return catalog_end(writer, VIDX_OK);
}

vidx_status match_stored_rows(const write_transaction *transaction, const file_task *file,
                              int64_t *row_ids) {
    SCOPED_ARENA(scope);
    const vector_input *input = file->input;
    row_matcher matcher = {.transaction = transaction, .file = file};
    bool is_by_value = !file->rows.ids && !file->rows.names;
    call_begin_phase(transaction->call, "comparing", input->count);
    TRY(is_by_value ? hash_task_items(&matcher, &scope)
                    : find_candidates(transaction->catalog, &file->rows, row_ids));
    for (uint64_t first = 0; first < input->count; first += get_block_row_count(input)) {
        SCOPED_ARENA(block);
        uint32_t row_count = (uint32_t)vidx_min(get_block_row_count(input), input->count - first);
        const float *vectors;
        TRY(vector_input_read(&block, input, first, row_count, &vectors));
        for (size_t i = 0; i < row_count; i++) {
            byte_span vector = {(const uint8_t *)(vectors + i * input->dimension),
                                input->dimension * sizeof *vectors};
            if (is_by_value)
                row_ids[first + i] = match_by_value(&matcher, vector);
            else
                TRY(match_by_id(&matcher, vector, &row_ids[first + i]));
        }
        transaction->call->done += row_count;
        TRY(call_poll(transaction->call));
    }
    return VIDX_OK;
}
