#include "write/merge.h"

#include "base/string_list.h"
#include "catalog/tables.h"
#include "plugin/backend.h"
#include "snapshot/load.h"
#include "write/commit.h"

/* Consecutive live rows within one row_range. */
typedef struct live_run {
    const segment_entry *segment;
    const row_range *range;
    uint32_t row, row_count;
} live_run;

vidx_status merge_source_add(memory_arena *arena, merge_source *self, const segment_entry *entry) {
    if (entry->live_count)
        APPEND(arena, self->entries, self->count, *entry);
    self->row_count += entry->live_count;
    return VIDX_OK;
}

/* Returns the next run, of at most `max_count` rows. The cursor must not be at the end. */
static live_run read_next_run(merge_cursor *cursor, uint64_t max_count) {
    const segment_entry *segment = &cursor->source->entries[cursor->entry];
    while (cursor->row == segment->item_file.count || !vidx_has_row(segment->live, cursor->row)) {
        if (cursor->row < segment->item_file.count) {
            cursor->row++;
        } else {
            segment = &cursor->source->entries[++cursor->entry];
            cursor->row = 0;
        }
    }
    live_run run = {segment, find_row_range(segment, cursor->row), cursor->row, 0};
    uint64_t end = vidx_min(run.range->first_row + run.range->row_count, cursor->row + max_count);
    while (cursor->row < end && vidx_has_row(segment->live, cursor->row))
        cursor->row++;
    run.row_count = cursor->row - run.row;
    cursor->offset += run.row_count;
    return run;
}

static vidx_status get_run_data(const merge_source *source, const live_run *run, byte_span *data) {
    return get_item_data(source->schema, run->segment->view.items, run->row, run->row_count, data);
}

vidx_status merge_source_validate(const write_transaction *transaction,
                                  const merge_source *source) {
    call_begin_phase(transaction->call, "checking", source->row_count);
    for (merge_cursor cursor = {.source = source}; cursor.offset < source->row_count;) {
        live_run run = read_next_run(&cursor, 1);
        byte_span item;
        TRY(get_run_data(source, &run, &item));
        const vidx_items *items = run.segment->view.items;
        const uint64_t starts[] = {0, item.length / vidx_unit_bytes(source->schema)};
        vidx_items single_item = {sizeof single_item, 1, .starts = items->starts ? starts : nullptr,
                                  .payload = item.bytes};
        vidx_status status =
            validate_items(transaction->call, &transaction->instance, &single_item, run.row);
        TRY(add_error_context(status, "id %lld", (long long)vidx_item_id(items, run.row)));
        if (++transaction->call->done % 1024 == 0)
            TRY(call_poll(transaction->call));
    }
    return VIDX_OK;
}

static vidx_status fetch_live_item(void *argument, memory_arena *, uint64_t index,
                                   byte_span *item) {
    merge_cursor *cursor = argument;
    if (index < cursor->offset)
        *cursor = (merge_cursor){.source = cursor->source};
    while (cursor->offset < index)
        read_next_run(cursor, index - cursor->offset);
    live_run run = read_next_run(cursor, 1);
    return get_run_data(cursor->source, &run, item);
}

vidx_status merge_source_train(write_transaction *transaction, const merge_source *source) {
    return train_model(transaction, source->row_count, source->row_count, fetch_live_item,
                       &(merge_cursor){.source = source});
}

typedef struct merge_range {
    merge_cursor start;
    uint32_t row_count;
} merge_range;

/* The source data is verified as it is copied, so corrupt data never gets a valid hash. */
static vidx_status write_runs(void *argument, asset_writer *out) {
    const merge_range *self = argument;
    merge_cursor cursor = self->start;
    for (uint32_t offset = 0; offset < self->row_count;) {
        constexpr uint32_t MAX_WRITE_ROWS = 1024;
        live_run run = read_next_run(&cursor, vidx_min(self->row_count - offset, MAX_WRITE_ROWS));
        byte_span data;
        TRY(get_run_data(cursor.source, &run, &data));
        TRY(asset_write(out, data.bytes, data.length));
        offset += run.row_count;
        out->call->done += run.row_count;
    }
    return VIDX_OK;
}

/* Returns whether the `row_count` rows before `cursor` are one entire item file, and if so links
 * that file into the transaction's index. */
static bool reuse_item_file(write_transaction *transaction, const merge_cursor *cursor,
                            uint32_t row_count) {
    const merge_source *source = cursor->source;
    const segment_entry *last = &source->entries[cursor->entry];
    if (!source->keeps_tasks || !last->id || last->live || last->item_file.count != row_count ||
        cursor->row != row_count)
        return false;
    return source->index == transaction->index ||
           share_asset(transaction, source->index, &last->item_file.file, false) == VIDX_OK;
}

static vidx_status build_next_segment(write_transaction *transaction, merge_cursor *cursor,
                                      merged_segment *merged) {
    SCOPED_ARENA(scope);
    merge_range slice = {*cursor, (uint32_t)vidx_min(get_segment_capacity(&transaction->instance),
                                                     cursor->source->row_count - cursor->offset)};
    int64_t *ids = TRY_NEW(&scope, int64_t, slice.row_count);
    uint64_t *starts = TRY_NEW(&scope, uint64_t, slice.row_count + (size_t)1);
    *merged = (merged_segment){};
    for (uint32_t offset = 0; offset < slice.row_count;) {
        live_run run = read_next_run(cursor, slice.row_count - offset);
        const vidx_items *items = run.segment->view.items;
        for (uint32_t i = 0, row = run.row; i < run.row_count; i++, row++) {
            ids[offset + i] = vidx_item_id(items, row);
            if (items->starts)
                starts[offset + i + 1] =
                    starts[offset + i] + items->starts[row + 1] - items->starts[row];
        }
        row_range *last = merged->range_count ? &merged->ranges[merged->range_count - 1] : nullptr;
        int64_t task_id = cursor->source->keeps_tasks ? run.range->task_id : 0;
        if (last && last->task_id == task_id && is_same_string(last->group, run.range->group))
            last->row_count += run.row_count;
        else
            APPEND(transaction->arena, merged->ranges, merged->range_count,
                   ((row_range){offset, run.row_count, run.range->group, task_id}));
        offset += run.row_count;
    }
    if (reuse_item_file(transaction, cursor, slice.row_count)) {
        const segment_entry *reused = &cursor->source->entries[cursor->entry];
        merged->built.item_file = reused->item_file;
        merged->built.ids = reused->view.items->ids;
        transaction->call->done += slice.row_count;
        return build_segment_file(transaction, reused->view.items, &merged->built);
    }
    vidx_items items = {sizeof items, slice.row_count, .ids = ids, .starts = starts};
    TRY(build_segment(transaction, &items, write_runs, &slice, &merged->built));
    if (merged->built.ids)
        merged->built.ids =
            TRY_ALLOC(arena_copy(transaction->arena, ids, slice.row_count * sizeof *ids));
    return VIDX_OK;
}

/* The mappings are checked last, so zeros read from a truncated file are never committed. */
vidx_status merge_next_segment(write_transaction *transaction, merge_cursor *cursor,
                               merged_segment *merged) {
    vidx_status status = build_next_segment(transaction, cursor, merged);
    for (size_t i = 0; i <= cursor->entry; i++)
        TRY(check_items_mapping(cursor->source->entries[i].view.items));
    return status;
}

vidx_status merge_all_segments(write_transaction *transaction, const merge_source *source,
                               bool retrain, merged_segment **merged, size_t *count) {
    if (retrain) {
        TRY(merge_source_train(transaction, source));
        transaction->state.fresh_items = 0;
    }
    *count = vidx_divide_up(source->row_count, get_segment_capacity(&transaction->instance));
    NEW(transaction->arena, *merged, *count);
    call_begin_phase(transaction->call, retrain ? "building" : "merging", source->row_count);
    merge_cursor cursor = {.source = source};
    for (size_t i = 0; i < *count; i++)
        TRY(merge_next_segment(transaction, &cursor, *merged + i));
    return VIDX_OK;
}

vidx_status share_segment(write_transaction *transaction, const vidx_index *source,
                          const segment_entry *segment, bool may_move, merged_segment *merged) {
    *merged = (merged_segment){{segment->item_file, segment->segment_file, segment->checkpoints,
                                segment->misfit, segment->view.items->ids},
                               segment->ranges,
                               segment->range_count,
                               segment->live};
    TRY(share_asset(transaction, source, &segment->item_file.file, may_move));
    return share_asset(transaction, source, &segment->segment_file, may_move);
}

void record_merged_segments(write_transaction *transaction, const merged_segment *segments,
                            size_t count) {
    FOR_EACH (merged, segments, count) {
        int64_t id = record_segment(transaction, &merged->built);
        FOR_EACH (range, merged->ranges, merged->range_count)
            record_row_range(transaction, id, range);
        if (merged->live)
            record_live_bitmap(transaction, id, merged->live, merged->built.item_file.count);
    }
}

static bool is_selected(const bool *selected, size_t index) {
    return !selected || selected[index];
}

vidx_status replace_segments(write_transaction *transaction, const bool *selected,
                             const merged_segment *merged, size_t count) {
    const snapshot *base = transaction->base;
    for (size_t i = 0; i < base->segment_count; i++) {
        if (!is_selected(selected, i))
            continue;
        TRY(schedule_deletion(transaction, &base->entries[i].item_file.file));
        TRY(schedule_deletion(transaction, &base->entries[i].segment_file));
    }
    catalog_begin(transaction->catalog, true);
    for (size_t i = 0; i < base->segment_count; i++)
        if (is_selected(selected, i))
            delete_segment(transaction->catalog, base->entries[i].id);
    if (base->view.tail && is_selected(selected, base->segment_count))
        delete_all_rows(transaction->catalog, TABLE_tail);
    record_merged_segments(transaction, merged, count);
    return transaction_commit(transaction, VIDX_OK);
}

vidx_status rewrite_segments(write_transaction *transaction, const bool *selected, bool retrain) {
    snapshot *base = transaction->base;
    merge_source source = {transaction->index, &base->state.schema, .keeps_tasks = true};
    merged_segment *merged;
    size_t count;
    TRY(snapshot_load(transaction->index, transaction->call, base, LOAD_ITEMS));
    for (size_t i = 0; i < base->entry_count; i++)
        if (is_selected(selected, i))
            TRY(merge_source_add(transaction->arena, &source, &base->entries[i]));
    TRY(merge_all_segments(transaction, &source, retrain || !base->segment_count, &merged, &count));
    return replace_segments(transaction, selected, merged, count);
}

vidx_status rewrite_partial_segments(write_transaction *transaction) {
    const snapshot *base = transaction->base;
    bool has_work = base->view.tail != nullptr;
    bool *selected = TRY_NEW(transaction->arena, bool, base->entry_count);
    for (size_t i = 0, partial_count = 0; i < base->entry_count; i++) {
        const segment_entry *segment = &base->entries[i];
        selected[i] = !segment->id || segment->live ||
                      segment->live_count < get_segment_capacity(&transaction->instance);
        partial_count += selected[i];
        has_work |= segment->live || partial_count > 1;
    }
    return has_work ? rewrite_segments(transaction, selected, false) : VIDX_OK;
}
