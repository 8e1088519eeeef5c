/* Loading a plugin's library and checking its vtable. */
#pragma once

#include "base/hash.h"
#include "plugin/registry.h"

/* The vtable is a copy, with zeros in the fields that are newer than the plugin. */
typedef struct plugin {
    const manifest *manifest;
    digest library_hash; /* set only for version 0 */
    union {
        vidx_plugin header;
        vidx_backend backend;
        vidx_extractor extractor;
    };
} plugin;

/* Loads the library, which is never unloaded, and checks it against the manifest `entry`. */
vidx_status plugin_load(const manifest *entry, plugin *self);
