#include "formats/extraction.h"

#include "base/files.h"
#include "formats/array_file.h"

static vidx_status open_feature_set(memory_arena *arena, const char *path, uint32_t dimension,
                                    array_file *file) {
    TRY(array_open(arena, path, nullptr, file));
    if (file->element.kind != KIND_UNSIGNED || file->element.bytes != 1 || file->one_dimensional ||
        file->columns < 1 || file->columns > VIDX_MAX_DIMENSION)
        return fail(
            VIDX_BAD_INPUT,
            "%s: the array is %" PRIu64 " x %" PRIu64
            " of type %c%d, expected a feature set: a uint8 array with one descriptor per row",
            path, file->rows, file->columns, file->element.kind, file->element.bytes);
    if (dimension && file->columns != dimension)
        return fail(VIDX_BAD_INPUT, "%s: descriptor size is %" PRIu64 " bytes, expected %u", path,
                    file->columns, dimension);
    return VIDX_OK;
}

vidx_status inspect_feature_sets(extractor_instance *self, const char *const *paths, size_t count) {
    for (size_t i = 0; !self->component && i < count; i++) {
        SCOPED_ARENA(scope);
        array_file file;
        TRY(open_feature_set(&scope, paths[i], self->schema.dimension, &file));
        self->schema.dimension = (uint32_t)file.columns;
    }
    return VIDX_OK;
}

typedef struct extraction_loop {
    memory_arena *arena;
    call_context *context;
    const extractor_instance *extractor;
    const char *const *paths;
    extraction_result *results;
    bool may_skip;
    size_t count, batch_count;
} extraction_loop;

static vidx_status read_feature_set(const extraction_loop *loop, const char *path, byte_span *set) {
    array_file file;
    TRY(open_feature_set(loop->arena, path, loop->extractor->schema.dimension, &file));
    uint8_t *bytes = TRY_ALLOC(arena_allocate(loop->arena, file.rows, file.columns));
    *set = (byte_span){bytes, file.rows * file.columns};
    return array_read_elements(&file, 0, file.rows, bytes);
}

static vidx_status begin_file(const extraction_loop *loop, const char *path, uint8_t *prepared,
                              extraction_result *result) {
    SCOPED_ARENA(scope);
    byte_span file;
    *result = (extraction_result){};
    TRY(read_entire_file(&scope, path, &file));
    result->source = hash_bytes(file.bytes, file.length);
    if (!loop->extractor->component)
        return read_feature_set(loop, path, &result->data);
    return add_error_context(
        begin_item(loop->arena, loop->context, loop->extractor, file, prepared, &result->data),
        "%s", path);
}

static vidx_status skip_if_unreadable(const extraction_loop *loop, vidx_status status,
                                      extraction_result *result) {
    if (status != VIDX_BAD_INPUT && status != VIDX_LIMIT && status != VIDX_NOT_FOUND &&
        status != VIDX_IO_ERROR)
        return status;
    if (!loop->may_skip)
        return VIDX_BAD_INPUT;
    result->error_message = TRY_PRINTF(loop->arena, "skipped %s", get_error_message());
    return VIDX_OK;
}

static vidx_status extract_batch(void *argument, size_t batch, uint32_t) {
    SCOPED_ARENA(scope);
    const extraction_loop *loop = argument;
    const extractor_instance *extractor = loop->extractor;
    size_t first = batch * loop->count / loop->batch_count,
           end = (batch + 1) * loop->count / loop->batch_count, readable_count = 0;
    uint8_t *prepared = TRY_ALLOC(arena_allocate(&scope, end - first, extractor->prepared_bytes));
    byte_span **items = TRY_NEW(&scope, byte_span *, end - first);
    for (size_t i = first; i < end; i++) {
        extraction_result *result = &loop->results[i];
        vidx_status status = begin_file(
            loop, loop->paths[i], prepared + readable_count * extractor->prepared_bytes, result);
        TRY(skip_if_unreadable(loop, status, result));
        if (status == VIDX_OK)
            items[readable_count++] = &result->data;
    }
    TRY(finish_items(loop->arena, loop->context, extractor, prepared, items, readable_count));
    loop->context->done += end - first;
    return VIDX_OK;
}

vidx_status extract_files(memory_arena *arena, call_context *context,
                          const extractor_instance *self, const char *const *paths, size_t count,
                          bool may_skip, extraction_result *results) {
    uint64_t max_batch_size =
        vidx_max(1, self->component ? self->component->plugin.extractor.finish_batch : 1);
    /* Each thread gets the same number of batches. */
    size_t batch_count =
        vidx_min(count, vidx_round_up(vidx_divide_up(count, max_batch_size), context->threads));
    extraction_loop loop = {arena, context, self, paths, results, may_skip, count, batch_count};
    TRY(run_parallel(context, batch_count, extract_batch, &loop));
    FOR_EACH (result, results, count)
        if (result->error_message)
            call_warn(context, "%s", result->error_message);
    return VIDX_OK;
}

void warn_if_featureless(const call_context *context, const char *path,
                         const extraction_result *result) {
    if (!result->data.length)
        call_warn(context, "%s has no features, so it cannot match any photo", path);
}
