#include "maintenance/verify.h"

#include "catalog/labels.h"
#include "snapshot/load.h"
#include "snapshot/refresh.h"
#include "snapshot/selection.h"

typedef struct verify_context {
    vidx_index *index;
    call_context *call;
    memory_arena *arena;
    snapshot *snapshot;
    backend_instance instance;
    bool has_backend;
    const char **errors; /* two for each segment, then one for the model and one for the catalog */
} verify_context;

/* Records corruption, so that verification continues. Any other failure ends it. */
static vidx_status record_error(const verify_context *self, size_t index, vidx_status status) {
    if (status != VIDX_CORRUPT)
        return status;
    self->errors[index] = TRY_ALLOC(arena_copy_string(self->arena, get_error_message()));
    return VIDX_OK;
}

static vidx_status check_item_file(const verify_context *self, const segment_entry *segment,
                                   opened_segment *opened) {
    const vidx_schema *schema = &self->snapshot->state.schema;
    TRY(item_file_open(&opened->header.arena, self->index->path, schema, &segment->item_file,
                       &opened->table));
    return verify_all_items(self->call, &opened->table);
}

static vidx_status check_segment_file(const verify_context *self, const segment_entry *segment,
                                      opened_segment *opened) {
    SCOPED_ARENA(scope);
    TRY(open_segment_file(self->index, self->call, &self->instance, segment, opened));
    vidx_segment reopened = segment->view;
    reopened.items = &opened->table.items;
    reopened.file = &opened->file;
    vidx_context *context = MAKE_BACKEND_CONTEXT(self->call, &scope, &self->instance);
    return add_asset_context(context->backend->verify(context, &reopened),
                             &segment->segment_file.hash);
}

static vidx_status check_segment(void *argument, size_t index, uint32_t) {
    SCOPED_ARENA(scope);
    const verify_context *self = argument;
    const segment_entry *segment = &self->snapshot->entries[index];
    opened_segment *opened = TRY_ALLOC(ref_counted_new_in(&scope, sizeof *opened));
    TRY(record_error(self, 2 * index, check_item_file(self, segment, opened)));
    bool can_open = self->has_backend && !self->errors[2 * index];
    TRY(record_error(self, 2 * index + 1,
                     can_open ? check_segment_file(self, segment, opened)
                              : asset_check(self->index->path, &segment->segment_file)));
    self->call->done += segment->item_file.count;
    return VIDX_OK;
}

static vidx_status check_backend(verify_context *self) {
    const index_state *state = &self->snapshot->state;
    TRY(open_backend(self->index, self->call, self->arena, self->snapshot, &self->instance));
    if (digest_is_set(&state->model.hash)) {
        opened_model *model;
        TRY(open_model(self->index, self->call, &self->instance, &state->model, self->arena,
                       &model));
        self->instance.model = &model->file;
    }
    self->has_backend = true;
    return VIDX_OK;
}

/* Both lists ascend, so one pass over each suffices. */
vidx_status check_ids_and_names(vidx_index *index, const snapshot *current, memory_arena *arena) {
    id_list live;
    TRY(resolve_selection(index, current, nullptr, arena, &live));
    for (size_t i = 1; i < live.count; i++)
        if (live.ids[i - 1] == live.ids[i])
            return fail_corrupt_catalog("two items have the id %" PRId64, live.ids[i]);
    row_cursor cursor = select_name_records(index->reader, INT64_MIN);
    size_t i = 0;
    for (labels_row row; catalog_fetch(cursor, &row);) {
        int64_t id = row.id;
        while (i < live.count && live.ids[i] < id)
            i++;
        if (i == live.count || live.ids[i] != id)
            return fail_corrupt_catalog("a name refers to the id %" PRId64 ", which no item has",
                                        id);
    }
    return VIDX_OK;
}

static vidx_status check_items(const verify_context *self) {
    snapshot *current;
    TRY(snapshot_begin(self->index, self->call, LOAD_ITEMS, self->arena, &current));
    return catalog_end(self->index->reader, check_ids_and_names(self->index, current, self->arena));
}

static vidx_status run_checks(verify_context *self, size_t *error_count) {
    TRY(acquire_snapshot(self->index, self->call, LOAD_CATALOG, self->arena, &self->snapshot));
    const snapshot *current = self->snapshot;
    size_t backend_index = 2 * current->segment_count, catalog_index = backend_index + 1;
    NEW(self->arena, self->errors, catalog_index + 1);
    TRY(record_error(self, catalog_index, catalog_check(self->index->reader)));
    if (current->state.schema.item_type)
        TRY(record_error(self, backend_index, check_backend(self)));
    uint64_t row_count = 0;
    uint64_t *sizes = TRY_NEW(self->arena, uint64_t, current->segment_count);
    for (size_t i = 0; i < current->segment_count; i++) {
        row_count += current->entries[i].item_file.count;
        sizes[i] = vidx_divide_up(current->entries[i].item_file.file.length, VERIFY_RANGE_BYTES);
    }
    call_begin_phase(self->call, "verifying", row_count);
    TRY(run_parallel_by_size(self->call, current->segment_count, sizes, check_segment, self));
    for (size_t i = 0; i <= catalog_index; i++) {
        if (i == catalog_index && !*error_count && !self->errors[i])
            TRY(record_error(self, i, check_items(self)));
        if (self->errors[i])
            self->errors[(*error_count)++] = self->errors[i];
    }
    return VIDX_OK;
}

vidx_status verify_index(vidx_index *index, call_context *call) {
    for (;;) {
        SCOPED_ARENA(scope);
        verify_context self = {.index = index, .call = call, .arena = &scope};
        size_t count = 0;
        snapshot *latest;
        TRY(run_checks(&self, &count));
        if (!count)
            return VIDX_OK;
        /* A concurrent writer may have deleted files, which looks like corruption. */
        TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &latest));
        if (latest->state.generation != self.snapshot->state.generation)
            continue;
        if (count == 1)
            return fail(VIDX_CORRUPT, "%s", self.errors[0]);
        for (size_t i = 1; i < count; i++)
            call_warn(call, "%s", self.errors[i]);
        return fail(VIDX_CORRUPT, "%s (the first of %zu errors)", self.errors[0], count);
    }
}
