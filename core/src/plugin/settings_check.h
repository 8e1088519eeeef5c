/* Checking that each of the user's settings is known and valid. */
#pragma once

#include "config/settings.h"
#include "plugin/component.h"

typedef struct settings_check {
    memory_arena *arena;
    const registry *plugins;
    const settings *user_settings;
    const component_list *components; /* those in use */
} settings_check;

/* Skips the section [extract], which resolve_extractor checks. */
vidx_status check_user_settings(const settings_check *self);

/* Checks one setting against the parameters of the plugin that owns `section`. */
vidx_status check_plugin_setting(const plugin *owner, const char *section, const setting *entry);
