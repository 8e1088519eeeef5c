#include "ingest/vector_source.h"

#include "ingest/ingest.h"
#include "plugin/backend.h"

typedef struct vector_source {
    item_source source;
    vector_task *tasks, *current, *end;
    uint64_t next_row; /* of `current` */
    bool is_remote;
} vector_source;

static vidx_status fetch_pending_vector(void *source, memory_arena *arena, uint64_t index,
                                        byte_span *item) {
    const vector_task *self = source;
    for (; index >= self->items.count - self->cursor; self++)
        index -= self->items.count - self->cursor;
    const float *vector;
    TRY(vector_input_read(arena, self->input, self->cursor + index, 1, &vector));
    *item = (byte_span){(const uint8_t *)vector, self->input->dimension * sizeof *vector};
    return VIDX_OK;
}

static void record_task(catalog *writer, vector_task *self, uint64_t cursor) {
    record_file_task(writer, self->file, self->stored_ids ? NO_ID : self->items.first_id,
                     self->omitted_count + cursor);
}

/* Records the new path or content of each file that has no row to add. */
static vidx_status refresh_file_keys(catalog *writer, vector_task *tasks, size_t task_count) {
    bool in_transaction = false;
    FOR_EACH (self, tasks, task_count) {
        if (!self->file->id || self->file->has_current_keys || self->cursor < self->items.count)
            continue;
        if (!in_transaction)
            catalog_begin(writer, true);
        in_transaction = true;
        record_task(writer, self, self->cursor);
    }
    return in_transaction ? catalog_end(writer, VIDX_OK) : VIDX_OK;
}

/* A remote job is a range of a file's rows, so scattered rows are built locally. */
static bool has_consecutive_rows(const vector_task *self) {
    uint64_t count = self->items.count;
    return !count ||
           get_file_row(self->input, count - 1) - get_file_row(self->input, 0) == count - 1;
}

static vidx_status train_on_vectors(item_source *source) {
    const vector_source *self = (vector_source *)source;
    uint64_t max_count = 0;
    for (const vector_task *task = self->tasks; task < self->end; task++)
        max_count = vidx_max(max_count, task->items.count - task->cursor);
    return train_model(source->context->transaction, source->item_count, max_count,
                       fetch_pending_vector, self->tasks);
}

static vidx_items get_row_ids(const vector_task *task, uint64_t first_row, uint32_t max_count) {
    return (vidx_items){sizeof(vidx_items),
                        (uint32_t)vidx_min(max_count, task->items.count - first_row),
                        get_row_id(&task->items, first_row),
                        .ids = task->items.ids ? task->items.ids + first_row : nullptr};
}

static vidx_status submit_vector_jobs(item_source *source) {
    vector_source *self = (vector_source *)source;
    const add_context *context = source->context;
    uint32_t max_count = get_segment_capacity(&context->transaction->instance);
    self->is_remote = self->tasks->file;
    for (const vector_task *task = self->tasks; self->is_remote && task < self->end; task++) {
        for (uint64_t row = task->cursor; has_consecutive_rows(task) && row < task->items.count;
             row += max_count) {
            vidx_items rows = get_row_ids(task, row, max_count);
            TRY(context->builder->submit(context->builder, context->transaction,
                                         (vidx_batch){.count = rows.count,
                                                      .vector_file = task->input->file.source,
                                                      .first_row = get_file_row(task->input, row),
                                                      .first_id = rows.first_id,
                                                      .ids = rows.ids}));
        }
    }
    return VIDX_OK;
}

static vidx_status read_vector_batch(item_source *source, memory_arena *, uint32_t max_count,
                                     item_batch *batch) {
    vector_source *self = (vector_source *)source;
    while (self->next_row == self->current->items.count) {
        if (self->current + 1 == self->end)
            return VIDX_OK;
        self->next_row = (++self->current)->cursor;
    }
    const vector_task *task = self->current;
    *batch =
        (item_batch){get_row_ids(task, self->next_row, max_count), task->input, self->next_row,
                     .names = task->items.names ? task->items.names + self->next_row : nullptr};
    self->next_row += batch->items.count;
    batch->commits_with_next = !task->file && self->next_row < task->items.count;
    segment_builder *builder = source->context->builder;
    return self->is_remote && has_consecutive_rows(task)
               ? builder->receive(builder, &batch->remote_output)
               : VIDX_OK;
}

static int64_t record_vector_progress(item_source *source) {
    const vector_source *self = (vector_source *)source;
    write_transaction *transaction = source->context->transaction;
    vector_task *task = self->current;
    if (!task->file)
        return 0;
    record_task(transaction->catalog, task, self->next_row);
    /* All of a task's ids are reserved at once, so that they stay consecutive if it is resumed. */
    int64_t last_id = task->items.first_id + (int64_t)(task->items.count - 1);
    if (task->assigns_ids && self->next_row < task->items.count &&
        last_id > transaction->state.highest_id)
        transaction->state.highest_id = last_id;
    return task->file->id;
}

static void acknowledge_vectors(item_source *source) {
    const vector_source *self = (vector_source *)source;
    self->current->cursor = self->next_row;
}

vidx_status ingest_vectors(add_context *context, vector_task *tasks, size_t task_count,
                           uint64_t item_count, size_t *started_count) {
    vector_source self = {{context, item_count, true, train_on_vectors, submit_vector_jobs,
                           read_vector_batch, record_vector_progress, acknowledge_vectors},
                          tasks,
                          tasks,
                          tasks + task_count,
                          .next_row = tasks->cursor};
    *started_count = 0;
    if (tasks->file)
        TRY(refresh_file_keys(context->transaction->catalog, tasks, task_count));
    vidx_status status = ingest_items(&self.source);
    *started_count = status == VIDX_OK ? task_count : (size_t)(self.current - tasks) + 1;
    return status;
}
