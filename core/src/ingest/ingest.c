#include "ingest/ingest.h"

#include "base/string_list.h"
#include "ingest/conflicts.h"
#include "plugin/backend.h"
#include "write/commit.h"

static vidx_status write_vectors(void *argument, asset_writer *out) {
    const item_batch *batch = argument;
    for (uint32_t offset = 0; offset < batch->items.count;) {
        SCOPED_ARENA(scope);
        uint32_t row_count =
            (uint32_t)vidx_min(get_block_row_count(batch->vectors), batch->items.count - offset);
        const float *vectors;
        TRY(vector_input_read(&scope, batch->vectors, batch->first_row + offset, row_count,
                              &vectors));
        TRY(asset_write(out, vectors, sizeof *vectors * row_count * batch->vectors->dimension));
        offset += row_count;
        out->call->done += row_count;
    }
    return VIDX_OK;
}

static vidx_status build_locally(segment_builder *, write_transaction *transaction,
                                 const item_batch *batch, built_segment *built) {
    return batch->vectors
               ? build_segment(transaction, &batch->items, write_vectors, (void *)batch, built)
               : build_segment_from_memory(transaction, &batch->items, built);
}

segment_builder local_segment_builder = {.build = build_locally};

typedef struct prepared_batch {
    item_batch batch;
    built_segment segment;
    const float *buffered_vectors; /* for the write buffer, instead of `segment` */
} prepared_batch;

static vidx_status record_batch(add_context *context, const prepared_batch *prepared,
                                int64_t task_id, uint64_t *replaced_count) {
    write_transaction *transaction = context->transaction;
    const item_batch *batch = &prepared->batch;
    int64_t segment_id =
        prepared->buffered_vectors ? 0 : record_segment(transaction, &prepared->segment);
    row_range range = {.task_id = task_id};
    transaction->state.fresh_items += batch->items.count;
    for (uint32_t row = 0; row < batch->items.count; row++) {
        int64_t id = vidx_item_id(&batch->items, row);
        const char *name = batch->names ? batch->names[row] : nullptr;
        const char *group = batch->groups ? batch->groups[row] : context->options.group;
        if (context->options.replace)
            TRY(delete_conflicting_items(context, id, name, &group, replaced_count));
        if (name)
            catalog_insert(
                transaction->catalog,
                &(labels_row){id, name,
                              batch->source_hashes ? batch->source_hashes[row] : (digest){}});
        if (id > transaction->state.highest_id)
            transaction->state.highest_id = id;
        if (prepared->buffered_vectors) {
            record_buffered_item(transaction, id, group, task_id,
                                 prepared->buffered_vectors +
                                     (size_t)row * transaction->state.schema.dimension);
            continue;
        }
        if (range.row_count && !is_same_string(group, range.group)) {
            record_row_range(transaction, segment_id, &range);
            range = (row_range){row, .task_id = task_id};
        }
        range.group = group;
        range.row_count++;
    }
    if (range.row_count)
        record_row_range(transaction, segment_id, &range);
    return VIDX_OK;
}

static vidx_status commit_batches(item_source *source, const prepared_batch *batches,
                                  size_t batch_count) {
    add_context *context = source->context;
    uint64_t added_count = 0, replaced_count = 0;
    vidx_status status = VIDX_OK;
    catalog_begin(context->transaction->catalog, true);
    int64_t task_id = source->record_progress ? source->record_progress(source) : 0;
    for (size_t i = 0; i < batch_count && status == VIDX_OK; i++) {
        status = record_batch(context, &batches[i], task_id, &replaced_count);
        added_count += batches[i].batch.items.count;
    }
    TRY((batches->buffered_vectors ? transaction_commit_to_journal
                                   : transaction_commit)(context->transaction, status));
    context->report->added += added_count;
    context->report->replaced += replaced_count;
    source->acknowledge(source);
    return VIDX_OK;
}

static vidx_status prepare_batch(const add_context *context, memory_arena *arena, bool is_buffered,
                                 prepared_batch *prepared) {
    const item_batch *batch = &prepared->batch;
    if (!is_buffered)
        return context->builder->build(context->builder, context->transaction, batch,
                                       &prepared->segment);
    prepared->buffered_vectors = (const float *)batch->items.payload;
    return batch->vectors ? vector_input_read(arena, batch->vectors, batch->first_row,
                                              batch->items.count, &prepared->buffered_vectors)
                          : VIDX_OK;
}

vidx_status ingest_items(item_source *source) {
    const add_context *context = source->context;
    write_transaction *transaction = context->transaction;
    if (!source->item_count)
        return VIDX_OK;
    bool is_buffered = source->allows_buffering &&
                       source->item_count <=
                           get_write_buffer_config(transaction->call, &transaction->instance).items;
    if (!is_buffered && !transaction->base->segment_count)
        TRY(source->train(source));
    if (!is_buffered && context->builder->submit)
        TRY(source->submit_jobs(source));
    call_begin_phase(transaction->call, "adding", source->item_count);
    uint32_t max_count = is_buffered ? UINT32_MAX : get_segment_capacity(&transaction->instance);
    for (;;) {
        SCOPED_ARENA(scope);
        prepared_batch *batches = nullptr;
        size_t batch_count = 0;
        do {
            prepared_batch next = {};
            TRY(source->read_batch(source, &scope, max_count, &next.batch));
            if (!next.batch.items.count)
                return VIDX_OK;
            TRY(prepare_batch(context, &scope, is_buffered, &next));
            APPEND(&scope, batches, batch_count, next);
        } while (batches[batch_count - 1].batch.commits_with_next);
        TRY(commit_batches(source, batches, batch_count));
    }
}

vidx_status allocate_reported_ids(add_context *add, uint64_t count) {
    if (add->options.report_ids)
        add->report->ids = TRY_ALLOC(heap_allocate_zeroed(count, sizeof(int64_t)));
    return VIDX_OK;
}
