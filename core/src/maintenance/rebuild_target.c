#include "maintenance/rebuild_target.h"

#include "base/string_list.h"
#include "config/parameter.h"
#include "plugin/backend.h"
#include "snapshot/extractor_cache.h"
#include "snapshot/handle.h"

/* Returns the KIND/VERSION of the plugin whose section `member` is in, or null. */
static const char *find_section_plugin(const settings *list, const setting *member) {
    if (is_in_section(member, "extract"))
        return settings_get_value(list, "extract.kind");
    size_t length = strcspn(member->key, ".");
    FOR_EACH (entry, list->entries, list->count)
        if (strncmp(entry->value, member->key, length) == 0 && entry->value[length] == '/')
            return entry->value;
    return nullptr;
}

static bool is_plugin_name_setting(const registry *plugins, const setting *entry) {
    return strcmp(entry->key, "extract.kind") == 0 ||
           (strchr(entry->value, '/') && registry_lookup(plugins, entry->value));
}

/* Loads the extractor only if the user has settings in [extract]. */
static vidx_status resolve_plugins(const config_sources *sources, memory_arena *arena,
                                   resolved_config *resolved, component **extractor) {
    TRY(resolve_config(arena, sources, nullptr, resolved));
    *extractor = nullptr;
    if (has_extract_settings(sources->user_settings))
        return resolve_extractor(arena, sources, nullptr, &resolved->persisted, extractor);
    FOR_EACH (entry, sources->stored->entries, sources->stored->count)
        if (is_in_section(entry, "extract"))
            TRY(settings_put(arena, &resolved->persisted, entry->key, entry->value, nullptr));
    return VIDX_OK;
}

static bool is_same_kind(const char *a, const char *b) {
    return strncmp(a, b, strcspn(a, "/") + 1) == 0;
}

/* Whether the user has a setting for the backend `name`. Settings from a file are ignored, since a
 * file may have sections for backends that are not in use. */
static bool has_setting_for(const config_sources *sources, const char *name) {
    const manifest *backend = registry_lookup(sources->plugins, name);
    for (size_t i = 0; backend && i < sources->user_settings->count; i++)
        if (!sources->user_settings->entries[i].origin &&
            is_in_section(&sources->user_settings->entries[i], backend->kind))
            return true;
    return false;
}

/* If the backend `name` is a wrapper that the index does not use yet, makes the current backend its
 * child, unless the user configures the default child. A child that the user named is treated
 * likewise. */
static vidx_status wrap_current_backend(const config_sources *sources, const char *name,
                                        memory_arena *arena, settings *inherited) {
    const char *current = settings_get_value(inherited, "index.backend");
    /* Each step follows one user setting; more steps mean a cycle, which resolve_config rejects. */
    for (size_t step = 0; current && name && step < sources->user_settings->count; step++) {
        const manifest *entry = registry_lookup(sources->plugins, name);
        if (!entry || is_same_kind(entry->name, current))
            return VIDX_OK;
        plugin wrapper;
        TRY(plugin_load(entry, &wrapper));
        const vidx_parameter *child = nullptr;
        for (uint32_t i = 0; !child && i < wrapper.header.parameter_count; i++)
            if (wrapper.header.parameters[i].type == VIDX_CHILD)
                child = &wrapper.header.parameters[i];
        if (!child)
            return VIDX_OK;
        const char *key = TRY_PRINTF(arena, "%s.%s", entry->kind, child->name);
        name = settings_get_value(sources->user_settings, key);
        if (!name && !settings_find(sources->stored, key) &&
            (has_setting_for(sources, current) || !has_setting_for(sources, child->default_value)))
            return settings_put(arena, inherited, key, current, nullptr);
    }
    return VIDX_OK;
}

/* The parameter that `entry` sets in the plugin `name`, or null if that has none or cannot load. */
static const vidx_parameter *find_parameter(const registry *plugins, const char *name,
                                            const setting *entry) {
    char full_name[256];
    snprintf(full_name, sizeof full_name, "%s%s",
             is_in_section(entry, "extract") ? EXTRACTOR_PREFIX : "", name);
    const manifest *installed = registry_lookup(plugins, full_name);
    plugin loaded;
    if (!installed || plugin_load(installed, &loaded) != VIDX_OK)
        return nullptr;
    FOR_EACH (parameter, loaded.header.parameters, loaded.header.parameter_count)
        if (strcmp(parameter->name, strchr(entry->key, '.') + 1) == 0)
            return parameter;
    return nullptr;
}

/* The catalog stores the default of a build-time parameter as if the user had chosen it. */
static bool is_stored_default(const vidx_parameter *parameter, const char *text) {
    vidx_value value, default_value;
    return parameter && !(parameter->flags & VIDX_QUERY_TIME) &&
           parameter_parse("", parameter, text, &value) == VIDX_OK &&
           parameter_parse("", parameter, parameter->default_value, &default_value) == VIDX_OK &&
           parameter_values_equal(parameter, &value, &default_value);
}

/* Keeps a stored setting of the plugin `old_name` for its version `new_name`, if that has the
 * parameter. A value that was the old version's default becomes the new version's. */
static vidx_status migrate_setting(const config_sources *sources, const setting *entry,
                                   const char *old_name, const char *new_name, memory_arena *arena,
                                   settings *inherited) {
    const vidx_parameter *parameter = find_parameter(sources->plugins, new_name, entry);
    if (!parameter || settings_find(sources->user_settings, entry->key) ||
        is_stored_default(find_parameter(sources->plugins, old_name, entry), entry->value))
        return VIDX_OK;
    const char *section = TRY_ALLOC(arena_copy(arena, entry->key, strcspn(entry->key, ".")));
    TRY(add_error_context(parameter_parse(section, parameter, entry->value, &(vidx_value){}),
                          "a setting of %s is invalid for %s, so pass a new value", old_name,
                          new_name));
    return settings_put(arena, inherited, entry->key, entry->value, nullptr);
}

/* Selects the stored settings that still apply. A first pass determines the resulting plugins. */
static vidx_status inherit_settings(const vidx_index *index, const settings *stored,
                                    const settings *user_settings, memory_arena *arena,
                                    settings *inherited) {
    const config_sources *sources =
        &(config_sources){&index->plugins, stored, user_settings, PREFER_USER};
    resolved_config resolved;
    component *extractor;
    *inherited = (settings){};
    FOR_EACH (entry, stored->entries, stored->count)
        if (is_plugin_name_setting(sources->plugins, entry))
            TRY(settings_put(arena, inherited, entry->key, entry->value, nullptr));
    TRY(wrap_current_backend(sources, settings_get_value(user_settings, "index.backend"), arena,
                             inherited));
    TRY(resolve_plugins(&(config_sources){&index->plugins, inherited, user_settings, PREFER_USER},
                        arena, &resolved, &extractor));
    bool had_evidence = is_same_string(settings_get_value(stored, "index.metric"), "evidence");
    bool keeps_metric =
        !resolved.backend ||
        had_evidence == (resolved.backend->plugin.backend.item_type != VIDX_VECTORS);
    FOR_EACH (entry, stored->entries, stored->count) {
        const char *old_name = find_section_plugin(stored, entry),
                   *new_name = find_section_plugin(&resolved.persisted, entry);
        if (strcmp(entry->key, "index.metric") == 0
                ? keeps_metric
                : !old_name || is_same_string(old_name, new_name))
            TRY(settings_put(arena, inherited, entry->key, entry->value, nullptr));
        else if (old_name && new_name && is_same_kind(old_name, new_name))
            TRY(migrate_setting(sources, entry, old_name, new_name, arena, inherited));
    }
    return VIDX_OK;
}

vidx_status resolve_empty_index_settings(const vidx_index *index, const snapshot *current,
                                         const settings *user_settings, memory_arena *arena,
                                         settings *persisted) {
    settings none = {}, inherited;
    TRY(inherit_settings(index, &current->stored, user_settings, arena, &inherited));
    /* As in a file, unused sections are allowed. */
    FOR_EACH (entry, inherited.entries, inherited.count)
        entry->origin = CATALOG_FILE;
    TRY(settings_put_all(arena, &inherited, user_settings));
    return check_settings(index, arena, &none, &inherited, persisted);
}

static vidx_status open_target_extractor(vidx_index *index, call_context *call,
                                         const snapshot *current, const component *extractor,
                                         memory_arena *arena, rebuild_target *target) {
    TRY(acquire_extractor(index, arena, call, extractor, &target->extractor));
    const vidx_schema *schema = &target->extractor.schema;
    target->reextracts =
        memcmp(schema->extractor_fingerprint, current->state.schema.extractor_fingerprint,
               VIDX_SHA256_BYTES) != 0;
    if (!target->reextracts)
        return VIDX_OK;
    if (!current->state.root)
        return fail(VIDX_BAD_CONFIG, "%s has no photos for the extractor %s to read", index->path,
                    target->extractor.name);
    if (!extractor)
        return fail(VIDX_BAD_CONFIG,
                    "extract.kind is " NO_EXTRACTOR ", but %s has photos, so it needs an extractor",
                    index->path);
    target->instance.schema = *schema;
    return VIDX_OK;
}

vidx_status resolve_rebuild_target(vidx_index *index, call_context *call, const snapshot *current,
                                   const settings *user_settings, memory_arena *arena,
                                   rebuild_target *target) {
    settings inherited;
    component *extractor;
    *target = (rebuild_target){.instance.schema = current->state.schema};
    TRY(inherit_settings(index, &current->stored, user_settings, arena, &inherited));
    TRY(resolve_plugins(&(config_sources){&index->plugins, &inherited, user_settings, PREFER_USER},
                        arena, &target->instance.config, &extractor));
    if (!target->instance.config.backend)
        return fail_corrupt_catalog("the setting index.backend is missing");
    if (has_extract_settings(user_settings))
        TRY(open_target_extractor(index, call, current, extractor, arena, target));
    return prepare_backend(call, &target->instance);
}
