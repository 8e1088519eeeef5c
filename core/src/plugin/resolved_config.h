/* Resolving settings into loaded plugins with typed values. */
#pragma once

#include "config/settings.h"
#include "plugin/component.h"

#define NO_EXTRACTOR "none" /* extract.kind of an index whose items are precomputed */

/* What happens when the user's value of a build-time setting differs from the stored one. */
typedef enum precedence { REQUIRE_EQUAL, PREFER_STORED, PREFER_USER } precedence;

typedef struct config_sources {
    const registry *plugins;
    const settings *stored, *user_settings;
    precedence precedence;
} config_sources;

typedef struct resolved_config {
    component *backend; /* null if no setting or default names one */
    vidx_metric metric;
    uint32_t segment_items;
    /* The components with the lowest capacity and the lowest max_k; null if none has a limit. */
    const plugin *capacity_limiter, *k_limiter;
    bool manual_maintenance;
    digest development_hash; /* of the libraries at version 0, if there are any */
    settings persisted;      /* the settings that a new index stores */
} resolved_config;

/* `default_backend` applies if no setting names one, and may be null. Unless the precedence is
 * PREFER_STORED, also checks that every user setting is known and valid. */
vidx_status resolve_config(memory_arena *arena, const config_sources *sources,
                           const char *default_backend, resolved_config *result);

/* Sets *extractor to null for NO_EXTRACTOR. Adds the extractor's settings to `persisted`. */
vidx_status resolve_extractor(memory_arena *arena, const config_sources *sources,
                              const char *default_kind, settings *persisted, component **extractor);
