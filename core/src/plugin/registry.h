/* The manifests of the installed plugins. */
#pragma once

#include "base/arena.h"

#define EXTRACTOR_PREFIX "extract-"

typedef struct manifest {
    const char *kind;
    const char *name; /* "kind/version" */
    uint32_t version, abi;
    const char *summary, *path, *library;
    /* Why the plugin cannot be used, or null. If the manifest's version is invalid, `name` is the
     * kind alone; if its kind is invalid, both are empty. */
    const char *error;
} manifest;

typedef struct registry {
    manifest *manifests; /* by kind, then version */
    size_t count;
} registry;

/* Returns the directory of the plugins that ship with libvidx. */
const char *get_plugin_directory();

/* Reads the manifests in VIDX_PLUGIN_PATH and in the plugin directory. A malformed or duplicate
 * manifest is listed with its error, which plugin_load reports. */
vidx_status registry_scan(memory_arena *arena, registry *plugins);

/* `name` is KIND, for its newest version, or KIND/VERSION. Returns null if it is not installed. */
const manifest *registry_lookup(const registry *plugins, const char *name);

/* As registry_lookup, but fails with VIDX_BAD_CONFIG and lists the installed plugins of `role`. */
vidx_status registry_find(const registry *plugins, const char *name, vidx_role role,
                          const manifest **out_entry);

vidx_role get_manifest_role(const manifest *entry);

/* Reads the value of `key` from the installed defaults.ini. */
vidx_status read_installed_default(memory_arena *arena, const char *key, const char **value);
