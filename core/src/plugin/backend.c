#include "plugin/backend.h"

#include "plugin/metrics.h"

#include <math.h>

/* Bounds a backend's memory use during a build. */
constexpr uint64_t MAX_SEGMENT_VECTOR_BYTES = 1 << 30;

vidx_status prepare_backend(call_context *call, backend_instance *instance) {
    SCOPED_ARENA(scope);
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &scope, instance);
    const vidx_backend *backend = context->backend;
    if (backend->item_type != instance->schema.item_type)
        return fail(VIDX_BAD_INPUT, "%s takes %s, and these items are %s",
                    instance->config.backend->plugin.manifest->name,
                    get_item_type_name(backend->item_type),
                    get_item_type_name(instance->schema.item_type));
    instance->schema.size = sizeof instance->schema;
    instance->schema.metric = instance->config.metric;
    if (backend->fingerprint) {
        backend->fingerprint(context, instance->schema.fingerprint);
    } else {
        hasher state = hash_start();
        hash_add_string(&state, get_metric_name(instance->config.metric));
        hash_component(instance->config.backend, &state);
        memcpy(instance->schema.fingerprint, hash_finish(&state).bytes, sizeof(digest));
    }
    if (!backend->admit || !instance->schema.dimension)
        return VIDX_OK;
    uint32_t row = 0;
    return backend->admit(context, &(vidx_items){.size = sizeof(vidx_items)}, &row);
}

vidx_status validate_vector(const vidx_kernels *kernels, const vidx_schema *schema,
                            const float *vector) {
    float max_magnitude = kernels->largest(vector, 1, schema->dimension, 0);
    if (!isfinite(max_magnitude))
        return fail(VIDX_BAD_INPUT, "vector has NaN, infinity or a value too large for float32");
    if (max_magnitude == 0 && schema->metric == VIDX_COSINE)
        return fail(VIDX_BAD_INPUT,
                    "vector is all zeros, which is invalid with index.metric=cosine");
    return VIDX_OK;
}

static vidx_status find_invalid_item(const vidx_context *context, const vidx_items *items,
                                     uint32_t *row) {
    const vidx_kernels *kernels = vidx_kernels_at(context->simd);
    const vidx_schema *schema = context->schema;
    for (*row = 0; schema->item_type == VIDX_VECTORS && *row < items->count; ++*row)
        TRY(validate_vector(kernels, schema, vidx_vectors(context, items, *row, 1)));
    *row = 0;
    return context->backend->admit ? context->backend->admit(context, items, row) : VIDX_OK;
}

vidx_status validate_items(call_context *call, const backend_instance *instance,
                           const vidx_items *items, uint64_t first_row) {
    SCOPED_ARENA(scope);
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &scope, instance);
    uint32_t row;
    vidx_status status = find_invalid_item(context, items, &row);
    return call_get_outcome(call, add_error_context(status, "row %" PRIu64, first_row + row));
}

vidx_tail_shape get_write_buffer_config(call_context *call, const backend_instance *instance) {
    SCOPED_ARENA(scope);
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &scope, instance);
    const vidx_backend *backend = context->backend;
    if (!backend->tail_shape || instance->schema.item_type != VIDX_VECTORS)
        return (vidx_tail_shape){};
    vidx_tail_shape config = backend->tail_shape(context);
    return (vidx_tail_shape){config.items, backend->sketch ? config.sketch_bytes : 0};
}

uint32_t get_segment_capacity(const backend_instance *instance) {
    if (instance->schema.item_type != VIDX_VECTORS)
        return instance->config.segment_items;
    return (uint32_t)vidx_min(instance->config.segment_items,
                              MAX_SEGMENT_VECTOR_BYTES / vidx_unit_bytes(&instance->schema));
}

bool have_same_fingerprint(const vidx_schema *a, const vidx_schema *b) {
    return memcmp(a->fingerprint, b->fingerprint, VIDX_SHA256_BYTES) == 0;
}

bool have_same_items(const vidx_schema *a, const vidx_schema *b) {
    return a->item_type == b->item_type && a->dimension == b->dimension &&
           memcmp(a->extractor_fingerprint, b->extractor_fingerprint, VIDX_SHA256_BYTES) == 0;
}

bool have_same_backend(const vidx_schema *a, const vidx_schema *b) {
    return have_same_items(a, b) && have_same_fingerprint(a, b);
}
