/* Parallel loops with a workspace (scratch memory) for each worker thread. */
#ifndef VIDX_WORKERS_H
#define VIDX_WORKERS_H

#include <vidx/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A workspace is allocated in host memory when its worker first gets a task, so a small loop
 * allocates few. Later loops reuse it. Run one loop at a time on each vidx_workers. */
typedef struct vidx_workers {
    const vidx_context *context;
    size_t workspace_size; /* in bytes */
    /* Initializes a new workspace, on its worker's thread. */
    vidx_status (*prepare)(void *argument, void *workspace);
    void *argument;    /* passed to `prepare` and to the tasks */
    void **workspaces; /* private; initialize it to NULL */
} vidx_workers;

/* Iteration `index` of a loop. No concurrent task has the same `workspace`. */
typedef vidx_status (*vidx_work)(void *argument, size_t index, void *workspace);

/* Runs `callback` for each index below `count`, as vidx_parallel_for does. Fails with
 * VIDX_NO_MEMORY, with the error of `prepare` or `callback`, or if the call is cancelled. */
VIDX_NODISCARD vidx_status vidx_workers_run(vidx_workers *workers, size_t count,
                                            vidx_work callback);

#ifdef __cplusplus
}
#endif

#endif
