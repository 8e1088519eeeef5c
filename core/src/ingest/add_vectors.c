/* Planning an add of vectors: which rows are new, and which ids they get. */
#include "ingest/add.h"

#include "formats/lists.h"
#include "ingest/conflicts.h"
#include "ingest/ingest.h"
#include "ingest/stored_rows.h"
#include "ingest/vector_source.h"
#include "plugin/extractor.h"
#include "snapshot/load.h"
#include "write/commit.h"
#include "write/configure.h"

static vidx_status resolve_schema(add_context *add, const vector_input *first) {
    write_transaction *transaction = add->transaction;
    vidx_schema schema = {sizeof schema, VIDX_VECTORS, .dimension = first->dimension};
    if (transaction->state.schema.item_type) {
        /* Validation reports a file of another dimension, by name. */
        schema.dimension = transaction->state.schema.dimension;
        return check_same_schema(&transaction->state.schema,
                                 settings_get_value(&transaction->base->stored, "extract.kind"),
                                 &schema, NO_EXTRACTOR);
    }
    resolved_config resolved;
    component *extractor;
    TRY(resolve_initial_config(transaction,
                               (config_defaults){VIDX_VECTORS, .metric = first->file.metric},
                               &resolved, &extractor));
    if (extractor)
        return fail(VIDX_BAD_INPUT,
                    "the index has the extractor %s, and vectors have " NO_EXTRACTOR,
                    extractor->plugin.manifest->name);
    return transaction_configure(transaction, &resolved, &schema);
}

/* Continues the file's task, whose items are exactly the file's first `row_count` rows. */
static void resume_task(vector_task *self, uint64_t row_count) {
    self->cursor = row_count;
    self->items.first_id = self->file->first_id;
    self->has_reserved_ids = true;
}

/* Whether the task's items are the file's first rows in order, and any ids assigned to the other
 * rows can follow theirs. */
static bool can_resume(const vector_task *self, const int64_t *stored_ids, uint64_t stored_count,
                       int64_t highest_id) {
    const file_task *file = self->file;
    if (file->first_id == NO_ID || stored_count != file->cursor)
        return false;
    for (uint64_t row = 0; row < stored_count; row++)
        if (stored_ids[row] == NO_ID ||
            (self->assigns_ids && (uint64_t)stored_ids[row] != (uint64_t)file->first_id + row))
            return false;
    return !self->assigns_ids || file->rows.count <= file->total ||
           (uint64_t)highest_id + 1 == (uint64_t)file->first_id + file->total;
}

/* Narrows the task to the rows that are not stored. A row that an interrupted run did not reach
 * keeps the id that was reserved for it. */
static vidx_status omit_stored_rows(memory_arena *arena, vector_task *self,
                                    const int64_t *stored_ids, uint64_t stored_count,
                                    int64_t *highest_id) {
    const file_task *file = self->file;
    const row_keys *rows = &file->rows;
    uint64_t missing_count = rows->count - stored_count;
    bool uses_reserved_ids = !rows->ids && !rows->names && file->has_same_content &&
                             file->first_id != NO_ID && file->cursor < rows->count;
    int64_t *ids = nullptr;
    const char **names = nullptr;
    uint64_t *file_rows = TRY_NEW(arena, uint64_t, missing_count);
    if (rows->ids || uses_reserved_ids)
        NEW(arena, ids, missing_count);
    if (rows->names)
        NEW(arena, names, missing_count);
    for (uint64_t row = 0, i = 0; row < rows->count; row++) {
        if (stored_ids[row] != NO_ID)
            continue;
        if (names)
            names[i] = rows->names[row];
        if (rows->ids) {
            ids[i] = rows->ids[row];
        } else if (ids && row >= file->cursor) {
            ids[i] = file->first_id + (int64_t)row;
        } else if (ids) {
            TRY(allocate_ids(*highest_id, 1, &ids[i]));
            *highest_id = ids[i];
        }
        file_rows[i++] = row;
    }
    vector_input *input = TRY_ALLOC(arena_copy(arena, self->input, sizeof *input));
    input->count = missing_count;
    input->file_rows = file_rows;
    self->input = input;
    self->items = (row_keys){.count = missing_count, .ids = ids, .names = names};
    self->assigns_ids = !ids;
    self->stored_ids = stored_ids;
    self->omitted_count = stored_count;
    return VIDX_OK;
}

/* Excludes the rows that an earlier add of the file stored, and that have not been removed. */
static vidx_status exclude_stored_rows(const write_transaction *transaction, vector_task *self,
                                       int64_t *highest_id) {
    file_task *file = self->file;
    /* Rows count as stored only if their data files are still there. */
    TRY(snapshot_load(transaction->index, transaction->call, transaction->base, LOAD_ITEMS));
    uint64_t item_count = count_task_items(transaction->base, file->id), stored_count = 0;
    if (file->has_same_content && file->first_id != NO_ID && item_count == file->cursor) {
        resume_task(self, item_count);
        return VIDX_OK;
    }
    int64_t *stored_ids = TRY_NEW(transaction->arena, int64_t, file->rows.count);
    TRY(match_stored_rows(transaction, file, stored_ids));
    for (uint64_t row = 0; row < file->rows.count; row++)
        stored_count += stored_ids[row] != NO_ID;
    if (!stored_count) {
        file->id = 0; /* a new task, so that a path that is reused for batches stays fast */
        return VIDX_OK;
    }
    if (stored_count != item_count || !can_resume(self, stored_ids, stored_count, *highest_id))
        return omit_stored_rows(transaction->arena, self, stored_ids, stored_count, highest_id);
    resume_task(self, stored_count);
    if (self->assigns_ids && file->rows.count > file->total) {
        TRY(allocate_ids(*highest_id, file->rows.count - file->total, &(int64_t){}));
        *highest_id += (int64_t)(file->rows.count - file->total);
    }
    return VIDX_OK;
}

/* Decides which rows each task adds, and assigns their ids. */
static vidx_status select_rows(const write_transaction *transaction, vector_task *tasks,
                               size_t task_count) {
    int64_t highest_id = transaction->state.highest_id;
    FOR_EACH (self, tasks, task_count) {
        if (self->file && self->file->duplicate_of)
            continue;
        if (self->file && self->file->id)
            TRY(exclude_stored_rows(transaction, self, &highest_id));
        if (self->assigns_ids && !self->has_reserved_ids) {
            TRY(allocate_ids(highest_id, self->items.count, &self->items.first_id));
            highest_id += (int64_t)self->items.count;
        }
    }
    return VIDX_OK;
}

/* Without explicit ids, an item that replaces another by name inherits its id. */
static vidx_status check_conflicts(const add_context *add, vector_task *self,
                                   uint64_t *replaced_count) {
    const write_transaction *transaction = add->transaction;
    row_keys *items = &self->items;
    int64_t *ids = nullptr;
    if (items->names && !items->ids)
        NEW(transaction->arena, ids, items->count);
    for (uint64_t row = 0; (items->names || items->ids) && row < items->count; row++) {
        const char *name = items->names ? items->names[row] : nullptr;
        int64_t existing_id = name ? find_item_by_name(transaction->catalog, name, nullptr) : NO_ID;
        if (ids)
            ids[row] = existing_id == NO_ID ? get_row_id(items, row) : existing_id;
        if (row >= self->cursor)
            TRY(check_conflict(add, ids ? NO_ID : items->ids[row], name, existing_id,
                               replaced_count));
    }
    if (ids)
        items->ids = ids;
    return VIDX_OK;
}

/* An add with explicit ids may have used some that an unfinished task had reserved. */
static vidx_status check_reserved_ids(const add_context *add, const vector_task *self) {
    uint64_t replaced_count = 0;
    for (uint64_t row = self->cursor; row < self->items.count; row++)
        TRY(check_conflict(add, get_row_id(&self->items, row), nullptr, NO_ID, &replaced_count));
    return VIDX_OK;
}

static vidx_status plan_tasks(const add_context *add, vector_task *tasks, size_t count,
                              uint64_t *pending_count) {
    const write_transaction *transaction = add->transaction;
    uint64_t replaced_count = 0;
    FOR_EACH (self, tasks, count) {
        if (self->file && self->file->duplicate_of) {
            file_task *file = self->file;
            *self = tasks[file->duplicate_of - tasks->file];
            self->file = file;
            self->cursor = self->items.count;
            continue;
        }
        TRY(check_conflicts(add, self, &replaced_count));
        *pending_count += self->items.count - self->cursor;
    }
    return check_capacity(transaction, *pending_count - replaced_count);
}

static vidx_status prepare_tasks(add_context *add, const vector_input *inputs, size_t count,
                                 vector_task *tasks) {
    const write_transaction *transaction = add->transaction;
    uint64_t total = 0;
    FOR_EACH (input, inputs, count)
        total += input->count;
    const int64_t *ids;
    const char *const *names;
    TRY(read_id_and_name_lists(transaction->arena, &add->options, total, &ids, &names));
    file_task *files = nullptr;
    if (inputs->file.path)
        NEW(transaction->arena, files, count);
    for (size_t i = 0, first = 0; i < count; first += inputs[i++].count) {
        tasks[i] = (vector_task){.input = &inputs[i],
                                 .assigns_ids = !ids,
                                 .items = {.count = inputs[i].count,
                                           .ids = ids ? ids + first : nullptr,
                                           .names = names ? names + first : nullptr}};
        if (files) {
            files[i] = (file_task){
                .input = &inputs[i], .rows = tasks[i].items, .group = add->options.group};
            tasks[i].file = &files[i];
            TRY(identify_file(transaction, &files[i]));
        } else {
            TRY(vector_input_validate(transaction->call, &transaction->instance, &inputs[i],
                                      nullptr));
        }
    }
    if (files)
        TRY(READ_TRANSACTION(transaction->catalog,
                             find_file_tasks(transaction->catalog, files, count)));
    TRY(select_rows(transaction, tasks, count));
    return allocate_reported_ids(add, total);
}

/* Appends the ids of the task's rows that are in the index, in input order. Returns their end. */
static int64_t *append_ids(const vector_task *self, int64_t *ids) {
    for (uint64_t row = 0, item = 0; row < self->omitted_count + self->items.count; row++) {
        if (self->stored_ids && self->stored_ids[row] != NO_ID)
            *ids++ = self->stored_ids[row];
        else if (item < self->cursor)
            *ids++ = get_row_id(&self->items, item++);
    }
    return ids;
}

vidx_status add_vector_inputs(add_context *add, const vector_input *inputs, size_t count) {
    write_transaction *transaction = add->transaction;
    if (add->options.root)
        return fail(VIDX_BAD_CONFIG, "a root applies to photos, not to vectors");
    uint64_t pending_count = 0;
    vector_task *tasks = TRY_NEW(transaction->arena, vector_task, count);
    TRY(resolve_schema(add, inputs));
    TRY(prepare_tasks(add, inputs, count, tasks));
    bool reads_catalog = tasks->items.names != nullptr;
    if (reads_catalog)
        catalog_begin(transaction->catalog, false);
    vidx_status plan_status = plan_tasks(add, tasks, count, &pending_count);
    TRY(reads_catalog ? catalog_end(transaction->catalog, plan_status) : plan_status);
    FOR_EACH (self, tasks, count)
        if (self->assigns_ids && self->has_reserved_ids)
            TRY(check_reserved_ids(add, self));

    size_t started_count;
    vidx_status status = ingest_vectors(add, tasks, count, pending_count, &started_count);
    int64_t *next_id = add->report->ids;
    FOR_EACH (self, tasks, started_count) {
        add->report->unchanged += self->omitted_count + self->cursor;
        if (next_id)
            next_id = append_ids(self, next_id);
    }
    add->report->unchanged -= add->report->added;
    TRY(status);
    if (pending_count || !transaction->has_new_settings)
        return VIDX_OK;
    /* An empty first add still stores the dimension. */
    return commit_state(transaction);
}
