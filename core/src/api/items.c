/* Reading, scoring and previewing items' stored data. */
#include "base/files.h"
#include "base/paths.h"
#include "catalog/labels.h"
#include "plugin/backend.h"
#include "plugin/metrics.h"
#include "snapshot/extractor_cache.h"
#include "snapshot/refresh.h"

vidx_status vidx_get(vidx_index *index, const int64_t *ids, size_t count,
                     vidx_original_visitor visitor, void *user_data) {
    SCOPED_ARENA(scope);
    snapshot *current;
    TRY(check_ids(ids, count));
    TRY(acquire_snapshot(index, START_CALL(index), LOAD_ITEMS, &scope, &current));
    const vidx_schema *schema = &current->state.schema;
    FOR_EACH (id, ids, count) {
        item_location location;
        byte_span item;
        if (!snapshot_find(current, *id, &location))
            return fail_unknown_id(*id);
        TRY(snapshot_get_item(current, location, &item));
        TRY(visitor(user_data, schema->item_type, item.bytes, item.length / vidx_unit_bytes(schema),
                    schema->dimension));
    }
    return snapshot_check_mappings(current);
}

typedef struct score_context {
    vidx_scorer scorer;
    double *scores;
} score_context;

static vidx_status score_item(void *user_data, vidx_item_type type, const void *values, size_t,
                              uint32_t dimension) {
    score_context *self = user_data;
    if (type != VIDX_VECTORS || dimension != self->scorer.dimension)
        return fail(VIDX_BAD_INPUT,
                    "the query is a vector of dimension %u, but the index has %s of dimension %u",
                    self->scorer.dimension, get_item_type_name(type), dimension);
    *self->scores++ = vidx_score(&self->scorer, values);
    return VIDX_OK;
}

vidx_status vidx_score_items(vidx_index *index, const float *query, uint32_t dimension,
                             const int64_t *ids, size_t count, double *scores) {
    SCOPED_ARENA(scope);
    snapshot *current;
    TRY(acquire_snapshot(index, START_CALL(index), LOAD_BACKEND, &scope, &current));
    vidx_schema schema = {.metric = current->shared->instance.schema.metric,
                          .dimension = dimension};
    if (dimension == current->state.schema.dimension &&
        current->state.schema.item_type == VIDX_VECTORS)
        TRY(add_error_context(validate_vector(vidx_kernels_at(index->simd), &schema, query),
                              "query"));
    score_context scoring = {
        vidx_scorer_for(&(vidx_context){.simd = index->simd, .schema = &schema}, query), scores};
    return vidx_get(index, ids, count, score_item, &scoring);
}

vidx_status vidx_thumbnail(vidx_index *index, int64_t id, uint32_t max_side, void **jpeg,
                           size_t *length) {
    SCOPED_ARENA(scope);
    snapshot *current;
    component *extractor;
    const char *name, *root;
    call_context *call = START_CALL(index);
    TRY(acquire_snapshot(index, call, LOAD_CATALOG, &scope, &current));
    TRY(resolve_stored_extractor(index, &scope, &current->stored, &extractor));
    if (!current->state.root || !extractor || !extractor->plugin.extractor.thumbnail)
        return fail(VIDX_BAD_CONFIG, "%s has no extractor that supports thumbnails", index->path);
    digest expected = {};
    TRY(READ_TRANSACTION(index->reader,
                         read_item_name(index->reader, &scope, id, &name, &expected)));
    if (!name)
        return fail_unknown_id(id);
    TRY(join_paths(&scope, index->path, current->state.root, &root));
    const char *path = TRY_PRINTF(&scope, "%s/%s", root, name);
    byte_span file;
    TRY(read_entire_file(&scope, path, &file));
    /* This also keeps an untrusted index from exposing files that were never added to it. */
    digest actual = hash_bytes(file.bytes, file.length);
    if (!digest_equal(&actual, &expected))
        return fail(VIDX_BAD_INPUT, "%s has changed since it was added", path);
    vidx_context *context = MAKE_EXTRACTOR_CONTEXT(call, &scope, extractor);
    const void *encoded;
    TRY(extractor->plugin.extractor.thumbnail(context, file.bytes, file.length, max_side, &encoded,
                                              length));
    *jpeg = TRY_ALLOC(heap_copy(encoded, *length));
    return VIDX_OK;
}
