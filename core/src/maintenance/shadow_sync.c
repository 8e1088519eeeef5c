#include "maintenance/shadow_sync.h"

#include "base/bitmap.h"
#include "ingest/file_source.h"
#include "ingest/ingest.h"
#include "plugin/backend.h"
#include "snapshot/refresh.h"
#include "write/commit.h"
#include "write/merge.h"

#include <unistd.h>
#include <vidx/topk.h>

typedef struct index_view {
    snapshot *snapshot;
    name_record_list names; /* only if the rebuild extracts again */
} index_view;

typedef struct sync_context {
    rebuild_context *rebuild;
    call_context *call;
    memory_arena *arena;
    index_view primary, shadow;
    merge_source missing;
    uint64_t **stale_rows; /* for each entry of the shadow index, the rows that match no item */
} sync_context;

static vidx_status read_index_view(const sync_context *self, vidx_index *index, index_view *out) {
    TRY(snapshot_begin(index, self->call, LOAD_ITEMS, self->arena, &out->snapshot));
    return catalog_end(index->reader,
                       self->rebuild->target.reextracts
                           ? read_name_records(index->reader, self->arena, &out->names)
                           : VIDX_OK);
}

static const labels_row *find_name_record(const index_view *view, int64_t id) {
    const name_record_list *list = &view->names;
    return list->count
               ? bsearch(&id, list->records, list->count, sizeof(labels_row), vidx_compare_ids)
               : nullptr;
}

static vidx_status compare_items(const sync_context *self, const segment_entry *primary,
                                 uint32_t row, item_location location, bool *is_same) {
    const row_range *a = find_row_range(primary, row),
                    *b = snapshot_get_range(self->shadow.snapshot, location);
    *is_same = a->task_id == b->task_id && is_same_string(a->group, b->group);
    if (*is_same && self->rebuild->target.reextracts) {
        int64_t id = vidx_item_id(primary->view.items, row);
        const labels_row *x = find_name_record(&self->primary, id),
                         *y = find_name_record(&self->shadow, id);
        *is_same = x && y && digest_equal(&x->source, &y->source);
    } else if (*is_same) {
        byte_span x, y;
        TRY(get_item_data(self->missing.schema, primary->view.items, row, 1, &x));
        TRY(snapshot_get_item(self->shadow.snapshot, location, &y));
        *is_same = x.length == y.length && memcmp(x.bytes, y.bytes, x.length) == 0;
    }
    return VIDX_OK;
}

/* Segments are immutable except for deletions, so a segment with id <= last_segment_id was compared
 * in an earlier round. */
static bool was_compared(const sync_context *self, const segment_entry *primary) {
    return primary->id && primary->id <= self->rebuild->last_segment_id;
}

static bool has_stale_rows(const sync_context *self) {
    return self->shadow.snapshot->live_count + self->missing.row_count !=
           self->primary.snapshot->live_count;
}

static vidx_status compare_segment(sync_context *self, const segment_entry *primary) {
    bool is_compared = was_compared(self, primary);
    segment_entry missing = *primary;
    for (uint32_t row = 0; self->shadow.snapshot->live_count && row < primary->item_file.count;
         row++) {
        item_location location;
        bool is_same = is_compared;
        if (row % 4096 == 0)
            TRY(call_poll(self->call));
        if (!vidx_has_row(primary->live, row) ||
            !snapshot_find(self->shadow.snapshot, vidx_item_id(primary->view.items, row),
                           &location))
            continue;
        if (!is_compared)
            TRY(compare_items(self, primary, row, location, &is_same));
        if (!is_same)
            continue;
        if (missing.live == primary->live)
            missing.live =
                TRY_ALLOC(bitmap_copy(self->arena, primary->live, primary->item_file.count));
        bitmap_clear(missing.live, row);
        bitmap_clear(self->stale_rows[location.entry], location.row);
        missing.live_count--;
    }
    return merge_source_add(self->arena, &self->missing, &missing);
}

static vidx_status compare_indexes(sync_context *self) {
    const snapshot *primary = self->primary.snapshot, *shadow = self->shadow.snapshot;
    call_begin_phase(self->call, "comparing", 0);
    self->missing =
        (merge_source){self->rebuild->index, &primary->state.schema, .keeps_tasks = true};
    NEW(self->arena, self->stale_rows, shadow->entry_count);
    for (size_t i = 0; i < shadow->entry_count; i++)
        self->stale_rows[i] = TRY_ALLOC(
            bitmap_copy(self->arena, shadow->entries[i].live, shadow->entries[i].item_file.count));
    FOR_EACH (segment, primary->entries, primary->entry_count)
        if (!was_compared(self, segment))
            TRY(compare_segment(self, segment));
    /* The shadow index has all rows of the compared segments. Looking them up only identifies its
     * stale rows. */
    if (!has_stale_rows(self))
        return VIDX_OK;
    FOR_EACH (segment, primary->entries, primary->entry_count)
        if (was_compared(self, segment))
            TRY(compare_segment(self, segment));
    return VIDX_OK;
}

static vidx_status tombstone_stale_rows(const sync_context *self, write_transaction *transaction) {
    const snapshot *shadow = self->shadow.snapshot;
    for (item_location location = {0, 0}; location.entry < shadow->entry_count; location.entry++) {
        const vidx_items *items = shadow->entries[location.entry].view.items;
        for (location.row = 0; location.row < items->count; location.row++)
            if (vidx_has_row(self->stale_rows[location.entry], location.row))
                TRY(tombstone_row(transaction, vidx_item_id(items, location.row), location));
    }
    return VIDX_OK;
}

static vidx_status remove_stale_rows(const sync_context *self) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    if (!has_stale_rows(self))
        return VIDX_OK;
    TRY(transaction_begin(self->rebuild->shadow, self->call, &scope, LOAD_CATALOG, &transaction));
    catalog_begin(transaction->catalog, true);
    return transaction_commit(transaction, tombstone_stale_rows(self, transaction));
}

/* Commits each segment, so that an interruption loses at most one. */
static vidx_status copy_missing(const sync_context *self, write_transaction *transaction) {
    const merge_source *missing = &self->missing;
    if (!have_same_fingerprint(&transaction->state.schema, missing->schema))
        TRY(merge_source_validate(transaction, missing));
    if (!transaction->base->segment_count && !transaction->state.trained_items) {
        TRY(merge_source_train(transaction, missing));
        TRY(commit_state(transaction));
    }
    call_begin_phase(transaction->call, "building", missing->row_count);
    for (merge_cursor cursor = {.source = missing}; cursor.offset < missing->row_count;) {
        merged_segment next;
        TRY(merge_next_segment(transaction, &cursor, &next));
        transaction->state.fresh_items += next.built.item_file.count;
        catalog_begin(transaction->catalog, true);
        record_merged_segments(transaction, &next, 1);
        TRY(transaction_commit(transaction, VIDX_OK));
    }
    return VIDX_OK;
}

static vidx_status list_source_files(const sync_context *self, source_file *next) {
    const merge_source *missing = &self->missing;
    const char *root;
    size_t unreadable_count = 0;
    TRY(join_paths(self->arena, self->rebuild->index->path, self->primary.snapshot->state.root,
                   &root));
    FOR_EACH (segment, missing->entries, missing->count) {
        for (uint32_t row = 0; row < segment->item_file.count; row++) {
            if (!vidx_has_row(segment->live, row))
                continue;
            int64_t id = vidx_item_id(segment->view.items, row);
            const labels_row *record = find_name_record(&self->primary, id);
            if (!record || !digest_is_set(&record->source))
                return fail(VIDX_BAD_INPUT, "id %" PRId64 " has no source file to extract from",
                            id);
            *next = (source_file){.name = record->name,
                                  .group = find_row_range(segment, row)->group,
                                  .id = id,
                                  .stored_hash = record->source};
            next->path = TRY_PRINTF(self->arena, "%s/%s", root, record->name);
            if (access(next->path, R_OK) != 0) {
                call_warn(self->call, "%s: %s", next->path, describe_errno(errno));
                unreadable_count++;
            }
            next++;
        }
    }
    if (unreadable_count)
        return fail(VIDX_BAD_INPUT,
                    "the new extractor must read every photo, and %zu cannot be opened under %s. "
                    "Restore or remove them, or run `vidx root` if they moved",
                    unreadable_count, root);
    return VIDX_OK;
}

static vidx_status reextract_missing(const sync_context *self, write_transaction *transaction) {
    add_context add = {.transaction = transaction,
                       .report = &(vidx_add_report){},
                       .builder = &local_segment_builder};
    file_job job = {&add, self->rebuild->target.extractor, .count = self->missing.row_count,
                    .reextracts = true};
    NEW(self->arena, job.files, job.count);
    TRY(list_source_files(self, job.files));
    return ingest_files(&job, job.count);
}

static vidx_status add_missing(const sync_context *self) {
    SCOPED_ARENA(scope);
    const rebuild_target *target = &self->rebuild->target;
    write_transaction *transaction;
    TRY(transaction_begin(self->rebuild->shadow, self->call, &scope, LOAD_BACKEND, &transaction));
    if (!transaction->state.schema.item_type)
        TRY(transaction_configure(transaction, &target->instance.config, &target->instance.schema));
    TRY(check_capacity(transaction, self->missing.row_count));
    if (!self->missing.row_count)
        return VIDX_OK;
    return target->reextracts ? reextract_missing(self, transaction)
                              : copy_missing(self, transaction);
}

vidx_status update_shadow_index(rebuild_context *self, uint64_t max_count,
                                uint64_t *missing_count) {
    SCOPED_ARENA(scope);
    sync_context round = {self, self->call, .arena = &scope};
    *missing_count = 0;
    TRY(acquire_snapshot(self->index, self->call, LOAD_CATALOG, &scope, &round.primary.snapshot));
    if (round.primary.snapshot->state.sequence == self->sequence)
        return VIDX_OK;
    TRY(read_index_view(&round, self->index, &round.primary));
    TRY(read_index_view(&round, self->shadow, &round.shadow));
    TRY(compare_indexes(&round));
    *missing_count = round.missing.row_count;
    if (*missing_count > max_count)
        return VIDX_OK;
    TRY(remove_stale_rows(&round));
    TRY(add_missing(&round));
    const snapshot *primary = round.primary.snapshot;
    self->sequence = primary->state.sequence;
    self->item_count = primary->live_count;
    if (primary->segment_count)
        self->last_segment_id = primary->entries[primary->segment_count - 1].id;
    return VIDX_OK;
}
