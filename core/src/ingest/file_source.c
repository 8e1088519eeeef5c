#include "ingest/file_source.h"

#include "formats/extraction.h"
#include "ingest/aliases.h"
#include "ingest/ingest.h"
#include "plugin/backend.h"

/* Extraction is slow, so batches are small enough that an interruption loses little work. */
constexpr size_t MAX_BATCH_FILES = 256;
constexpr size_t FILES_PER_THREAD = 32;

typedef struct file_source {
    item_source source;
    file_job *job;
    size_t batch_size, cursor;
    uint64_t extracted_count;
    /* The window: readable files that were extracted together, and are committed in order. */
    memory_arena window_arena;
    source_file **files;
    extraction_result *results;
    size_t window_count, read_count, committed_count;
    /* With a remote builder: */
    bool is_remote;
    const batch_output *output;
    uint64_t received_count;
    uint32_t output_row;
} file_source;

static source_file *get_next_pending_file(const file_job *job, size_t *cursor) {
    while (*cursor < job->count) {
        source_file *next = &job->files[(*cursor)++];
        if (!next->is_unchanged && !next->is_duplicate)
            return next;
    }
    return nullptr;
}

/* A file that a worker could not read is extracted locally, in case the worker was at fault. */
static vidx_status receive_file(file_source *self, const char *path, extraction_result *result) {
    const add_context *context = self->source.context;
    uint32_t job_index = self->received_count++ % self->batch_size;
    if (job_index == 0) {
        TRY(context->builder->receive(context->builder, &self->output));
        self->output_row = 0;
    }
    const name_record_list *names = &self->output->names;
    if (self->output_row == names->count || names->records[self->output_row].id != job_index)
        return extract_files(&self->window_arena, context->transaction->call, &self->job->extractor,
                             &path, 1, true, result);
    const labels_row *record = &names->records[self->output_row];
    size_t length = strlen(path), built_length = strlen(record->name);
    if (built_length < length || strcmp(record->name + built_length - length, path) != 0)
        return fail(VIDX_CORRUPT, "the builder read %s, expected %s", record->name, path);
    byte_span *item = &result->data;
    *result = (extraction_result){.source = record->source};
    TRY(get_item_data(&context->transaction->state.schema, self->output->items, self->output_row++,
                      1, item));
    item->bytes = TRY_ALLOC(arena_copy(&self->window_arena, item->bytes, item->length));
    return VIDX_OK;
}

/* Moves the window's entry `index` to the end of the accepted ones, unless it is skipped. */
static vidx_status accept_result(file_source *self, size_t index) {
    source_file *file = self->files[index];
    const extraction_result *result = &self->results[index];
    self->source.context->report->skipped += result->error_message != nullptr;
    if (result->error_message)
        return VIDX_OK;
    if (self->job->reextracts && !digest_equal(&result->source, &file->stored_hash))
        return fail(
            VIDX_BAD_INPUT,
            "%s has changed since it was added; add it with the option replace, or remove it",
            file->path);
    TRY(mark_indexed_alias(self->job, file, &result->source));
    if (file->is_duplicate)
        return VIDX_OK;
    warn_if_featureless(self->source.context->transaction->call, file->path, result);
    self->files[self->window_count] = file;
    self->results[self->window_count++] = *result;
    return VIDX_OK;
}

static vidx_status fill_window(file_source *self) {
    const add_context *context = self->source.context;
    call_context *call = context->transaction->call;
    size_t capacity = context->builder->submit
                          ? self->batch_size
                          : vidx_round_up(FILES_PER_THREAD * call->threads, self->batch_size);
    arena_free(&self->window_arena);
    self->window_count = self->read_count = self->committed_count = 0;
    NEW(&self->window_arena, self->files, capacity);
    NEW(&self->window_arena, self->results, capacity);
    const char **paths = TRY_NEW(&self->window_arena, const char *, capacity);
    while (self->window_count < capacity && self->cursor < self->job->count) {
        size_t start = self->window_count, end = start;
        for (;
             end < capacity && (self->files[end] = get_next_pending_file(self->job, &self->cursor));
             end++)
            paths[end] = self->files[end]->path;
        if (!self->is_remote)
            TRY(extract_files(&self->window_arena, call, &self->job->extractor, paths + start,
                              end - start, !self->job->reextracts, self->results + start));
        for (size_t i = start; i < end; i++) {
            if (self->is_remote)
                TRY(receive_file(self, paths[i], &self->results[i]));
            TRY(accept_result(self, i));
        }
        self->extracted_count += end - start;
    }
    return VIDX_OK;
}

static vidx_status fetch_extracted(void *results, memory_arena *, uint64_t index, byte_span *item) {
    *item = ((const extraction_result *)results)[index].data;
    return VIDX_OK;
}

/* The jobs carry the ids that the files get if all are readable. */
static vidx_status submit_file_jobs(item_source *source) {
    SCOPED_ARENA(scope);
    file_source *self = (file_source *)source;
    const add_context *context = source->context;
    int64_t highest_id = context->transaction->state.highest_id;
    if (self->is_remote) /* train_on_files has submitted them */
        return VIDX_OK;
    const char **paths = TRY_NEW(&scope, const char *, self->batch_size);
    int64_t *ids = TRY_NEW(&scope, int64_t, self->batch_size);
    FOR_EACH (file, self->files, self->window_count)
        if ((*file)->id == NO_ID)
            TRY(allocate_ids(highest_id, 1, &highest_id));
    self->is_remote = true;
    for (size_t cursor = self->cursor; cursor < self->job->count;) {
        uint32_t count = 0;
        for (const source_file *next;
             count < self->batch_size && (next = get_next_pending_file(self->job, &cursor));) {
            if (next->id == NO_ID)
                TRY(allocate_ids(highest_id, 1, &highest_id));
            ids[count] = next->id == NO_ID ? highest_id : next->id;
            paths[count++] = next->path;
        }
        if (count)
            TRY(context->builder->submit(
                context->builder, context->transaction,
                (vidx_batch){.count = count, .photos = paths, .ids = ids}));
    }
    return VIDX_OK;
}

/* Trains on the first batch rather than the window, whose size depends on the thread count. */
static vidx_status train_on_files(item_source *source) {
    file_source *self = (file_source *)source;
    write_transaction *transaction = source->context->transaction;
    /* Without a model to wait for, workers can extract the first batch too. */
    if (source->context->builder->submit &&
        !transaction->instance.config.backend->plugin.backend.train)
        TRY(submit_file_jobs(source));
    call_begin_phase(transaction->call, "adding", source->item_count);
    TRY(fill_window(self));
    uint64_t item_count = vidx_min(self->batch_size, self->window_count);
    return train_model(transaction, item_count, item_count, fetch_extracted, self->results);
}

static vidx_status read_file_batch(item_source *source, memory_arena *arena, uint32_t,
                                   item_batch *batch) {
    file_source *self = (file_source *)source;
    write_transaction *transaction = source->context->transaction;
    transaction->call->done = self->extracted_count;
    if (self->read_count == self->window_count)
        TRY(fill_window(self));
    uint32_t count = (uint32_t)vidx_min(self->batch_size, self->window_count - self->read_count);
    int64_t highest_id = transaction->state.highest_id;
    byte_span *data = TRY_NEW(arena, byte_span, count);
    int64_t *ids = TRY_NEW(arena, int64_t, count);
    const char **names = TRY_NEW(arena, const char *, count);
    const char **groups = TRY_NEW(arena, const char *, count);
    digest *source_hashes = TRY_NEW(arena, digest, count);
    for (uint32_t i = 0; i < count; i++, self->read_count++) {
        source_file *file = self->files[self->read_count];
        if (file->id == NO_ID) {
            TRY(allocate_ids(highest_id, 1, &highest_id));
            file->id = highest_id;
        }
        data[i] = self->results[self->read_count].data;
        ids[i] = file->id;
        names[i] = file->name;
        groups[i] = file->group;
        source_hashes[i] = self->results[self->read_count].source;
    }
    *batch = (item_batch){.names = names,
                          .groups = self->job->reextracts ? groups : nullptr,
                          .source_hashes = source_hashes,
                          .remote_output = self->output};
    TRY(concatenate_items(arena, &transaction->instance.schema, data, count, &batch->items));
    batch->items.ids = ids;
    return count ? add_error_context(
                       validate_items(transaction->call, &transaction->instance, &batch->items, 0),
                       "batch starting at %s", names[0])
                 : VIDX_OK;
}

static void acknowledge_files(item_source *source) {
    file_source *self = (file_source *)source;
    while (self->committed_count < self->read_count)
        self->files[self->committed_count++]->is_added = true;
}

vidx_status ingest_files(file_job *job, uint64_t pending_count) {
    file_source self = {
        {job->add, pending_count, !job->reextracts, train_on_files, submit_file_jobs,
         read_file_batch, nullptr, acknowledge_files},
        job,
        .batch_size =
            vidx_min(MAX_BATCH_FILES, get_segment_capacity(&job->add->transaction->instance))};
    vidx_status status = ingest_items(&self.source);
    arena_free(&self.window_arena);
    return status;
}
