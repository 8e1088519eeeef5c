#include "distributed/remote_builder.h"

#include "base/paths.h"
#include "distributed/derived_index.h"
#include "ingest/ingest.h"
#include "plugin/backend.h"
#include "snapshot/inner_index.h"
#include "snapshot/load.h"
#include "snapshot/refresh.h"
#include "storage/export_directory.h"
#include "write/commit.h"
#include "write/merge.h"

typedef struct remote_builder {
    segment_builder interface;
    write_transaction *owner; /* null until the first job */
    vidx_builder builder;
    const char *directory, *template_path;
    char *working_directory;
    uint64_t submitted_count, received_count;
    /* The latest batch output: */
    memory_arena arena;
    vidx_index *index;
    snapshot *snapshot;
    batch_output output;
} remote_builder;

static void close_output(void *self) {
    arena_free(&((remote_builder *)self)->arena);
}

static vidx_status create_template_index(remote_builder *self, write_transaction *owner) {
    SCOPED_ARENA(scope);
    write_transaction *transaction;
    memory_arena *arena = owner->arena;
    self->owner = owner;
    TRY(resolve_path(arena, ".", &self->working_directory));
    TRY(create_export_directory(owner->index->path, arena, &self->directory));
    TRY(arena_defer(arena, close_output, self));
    self->template_path = TRY_PRINTF(arena, "%s/kit", self->directory);
    TRY(begin_derived_index(owner, self->template_path, true, &scope, &transaction));
    return commit_state(transaction);
}

static const char *format_output_path(const remote_builder *self, memory_arena *arena,
                                      uint64_t number) {
    return arena_printf(arena, "%s/parcel-%llu", self->directory, (unsigned long long)number);
}

static const char *make_absolute(const remote_builder *self, memory_arena *arena,
                                 const char *path) {
    return *path == '/' ? path : arena_printf(arena, "%s/%s", self->working_directory, path);
}

static vidx_status submit_job(segment_builder *builder, write_transaction *transaction,
                              vidx_batch batch) {
    SCOPED_ARENA(scope);
    remote_builder *self = (remote_builder *)builder;
    if (!self->owner)
        TRY(create_template_index(self, transaction));
    const char **files = nullptr;
    const char *path = TRY_ALLOC(format_output_path(self, &scope, self->submitted_count++));
    if (batch.photos)
        NEW(&scope, files, batch.count);
    else
        batch.vector_file = TRY_ALLOC(make_absolute(self, &scope, batch.vector_file));
    for (uint32_t i = 0; files && i < batch.count; i++)
        files[i] = TRY_ALLOC(make_absolute(self, &scope, batch.photos[i]));
    batch.size = sizeof batch;
    batch.photos = files;
    vidx_status status = self->builder.start(self->builder.user, self->template_path, &batch, path);
    return status == VIDX_OK ? status : fail(status, "the builder could not start %s", path);
}

static vidx_status open_output(remote_builder *self, const char *path) {
    static const vidx_items no_items = {.size = sizeof no_items};
    const index_state *expected = &self->owner->state;
    TRY(index_open_inner(self->owner->index, path, false, &self->arena, &self->index));
    TRY(snapshot_begin(self->index, self->owner->call, LOAD_ITEMS, &self->arena, &self->snapshot));
    catalog *reader = self->index->reader;
    TRY(catalog_end(reader, read_name_records(reader, &self->arena, &self->output.names)));
    const snapshot *current = self->snapshot;
    self->output.items = current->segment_count ? current->entries->view.items : &no_items;
    if (!have_same_backend(&current->state.schema, &expected->schema) ||
        !digest_equal(&current->state.model.hash, &expected->model.hash) ||
        !digest_equal(&current->state.development_hash, &expected->development_hash))
        return fail(VIDX_CORRUPT,
                    "the batch output was built with other settings or another model");
    if (current->entry_count > 1 || current->live_count != self->output.items->count ||
        (self->output.names.count && self->output.names.count != current->live_count))
        return fail(VIDX_CORRUPT,
                    "the batch output has %zu segments, %" PRIu64
                    " live items and %zu names, expected 1 segment with %u items",
                    current->entry_count, current->live_count, self->output.names.count,
                    self->output.items->count);
    return VIDX_OK;
}

static vidx_status receive_output(segment_builder *builder, const batch_output **output) {
    remote_builder *self = (remote_builder *)builder;
    close_output(self);
    const char *path = TRY_ALLOC(format_output_path(self, &self->arena, self->received_count));
    vidx_status status = self->builder.wait(self->builder.user, self->received_count++);
    if (status != VIDX_OK)
        return fail(status, "the builder could not finish %s", path);
    *output = &self->output;
    return add_error_context(open_output(self, path), "%s", path);
}

static vidx_status verify_output_files(const remote_builder *self) {
    const segment_entry *segment = self->snapshot->entries;
    const write_transaction *owner = self->owner;
    TRY(verify_all_items(owner->call, &segment->opened->table));
    return open_segment_file(self->index, owner->call, &owner->instance, segment, segment->opened);
}

typedef struct data_comparison {
    call_context *call;
    const item_batch *batch;
    const vidx_items *output;
    atomic_bool has_difference;
} data_comparison;

static vidx_status compare_block(void *argument, size_t block, uint32_t) {
    SCOPED_ARENA(scope);
    data_comparison *self = argument;
    const vector_input *input = self->batch->vectors;
    size_t row = block * get_block_row_count(input), row_size = input->dimension * sizeof(float);
    uint32_t row_count = (uint32_t)vidx_min(get_block_row_count(input), self->output->count - row);
    const float *vectors;
    TRY(vector_input_read(&scope, input, self->batch->first_row + row, row_count, &vectors));
    TRY(verify_item_range(self->output, row * row_size, row_count * row_size));
    if (memcmp(self->output->payload + row * row_size, (const void *)vectors,
               row_count * row_size) != 0)
        self->has_difference = true;
    self->call->done += row_count;
    return VIDX_OK;
}

static vidx_status compare_output(const write_transaction *transaction, const item_batch *batch,
                                  bool *is_same) {
    const vidx_items *items = &batch->items, *output = batch->remote_output->items;
    *is_same = output->count == items->count;
    for (uint32_t row = 0; *is_same && row < items->count; row++)
        *is_same = vidx_item_id(output, row) == vidx_item_id(items, row) &&
                   (!output->starts || output->starts[row + 1] == items->starts[row + 1]);
    if (*is_same && batch->vectors) {
        data_comparison comparison = {transaction->call, batch, .output = output};
        TRY(run_parallel(transaction->call,
                         vidx_divide_up(items->count, get_block_row_count(batch->vectors)),
                         compare_block, &comparison));
        *is_same = !comparison.has_difference;
    } else if (*is_same) {
        byte_span data;
        TRY(get_item_data(&transaction->state.schema, output, 0, items->count, &data));
        *is_same = memcmp(data.bytes, items->payload, data.length) == 0;
    }
    return VIDX_OK;
}

/* An unreadable source file misaligns the later batches with their jobs, so a batch of source files
 * that differs from its output is built locally. */
static vidx_status import_or_build(segment_builder *builder, write_transaction *transaction,
                                   const item_batch *batch, built_segment *built) {
    const remote_builder *self = (remote_builder *)builder;
    bool is_same = false;
    if (batch->remote_output)
        TRY(compare_output(transaction, batch, &is_same));
    if (!is_same && batch->remote_output && batch->vectors)
        return fail(
            VIDX_CORRUPT,
            "the builder's segment does not have the ids and values of %s from row %" PRIu64,
            batch->vectors->file.path, get_file_row(batch->vectors, batch->first_row));
    if (!is_same)
        return local_segment_builder.build(&local_segment_builder, transaction, batch, built);
    merged_segment imported;
    TRY(add_error_context(verify_output_files(self), "%s", self->index->path));
    TRY(share_segment(transaction, self->index, self->snapshot->entries, true, &imported));
    *built = imported.built;
    return VIDX_OK;
}

vidx_status create_remote_builder(const vidx_builder *workers, memory_arena *arena,
                                  segment_builder **builder) {
    remote_builder *self = TRY_NEW(arena, remote_builder, 1);
    *self = (remote_builder){{import_or_build, submit_job, receive_output}, .builder = *workers};
    *builder = &self->interface;
    return VIDX_OK;
}
