#include "plugin/host.h"

#include "base/files.h"
#include "base/mapping.h"
#include "base/paths.h"
#include "config/model_directory.h"
#include "plugin/items.h"

#include <stdckdint.h>

static host_state *get_host_state(const vidx_context *context) {
    return (host_state *)context->host;
}

static void *allocate_memory(const vidx_context *context, size_t count, size_t size) {
    host_state *host = get_host_state(context);
    size_t bytes;
    if (!ckd_mul(&bytes, count, size) && bytes < host->scratch_size) {
        bytes = vidx_round_up(bytes + 1, 64);
        size_t offset = atomic_fetch_add(&host->scratch_used, bytes);
        if (offset + bytes <= host->scratch_size)
            return host->scratch + offset;
    }
    return arena_allocate(host->arena, count, size);
}

static vidx_status parallel_for(const vidx_context *context, size_t count, vidx_task task,
                                void *argument) {
    /* A plugin may lower `threads` in a copy of its context, and size its buffers accordingly. */
    return run_parallel_on(get_host_state(context)->call, context->threads, count, task, argument);
}

static vidx_status report_progress(const vidx_context *context, uint64_t done, uint64_t total) {
    call_context *call = get_host_state(context)->call;
    /* A total that the host has set covers the entire operation, so it takes precedence. */
    if (call->has_unknown_total) {
        call->done = done;
        call->total = total;
    }
    return call_poll(call);
}

static void verify_range(const vidx_context *context, const vidx_items *items, uint64_t offset,
                         uint64_t length) {
    vidx_status status = verify_item_range(items, offset, length);
    if (status != VIDX_OK)
        call_stop(get_host_state(context)->call, status);
}

static void add_counts(const vidx_context *context, uint64_t considered, uint64_t evaluated) {
    get_host_state(context)->call->considered += considered;
    get_host_state(context)->call->evaluated += evaluated;
}

static void compute_sha256(const vidx_context *, const void *bytes, size_t length,
                           uint8_t *output) {
    memcpy(output, hash_bytes(bytes, length).bytes, sizeof(digest));
}

static const vidx_context *make_child_context(const vidx_context *context, uint32_t parameter_index,
                                              const vidx_file *model) {
    const host_state *parent = get_host_state(context);
    host_state *state = arena_allocate(parent->arena, 1, sizeof *state);
    if (!state)
        return nullptr;
    const component *child = parent->component->children[parameter_index];
    make_plugin_context(state, parent->call, parent->arena, child);
    state->context.backend = &child->plugin.backend;
    state->context.schema = context->schema;
    state->context.model = model;
    return &state->context;
}

static vidx_status map_file(const vidx_context *context, uint32_t parameter_index, const char *name,
                            vidx_file *file) {
    SCOPED_ARENA(scope);
    const host_state *host = get_host_state(context);
    const char *value = context->values[parameter_index].text, *directory;
    TRY(locate_model_directory(&scope, value, &directory));
    if (!is_directory(directory))
        return fail(VIDX_BAD_CONFIG,
                    "model directory %s does not exist; %s set %s.%s to its path, which `vidx "
                    "rebuild` stores",
                    directory,
                    *value == '/' ? "if it has moved," : "download the model with `vidx fetch`, or",
                    host->component->section,
                    host->component->plugin.header.parameters[parameter_index].name);
    int descriptor;
    uint64_t length = 0;
    const char *path = TRY_PRINTF(&scope, "%s/%s", directory, name);
    TRY(file_open(&scope, path, &descriptor, &length));
    *file = (vidx_file){.size = sizeof *file, .length = length};
    return add_error_context(file_map(host->arena, descriptor, length, &file->bytes), "%s", path);
}

static const vidx_host services = {
    sizeof services, set_error_status, allocate_memory, parallel_for,       report_progress,
    verify_range,    add_counts,       compute_sha256,  make_child_context, map_file,
};

vidx_context *make_plugin_context(host_state *state, call_context *call, memory_arena *arena,
                                  const component *plugin_component) {
    *state = (host_state){services, .call = call, .arena = arena, .component = plugin_component};
    state->context =
        (vidx_context){sizeof(vidx_context), .threads = call->threads, .simd = call->simd,
                       .host = &state->services, .values = plugin_component->values};
    return &state->context;
}

vidx_context *make_backend_context(host_state *state, call_context *call, memory_arena *arena,
                                   const backend_instance *backend) {
    vidx_context *context = make_plugin_context(state, call, arena, backend->config.backend);
    context->backend = &backend->config.backend->plugin.backend;
    context->schema = &backend->schema;
    context->model = backend->model;
    return context;
}
