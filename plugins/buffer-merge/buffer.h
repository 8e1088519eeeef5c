/* buffer-merge/1: wraps a main backend, which indexes the segments, and adds a write buffer (the
 * host's tail) that is searched exactly. */
#pragma once

#include <vidx/scan.h>

enum { MAIN, MERGE_THRESHOLD, PARAMETER_COUNT };

/* Returns nullptr for VIDX_NO_MEMORY. The index's model file and its state belong to the main
 * backend. */
static inline const vidx_context *get_main_context(const vidx_context *context) {
    return context->host->child(context, MAIN, context->model);
}

/* Declares `name` as the main backend's context, or returns VIDX_NO_MEMORY from the calling
 * function. */
#define DECLARE_MAIN_CONTEXT(name, context)                                                        \
    const vidx_context *name = get_main_context(context);                                          \
    if (!(name))                                                                                   \
    return VIDX_NO_MEMORY

/* A segment's state. It stores the main backend's `close`, because `close` receives no context. */
typedef struct wrapped_file {
    vidx_file file;
    void (*close)(void *state);
} wrapped_file;

/* Returns `segment` with the main backend's file state. */
static inline vidx_segment unwrap_segment(const vidx_segment *segment) {
    vidx_segment unwrapped = *segment;
    unwrapped.size = sizeof unwrapped;
    unwrapped.file = &((const wrapped_file *)segment->file->state)->file;
    return unwrapped;
}

vidx_status buffer_search(const vidx_context *context, const vidx_snapshot *snapshot,
                          const vidx_query *query);
