#include "plugin/extractor.h"

#include "base/mapping.h"
#include "plugin/host.h"
#include "plugin/metrics.h"

vidx_status extractor_open(memory_arena *arena, call_context *call,
                           const component *plugin_component, extractor_instance *self) {
    *self = (extractor_instance){
        .component = plugin_component,
        .arena = arena,
        .name = NO_EXTRACTOR,
        .schema = {.size = sizeof(vidx_schema), .item_type = VIDX_FEATURE_SETS}};
    if (!plugin_component)
        return VIDX_OK;
    const vidx_extractor *vtable = &plugin_component->plugin.extractor;
    vidx_context *context = MAKE_EXTRACTOR_CONTEXT(call, arena, plugin_component);
    vidx_extraction extraction = {.size = sizeof extraction};
    self->name = plugin_component->plugin.manifest->name + strlen(EXTRACTOR_PREFIX);
    TRY(add_error_context(vtable->open(context, &extraction), "the extractor %s", self->name));
    if (vtable->close)
        TRY(arena_defer(arena, vtable->close, extraction.state));
    if (extraction.dimension < 1 || extraction.dimension > VIDX_MAX_DIMENSION ||
        (extraction.has_keypoints &&
         (vtable->item_type == VIDX_VECTORS || extraction.dimension % sizeof(float))))
        return fail(VIDX_BAD_PLUGIN,
                    "the extractor %s has dimension %u, expected 1 to %d; keypoints require "
                    "feature sets and a multiple of 4",
                    self->name, extraction.dimension, VIDX_MAX_DIMENSION);
    self->state = extraction.state;
    self->prepared_bytes = extraction.prepared_bytes;
    self->schema.item_type = vtable->item_type;
    self->schema.dimension = extraction.dimension;
    self->schema.has_keypoints = extraction.has_keypoints;
    hasher state = hash_start();
    hash_component(plugin_component, &state);
    hash_add(&state, extraction.model_hash, sizeof extraction.model_hash);
    hash_add(&state, &plugin_component->plugin.library_hash, sizeof(digest));
    memcpy(self->schema.extractor_fingerprint, hash_finish(&state).bytes, VIDX_SHA256_BYTES);
    return VIDX_OK;
}

vidx_status check_same_schema(const vidx_schema *index, const char *index_extractor,
                              const vidx_schema *input, const char *input_extractor) {
    if (index->item_type != input->item_type)
        return fail(VIDX_BAD_INPUT, "the index takes %s, and the input has %s",
                    get_item_type_name(index->item_type), get_item_type_name(input->item_type));
    const digest *index_hash = (const digest *)index->extractor_fingerprint;
    const digest *input_hash = (const digest *)input->extractor_fingerprint;
    if (!digest_equal(index_hash, input_hash))
        return fail(VIDX_BAD_INPUT,
                    "the index has the extractor %s (fingerprint %.12s), and the input "
                    "has %s (fingerprint %.12s)%s",
                    index_extractor, format_digest(index_hash).text, input_extractor,
                    format_digest(input_hash).text,
                    strcmp(index_extractor, input_extractor) == 0
                        ? ". Its model has changed: restore the old one, or extract the files "
                          "again by setting extract.kind in `vidx rebuild`"
                        : "");
    if (index->dimension != input->dimension)
        return fail(VIDX_BAD_INPUT, "the input has dimension %u, and the index has %u",
                    input->dimension, index->dimension);
    return VIDX_OK;
}

vidx_status check_extractor_schema(const extractor_instance *self, const vidx_schema *index) {
    return check_same_schema(index, self->name, &self->schema, self->name);
}

/* Copies `features` in their stored layout: the descriptors, then the keypoints. */
static vidx_status copy_features(memory_arena *arena, const extractor_instance *self,
                                 const vidx_features *features, byte_span *item) {
    const vidx_schema *schema = &self->schema;
    if (!mappings_are_intact(self->arena))
        return fail(VIDX_CORRUPT, "the model of the extractor %s: " MAPPING_FAULT_MESSAGE,
                    self->name);
    if (schema->item_type == VIDX_VECTORS && features->count != 1)
        return fail(VIDX_BAD_PLUGIN, "the extractor %s returned %zu vectors, expected 1",
                    self->name, (size_t)features->count);
    uint8_t *bytes = TRY_ALLOC(arena_allocate(arena, features->count, vidx_unit_bytes(schema)));
    *item = (byte_span){bytes, features->count * vidx_unit_bytes(schema)};
    size_t keypoint_bytes = schema->has_keypoints ? features->count * sizeof(vidx_keypoint) : 0;
    if (item->length)
        memcpy(bytes, features->descriptors, item->length - keypoint_bytes);
    if (keypoint_bytes)
        memcpy(bytes + item->length - keypoint_bytes, features->keypoints, keypoint_bytes);
    return VIDX_OK;
}

vidx_status begin_item(memory_arena *arena, call_context *call, const extractor_instance *self,
                       byte_span file, uint8_t *prepared, byte_span *item) {
    SCOPED_ARENA(scope);
    const vidx_extractor *vtable = &self->component->plugin.extractor;
    vidx_context *context = MAKE_EXTRACTOR_CONTEXT(call, &scope, self->component);
    vidx_features features = {};
    TRY(vtable->extract(context, self->state, file.bytes, file.length, &features));
    if (!vtable->finish)
        return copy_features(arena, self, &features, item);
    memcpy(prepared, features.descriptors, self->prepared_bytes);
    return VIDX_OK;
}

vidx_status finish_items(memory_arena *arena, call_context *call, const extractor_instance *self,
                         const uint8_t *prepared, byte_span **items, size_t count) {
    SCOPED_ARENA(scope);
    if (!count || !self->component || !self->component->plugin.extractor.finish)
        return VIDX_OK;
    vidx_context *context = MAKE_EXTRACTOR_CONTEXT(call, &scope, self->component);
    vidx_features *features = TRY_NEW(&scope, vidx_features, count);
    TRY(self->component->plugin.extractor.finish(context, self->state, prepared, count, features));
    for (size_t i = 0; i < count; i++)
        TRY(copy_features(arena, self, &features[i], items[i]));
    return VIDX_OK;
}

vidx_status extract_bytes(memory_arena *arena, call_context *call, const extractor_instance *self,
                          byte_span file, byte_span *item) {
    if (!self->component)
        return fail(VIDX_BAD_CONFIG,
                    "this index has no extractor, so it cannot search with a photo");
    SCOPED_ARENA(scope);
    uint8_t *prepared = TRY_ALLOC(arena_allocate(&scope, 1, self->prepared_bytes));
    TRY(begin_item(arena, call, self, file, prepared, item));
    return finish_items(arena, call, self, prepared, &item, 1);
}

vidx_status extract_text(memory_arena *arena, call_context *call, const extractor_instance *self,
                         const char *text, byte_span *item) {
    if (!self->component || !self->component->plugin.extractor.extract_text)
        return fail(VIDX_BAD_CONFIG, "this index's extractor (%s) cannot embed text", self->name);
    if (!text[strspn(text, " \t\r\n")])
        return fail(VIDX_BAD_INPUT, "the text is empty");
    SCOPED_ARENA(scope);
    vidx_context *context = MAKE_EXTRACTOR_CONTEXT(call, &scope, self->component);
    vidx_features features = {};
    TRY(self->component->plugin.extractor.extract_text(context, self->state, text, strlen(text),
                                                       &features));
    return copy_features(arena, self, &features, item);
}
