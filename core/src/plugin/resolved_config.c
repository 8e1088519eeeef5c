#include "plugin/resolved_config.h"

#include "config/model_directory.h"
#include "config/parameter.h"
#include "plugin/index_section.h"
#include "plugin/metrics.h"
#include "plugin/settings_check.h"

typedef struct resolver {
    memory_arena *arena;
    const config_sources *sources;
    settings *persisted;
    component_list components;
} resolver;

static vidx_status reject_override(const setting *override, const char *stored) {
    fail(VIDX_BAD_CONFIG,
         "%s is %s in this index, not %s. It is fixed at creation: change it with `vidx rebuild`",
         override->key, stored, override->value);
    return add_setting_origin(VIDX_BAD_CONFIG, override);
}

static vidx_status resolve_value(resolver *self, const char *section,
                                 const vidx_parameter *parameter, vidx_value *value) {
    const char *key = TRY_PRINTF(self->arena, "%s.%s", section, parameter->name);
    const setting *override = settings_find(self->sources->user_settings, key);
    const char *stored = settings_get_value(self->sources->stored, key);
    bool is_build_time = !(parameter->flags & VIDX_QUERY_TIME);
    bool uses_stored = stored && is_build_time && self->sources->precedence != PREFER_USER;
    if (override)
        TRY(add_setting_origin(parameter_parse(section, parameter, override->value, value),
                               override));
    if (override && parameter->type == VIDX_FOLDER)
        TRY(canonicalize_model_directory(self->arena, override, &value->text));
    if (!override || uses_stored) {
        vidx_value user_value = *value;
        TRY(parameter_parse(section, parameter, stored ? stored : parameter->default_value, value));
        if (override && self->sources->precedence == REQUIRE_EQUAL &&
            !parameter_values_equal(parameter, &user_value, value))
            return reject_override(override, stored);
    }
    if (!is_build_time && !override && !stored)
        return VIDX_OK;
    return settings_put(self->arena, self->persisted, key, value->text, nullptr);
}

/* Whether `name`, which is "kind" or "kind/version", matches the persisted "kind/version". */
static bool matches_persisted_name(const char *name, const char *persisted) {
    size_t length = strlen(name);
    return prefix_equal_ignoring_case(name, persisted, length) &&
           (!persisted[length] || persisted[length] == '/');
}

/* Finds the plugin that the setting `key` names, and persists its name. Sets *entry to null if no
 * plugin is named. */
static vidx_status resolve_name(resolver *self, const char *key, const char *default_name,
                                vidx_role role, const manifest **entry) {
    const setting *override = settings_find(self->sources->user_settings, key);
    const char *stored = settings_get_value(self->sources->stored, key);
    bool uses_stored = stored && (!override || self->sources->precedence != PREFER_USER);
    if (uses_stored && override && self->sources->precedence == REQUIRE_EQUAL &&
        !matches_persisted_name(override->value, stored))
        return reject_override(override, stored);
    const char *name = uses_stored ? stored : override ? override->value : default_name;
    const char *prefix = role == VIDX_EXTRACTOR ? EXTRACTOR_PREFIX : "";
    *entry = nullptr;
    if (!name)
        return VIDX_OK;
    if (role == VIDX_EXTRACTOR && equal_ignoring_case(name, NO_EXTRACTOR))
        return settings_put(self->arena, self->persisted, key, NO_EXTRACTOR, nullptr);
    if (!prefix_equal_ignoring_case(name, prefix, strlen(prefix)))
        name = TRY_PRINTF(self->arena, "%s%s", prefix, name);
    vidx_status status = registry_find(self->sources->plugins, name, role, entry);
    if (status != VIDX_OK)
        return uses_stored
                   ? add_error_context(VIDX_UNSUPPORTED_VERSION, "this index needs %s", name)
                   : add_setting_origin(status, override);
    return settings_put(self->arena, self->persisted, key, (*entry)->name + strlen(prefix),
                        nullptr);
}

static vidx_status resolve_component(resolver *self, const manifest *entry, component **result) {
    if (find_component(&self->components, entry->kind))
        return fail(VIDX_BAD_CONFIG, "%s can appear only once in an index", entry->kind);
    if (self->components.count == MAX_COMPONENTS)
        return fail(VIDX_BAD_CONFIG, "an index can combine at most %zu backends", MAX_COMPONENTS);
    component *node = TRY_NEW(self->arena, component, 1);
    TRY(plugin_load(entry, &node->plugin));
    const vidx_plugin *header = &node->plugin.header;
    node->section = header->role == VIDX_EXTRACTOR ? "extract" : entry->kind;
    *result = self->components.components[self->components.count++] = node;
    NEW(self->arena, node->values, header->parameter_count);
    NEW(self->arena, node->children, header->parameter_count);
    for (uint32_t i = 0; i < header->parameter_count; i++) {
        const vidx_parameter *parameter = &header->parameters[i];
        if (parameter->type != VIDX_CHILD) {
            TRY(resolve_value(self, node->section, parameter, &node->values[i]));
            continue;
        }
        const manifest *child = nullptr;
        const char *key = TRY_PRINTF(self->arena, "%s.%s", node->section, parameter->name);
        TRY(resolve_name(self, key, parameter->default_value, VIDX_BACKEND, &child));
        if (!child)
            return fail(VIDX_BAD_PLUGIN, "%s names no backend", key);
        TRY(resolve_component(self, child, &node->children[i]));
        node->values[i].text = child->name;
    }
    return VIDX_OK;
}

static bool has_metric(const plugin *candidate, vidx_metric required) {
    const vidx_metric *metric = candidate->backend.metrics;
    while (*metric && *metric != required)
        metric++;
    return *metric;
}

/* Returns the outer backend's first metric that all of its children support. */
static vidx_metric get_default_metric(const resolver *self) {
    const vidx_metric *metrics = self->components.components[0]->plugin.backend.metrics;
    for (const vidx_metric *metric = metrics; *metric; metric++) {
        size_t supported_count = 0;
        while (supported_count < self->components.count &&
               has_metric(&self->components.components[supported_count]->plugin, *metric))
            supported_count++;
        if (supported_count == self->components.count)
            return *metric;
    }
    return metrics[0];
}

static void apply_limits(const plugin *inner, resolved_config *result) {
    const vidx_backend *backend = &inner->backend;
    if (!result->segment_items)
        result->segment_items = backend->segment_items;
    if (backend->capacity && (!result->capacity_limiter ||
                              backend->capacity < result->capacity_limiter->backend.capacity))
        result->capacity_limiter = inner;
    if (backend->max_k && (!result->k_limiter || backend->max_k < result->k_limiter->backend.max_k))
        result->k_limiter = inner;
}

/* Checks every backend of a composition now, so that none fails only at query time. */
static vidx_status combine_components(const resolver *self, resolved_config *result) {
    hasher library_hasher = hash_start();
    bool is_development = false;
    const plugin *outer = &result->backend->plugin;
    FOR_EACH (entry, self->components.components, self->components.count) {
        const plugin *inner = &(*entry)->plugin;
        if (inner->backend.item_type != outer->backend.item_type)
            return fail(VIDX_BAD_CONFIG, "%s takes %s, so it cannot wrap %s, which takes %s",
                        outer->manifest->name, get_item_type_name(outer->backend.item_type),
                        inner->manifest->name, get_item_type_name(inner->backend.item_type));
        if (!has_metric(inner, result->metric)) {
            char metric_list[128];
            format_metric_list(&inner->backend, metric_list, sizeof metric_list);
            fail(VIDX_BAD_CONFIG, "%s does not support the metric %s; it has: %s",
                 inner->manifest->name, get_metric_name(result->metric), metric_list);
            return add_setting_origin(VIDX_BAD_CONFIG,
                                      settings_find(self->sources->user_settings, "index.metric"));
        }
        apply_limits(inner, result);
        is_development |= inner->header.version == 0;
        hash_add(&library_hasher, &inner->library_hash, sizeof(digest));
    }
    if (!result->segment_items)
        return fail(VIDX_BAD_PLUGIN, "%s declares no segment size",
                    result->backend->plugin.manifest->name);
    if (is_development)
        result->development_hash = hash_finish(&library_hasher);
    return VIDX_OK;
}

vidx_status resolve_config(memory_arena *arena, const config_sources *sources,
                           const char *default_backend, resolved_config *result) {
    *result = (resolved_config){};
    resolver self = {.arena = arena, .sources = sources, .persisted = &result->persisted};
    const manifest *entry;
    TRY(resolve_name(&self, "index.backend", default_backend, VIDX_BACKEND, &entry));
    if (entry)
        TRY(resolve_component(&self, entry, &result->backend));
    if (sources->precedence != PREFER_STORED)
        TRY(check_user_settings(
            &(settings_check){arena, sources->plugins, sources->user_settings, &self.components}));
    if (!entry)
        return VIDX_OK;
    vidx_parameter metric_key = index_keys[INDEX_METRIC];
    metric_key.default_value = get_metric_name(get_default_metric(&self));
    vidx_value metric = {}, maintenance = {};
    TRY(resolve_value(&self, "index", &metric_key, &metric));
    TRY(resolve_value(&self, "index", &index_keys[INDEX_MAINTENANCE], &maintenance));
    result->metric = (vidx_metric)(VIDX_L2 + metric.integer);
    result->manual_maintenance = maintenance.integer == 1;
    TRY(settings_put(arena, &result->persisted, "index.metric", get_metric_name(result->metric),
                     nullptr));
    return combine_components(&self, result);
}

vidx_status resolve_extractor(memory_arena *arena, const config_sources *sources,
                              const char *default_kind, settings *persisted,
                              component **extractor) {
    resolver self = {.arena = arena, .sources = sources, .persisted = persisted};
    const manifest *entry;
    *extractor = nullptr;
    TRY(resolve_name(&self, "extract.kind", default_kind, VIDX_EXTRACTOR, &entry));
    if (!entry)
        return VIDX_OK;
    TRY(resolve_component(&self, entry, extractor));
    FOR_EACH (override, sources->user_settings->entries, sources->user_settings->count)
        if (is_in_section(override, "extract") && strcmp(override->key, "extract.kind") != 0)
            TRY(add_error_context(check_plugin_setting(&(*extractor)->plugin, "extract", override),
                                  "extract.kind is %s", entry->name + strlen(EXTRACTOR_PREFIX)));
    return VIDX_OK;
}
