/* The host services for plugins, and the contexts that expose them. */
#pragma once

#include "base/call.h"
#include "plugin/resolved_config.h"

/* A configured backend with its schema and model. */
typedef struct backend_instance {
    resolved_config config;
    vidx_schema schema;
    const vidx_file *model;
} backend_instance;

/* The state of the services during one callback. They find it through vidx_context.host, which
 * remains valid in any copy that a plugin makes of its context. */
typedef struct host_state {
    vidx_host services;
    vidx_context context; /* passed to the plugin */
    call_context *call;
    memory_arena *arena;
    const component *component;
    /* An optional 64-byte aligned buffer that serves the first allocations. */
    uint8_t *scratch;
    size_t scratch_size;
    atomic_size_t scratch_used;
} host_state;

/* Both fill in `state`, and return its context. */
vidx_context *make_backend_context(host_state *state, call_context *call, memory_arena *arena,
                                   const backend_instance *backend);
vidx_context *make_plugin_context(host_state *state, call_context *call, memory_arena *arena,
                                  const component *plugin_component);

/* Each takes (call, arena, plugin), and returns a context that is valid until the end of the
 * enclosing block. `arena` owns the plugin's allocations. */
#define MAKE_BACKEND_CONTEXT(...) make_backend_context(&(host_state){}, __VA_ARGS__)
#define MAKE_EXTRACTOR_CONTEXT(...) make_plugin_context(&(host_state){}, __VA_ARGS__)
