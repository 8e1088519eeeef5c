#include <string.h>
#include <vidx/workers.h>

typedef struct loop_context {
    const vidx_workers *workers;
    vidx_work callback;
} loop_context;

static vidx_status run_task(void *argument, size_t index, uint32_t worker) {
    const loop_context *self = argument;
    const vidx_workers *workers = self->workers;
    if (!workers->workspaces[worker]) {
        uint8_t *workspace;
        VIDX_ALLOCATE(workers->context, workspace, workers->workspace_size);
        VIDX_TRY(workers->prepare(workers->argument, workspace));
        workers->workspaces[worker] = workspace;
    }
    return self->callback(workers->argument, index, workers->workspaces[worker]);
}

vidx_status vidx_workers_run(vidx_workers *workers, size_t count, vidx_work callback) {
    const vidx_context *context = workers->context;
    if (!workers->workspaces) {
        VIDX_ALLOCATE(context, workers->workspaces, context->threads);
        memset(workers->workspaces, 0, context->threads * sizeof *workers->workspaces);
    }
    return vidx_parallel_for(context, count, run_task, &(loop_context){workers, callback});
}
