#include "distributed/build_worker.h"

#include "base/directories.h"
#include "catalog/labels.h"
#include "distributed/derived_index.h"
#include "formats/extraction.h"
#include "formats/vectors.h"
#include "plugin/backend.h"
#include "snapshot/extractor_cache.h"
#include "write/commit.h"

typedef struct batch_data {
    vidx_items items;
    name_record_list names;
} batch_data;

static vidx_status read_vectors(const write_transaction *owner, const vidx_batch *batch,
                                batch_data *out) {
    vector_input *input;
    const float *vectors;
    TRY(vector_inputs_open(owner->arena, &batch->vector_file, 1, "train", &input));
    if (owner->state.schema.item_type != VIDX_VECTORS ||
        input->dimension != owner->state.schema.dimension || batch->first_row > input->count ||
        batch->count > input->count - batch->first_row)
        return fail(VIDX_BAD_INPUT,
                    "%s has %" PRIu64
                    " rows of dimension %u, expected %u rows of dimension %u from row %" PRIu64,
                    batch->vector_file, input->count, input->dimension, batch->count,
                    owner->state.schema.dimension, batch->first_row);
    TRY(vector_input_read(owner->arena, input, batch->first_row, batch->count, &vectors));
    out->items = wrap_vector_items(vectors, batch->count);
    out->items.first_id = batch->first_id;
    out->items.ids = batch->ids;
    return VIDX_OK;
}

static vidx_status read_source_files(const write_transaction *owner, const vidx_batch *batch,
                                     batch_data *out) {
    memory_arena *arena = owner->arena;
    component *config;
    extractor_instance extractor;
    TRY(resolve_stored_extractor(owner->index, arena, &owner->base->stored, &config));
    TRY(acquire_extractor(owner->index, arena, owner->call, config, &extractor));
    TRY(inspect_feature_sets(&extractor, batch->photos, batch->count));
    TRY(check_extractor_schema(&extractor, &owner->state.schema));
    extraction_result *results = TRY_NEW(arena, extraction_result, batch->count);
    byte_span *item_data = TRY_NEW(arena, byte_span, batch->count);
    int64_t *ids = TRY_NEW(arena, int64_t, batch->count);
    TRY(extract_files(arena, owner->call, &extractor, batch->photos, batch->count, true, results));
    for (uint32_t i = 0; i < batch->count; i++) {
        if (results[i].error_message)
            continue;
        item_data[out->names.count] = results[i].data;
        ids[out->names.count] = batch->ids ? batch->ids[i] : batch->first_id + i;
        APPEND(arena, out->names.records, out->names.count,
               ((labels_row){i, batch->photos[i], results[i].source}));
    }
    TRY(concatenate_items(arena, &owner->state.schema, item_data, (uint32_t)out->names.count,
                          &out->items));
    out->items.ids = ids;
    return VIDX_OK;
}

static vidx_status write_output(const write_transaction *owner, const batch_data *data,
                                const char *path) {
    SCOPED_ARENA(scope);
    write_transaction *output;
    built_segment built;
    TRY(begin_derived_index(owner, path, false, &scope, &output));
    if (data->items.count)
        TRY(build_segment_from_memory(output, &data->items, &built));
    catalog_begin(output->catalog, true);
    if (data->items.count)
        record_row_range(output, record_segment(output, &built),
                         &(row_range){.row_count = data->items.count});
    write_name_records(output->catalog, &data->names);
    return transaction_commit(output, VIDX_OK);
}

static vidx_status check_batch(const write_transaction *owner, const vidx_batch *batch) {
    if (!owner->state.schema.item_type)
        return fail(VIDX_BAD_CONFIG,
                    "%s has no schema, so it is not the template index (kit) of an add",
                    owner->index->path);
    if (!batch->vector_file == !batch->photos || !batch->count ||
        batch->count > get_segment_capacity(&owner->instance))
        return fail(
            VIDX_BAD_CONFIG,
            "vidx_batch.count is %u, expected 1 to %u with exactly one of photos and vector_file",
            batch->count, get_segment_capacity(&owner->instance));
    if (batch->ids)
        return check_ids(batch->ids, batch->count);
    if (batch->first_id < 0 || batch->first_id > INT64_MAX - (batch->count - 1))
        return fail(VIDX_BAD_INPUT,
                    "vidx_batch has %u ids from %" PRId64 ", expected ids from 0 to 2^63-1",
                    batch->count, batch->first_id);
    return VIDX_OK;
}

vidx_status build_batch(vidx_index *index, call_context *call, vidx_batch batch,
                        const char *output_path) {
    SCOPED_ARENA(scope);
    write_transaction *owner;
    batch_data data = {};
    const char *temporary_path;
    /* No warnings: the coordinator retries an unreadable file, and reports it then. */
    vidx_observer observer = {index->observer.progress, nullptr, index->observer.user};
    call->observer = &observer;
    TRY(transaction_begin(index, call, &scope, LOAD_BACKEND, &owner));
    TRY(check_batch(owner, &batch));
    TRY((batch.photos ? read_source_files : read_vectors)(owner, &batch, &data));
    TRY(validate_items(call, &owner->instance, &data.items, batch.first_row));
    TRY(reserve_temporary_directory(&scope, output_path, &temporary_path));
    TRY(write_output(owner, &data, temporary_path));
    /* An output from an earlier attempt at this batch is equivalent. */
    if (rename(temporary_path, output_path) != 0 && errno != ENOTEMPTY && errno != EEXIST)
        return fail_io("cannot create %s", output_path);
    return VIDX_OK;
}
