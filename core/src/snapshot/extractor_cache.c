#include "snapshot/extractor_cache.h"

#include "base/mapping.h"
#include "snapshot/handle.h"

typedef struct cached_extractor {
    ref_counted header;
    digest key;
    component config;
    extractor_instance instance;
} cached_extractor;

static digest hash_config(const component *config) {
    hasher state = hash_start();
    hash_add_string(&state, config->plugin.manifest->name);
    FOR_EACH (value, config->values, config->plugin.header.parameter_count)
        hash_add_string(&state, value->text);
    return hash_finish(&state);
}

static vidx_status open_copy(const call_context *call, const component *config,
                             cached_extractor *self) {
    memory_arena *arena = &self->header.arena;
    uint32_t count = config->plugin.header.parameter_count;
    self->config = *config;
    NEW(arena, self->config.children, count);
    NEW(arena, self->config.values, count);
    for (uint32_t i = 0; i < count; i++) {
        self->config.values[i] = config->values[i];
        self->config.values[i].text = TRY_ALLOC(arena_copy_string(arena, config->values[i].text));
    }
    return extractor_open(arena, START_CHILD_CALL(call, call->observer), &self->config,
                          &self->instance);
}

/* Needs the handle's extractor_lock. */
static vidx_status update_cache(vidx_index *index, const call_context *call,
                                const component *config) {
    digest key = hash_config(config);
    if (index->extractor && digest_equal(&index->extractor->key, &key) &&
        mappings_are_intact(&index->extractor->header.arena))
        return VIDX_OK;
    cached_extractor *entry = TRY_ALLOC(ref_counted_new(sizeof *entry));
    entry->key = key;
    vidx_status status = open_copy(call, config, entry);
    release_reference(status == VIDX_OK ? atomic_exchange(&index->extractor, entry) : entry);
    return status;
}

vidx_status acquire_extractor(vidx_index *index, memory_arena *arena, call_context *call,
                              const component *config, extractor_instance *self) {
    if (!config)
        return extractor_open(arena, call, nullptr, self);
    index = get_source_index(index);
    TRY(acquire_polled_lock(&index->extractor_lock, call));
    vidx_status status = update_cache(index, call, config);
    cached_extractor *entry = status == VIDX_OK ? retain_reference(index->extractor) : nullptr;
    index->extractor_lock = 0;
    if (!entry)
        return status;
    *self = entry->instance;
    return arena_defer(arena, release_reference, entry);
}

vidx_status resolve_stored_extractor(const vidx_index *index, memory_arena *arena,
                                     const settings *stored, component **config) {
    config_sources sources = get_stored_sources(index, stored);
    return resolve_extractor(arena, &sources, NO_EXTRACTOR, &(settings){}, config);
}
