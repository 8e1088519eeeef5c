/* The state of one API call: its thread count, progress and cancellation. */
#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct call_context {
    uint32_t threads;
    vidx_simd simd;
    double lock_timeout;
    const vidx_observer *observer;
    pthread_t caller;
    double next_report;
    _Atomic(const char *) phase;
    _Atomic uint64_t done, total;
    atomic_bool has_unknown_total; /* the phase started with a total of 0 */
    _Atomic uint64_t considered, evaluated;
    _Atomic(vidx_status) stopped;
    atomic_bool stopping;
    bool guards_tasks; /* parallel tasks run inside run_guarded */
    error_message stop_message;
} call_context;

/* Initializes and returns `self`. `observer` may be null. */
call_context *call_start(call_context *self, uint32_t threads, vidx_simd simd,
                         const vidx_observer *observer);

/* Creates a context with its own progress and status, valid until the end of the block. */
#define START_CHILD_CALL(parent, observer)                                                         \
    call_start(&(call_context){}, (parent)->threads, (parent)->simd, observer)

/* A lock for long operations: 0 if unlocked, or else the owner's fork count and thread id. A waiter
 * reports progress and can be cancelled. A forked child sees it unlocked. Store 0 to release it. */
typedef _Atomic uint64_t polled_lock;
vidx_status acquire_polled_lock(polled_lock *lock, call_context *context);

/* Starts a progress phase of `total` units, or 0 if unknown. Tasks increment self->done. */
void call_begin_phase(call_context *self, const char *phase, uint64_t total);

/* Reports progress if the report interval has elapsed. Fails if the call has been stopped. */
vidx_status call_poll(call_context *self);

/* As call_poll, but ignores the report interval. */
vidx_status call_poll_now(call_context *self);

/* Makes every later poll fail with this status and the current message. */
void call_stop(call_context *self, vidx_status status);

/* Returns the status of call_stop if it was called, or else `status`. Apply it to a plugin's
 * result. */
vidx_status call_get_outcome(call_context *self, vidx_status status);

/* Runs `task` for each index below `count`, and polls before each one. */
vidx_status run_parallel(call_context *self, size_t count, vidx_task task, void *argument);
vidx_status run_parallel_on(call_context *self, uint32_t max_threads, size_t count, vidx_task task,
                            void *argument);

/* As run_parallel, for tasks whose inner loops have `sizes[i]` iterations. A task with more than
 * 1/threads of the total runs alone, if its loop can use as many threads as the outer loop. */
vidx_status run_parallel_by_size(call_context *self, size_t count, const uint64_t *sizes,
                                 vidx_task task, void *argument);

/* Passes a warning to the observer. Call it only on the thread that called call_start. */
void call_warn(const call_context *self, const char *format, ...) PRINTF_LIKE(2);
