#include "plugin/settings_check.h"

#include "config/parameter.h"
#include "plugin/index_section.h"

vidx_status check_plugin_setting(const plugin *owner, const char *section, const setting *entry) {
    parameter_table table = {section, owner->header.parameters, owner->header.parameter_count};
    return parameter_check(&table, entry);
}

static vidx_status reject_unknown_section(const settings_check *self, const char *section) {
    const registry *plugins = self->plugins;
    suggestion search = {.name = section};
    consider_suggestion(&search, "index");
    consider_suggestion(&search, "extract");
    consider_suggestion(&search, "llm");
    FOR_EACH (entry, plugins->manifests, plugins->count)
        if (get_manifest_role(entry) == VIDX_BACKEND &&
            registry_lookup(plugins, entry->kind) == entry)
            consider_suggestion(&search, entry->kind);
    return fail(VIDX_BAD_CONFIG, "unknown section [%s]; did you mean [%s]? The sections are: %s",
                section, search.best, search.candidates);
}

/* An INI file may have sections for unused backends, so that index.backend alone switches them. */
static vidx_status check_unused_setting(const settings_check *self, const char *section,
                                        const setting *entry) {
    const registry *plugins = self->plugins;
    const manifest *newest = registry_lookup(plugins, section);
    if (!newest || strcmp(newest->kind, section) != 0 || get_manifest_role(newest) != VIDX_BACKEND)
        return add_setting_origin(reject_unknown_section(self, section), entry);
    if (!entry->origin && self->components->count)
        return fail(VIDX_BAD_CONFIG, "%s has no effect, since the backend is %s", entry->key,
                    self->components->components[0]->plugin.manifest->name);
    vidx_status status = VIDX_OK;
    FOR_EACH (installed, plugins->manifests, plugins->count) {
        plugin candidate;
        if (strcmp(installed->kind, section) != 0)
            continue;
        if (installed->error) /* its keys are unknown, and the index does not use it */
            return VIDX_OK;
        TRY(plugin_load(installed, &candidate));
        status = check_plugin_setting(&candidate, section, entry);
        if (status == VIDX_OK)
            break;
    }
    return status;
}

vidx_status check_user_settings(const settings_check *self) {
    FOR_EACH (entry, self->user_settings->entries, self->user_settings->count) {
        const char *section =
            TRY_ALLOC(arena_copy(self->arena, entry->key, strcspn(entry->key, ".")));
        const component *owner = find_component(self->components, section);
        if (owner)
            TRY(check_plugin_setting(&owner->plugin, section, entry));
        else if (strcmp(section, "index") == 0)
            TRY(parameter_check(&(parameter_table){"index", index_keys, INDEX_KEY_COUNT}, entry));
        else if (strcmp(section, "extract") != 0)
            TRY(check_unused_setting(self, section, entry));
    }
    return VIDX_OK;
}
