#include "base/call.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/mapping.h"
#include "base/pool.h"

#include <stdarg.h>
#include <unistd.h>

constexpr double REPORT_INTERVAL_SECONDS = 0.05;

/* The coarse clock keeps polling cheap, and its error of a few milliseconds is acceptable. */
static double get_coarse_seconds() {
    return get_clock_seconds(CLOCK_MONOTONIC_COARSE);
}

call_context *call_start(call_context *self, uint32_t threads, vidx_simd simd,
                         const vidx_observer *observer) {
    static const vidx_observer no_observer;
    memset(self, 0, offsetof(call_context, stop_message));
    self->threads = threads;
    self->simd = simd;
    self->observer = observer ? observer : &no_observer;
    self->caller = pthread_self();
    self->next_report = get_coarse_seconds() + REPORT_INTERVAL_SECONDS;
    atomic_init(&self->phase, "working");
    return self;
}

void call_begin_phase(call_context *self, const char *phase, uint64_t total) {
    self->done = 0;
    self->total = total;
    self->has_unknown_total = total == 0;
    self->phase = phase;
}

void call_stop(call_context *self, vidx_status status) {
    if (atomic_exchange(&self->stopping, true))
        return;
    self->stop_message = error_save();
    self->stopped = status;
}

vidx_status call_get_outcome(call_context *self, vidx_status status) {
    return self->stopped == VIDX_OK ? status : fail(self->stopped, "%s", self->stop_message.text);
}

vidx_status call_poll(call_context *self) {
    const vidx_observer *observer = self->observer;
    if (observer->progress && pthread_equal(self->caller, pthread_self()) &&
        self->stopped == VIDX_OK && get_coarse_seconds() >= self->next_report) {
        if (!observer->progress(observer->user, self->phase, self->done, self->total))
            call_stop(self, fail(VIDX_CANCELLED, "cancelled"));
        self->next_report = get_coarse_seconds() + REPORT_INTERVAL_SECONDS;
    }
    return call_get_outcome(self, VIDX_OK);
}

vidx_status call_poll_now(call_context *self) {
    self->next_report = 0;
    return call_poll(self);
}

vidx_status acquire_polled_lock(polled_lock *lock, call_context *context) {
    constexpr unsigned POLL_MICROSECONDS = 100;
    uint64_t self = (uint64_t)get_fork_count() << 32 | (uint32_t)gettid();
    for (uint64_t owner; (owner = *lock) != self; usleep(POLL_MICROSECONDS)) {
        if ((!owner || owner >> 32 != self >> 32) &&
            atomic_compare_exchange_strong(lock, &owner, self))
            return VIDX_OK;
        TRY(call_poll(context));
    }
    return fail(VIDX_BUSY, "a progress callback re-entered the handle while it was loading files");
}

typedef struct polled_loop {
    call_context *call;
    vidx_task task;
    void *argument;
} polled_loop;

static vidx_status poll_and_run(void *argument, size_t index, uint32_t worker) {
    const polled_loop *loop = argument;
    TRY(call_poll(loop->call));
    return loop->call->guards_tasks ? run_guarded(loop->task, loop->argument, index, worker)
                                    : loop->task(loop->argument, index, worker);
}

vidx_status run_parallel_on(call_context *self, uint32_t max_threads, size_t count, vidx_task task,
                            void *argument) {
    polled_loop loop = {self, task, argument};
    return pool_run((uint32_t)vidx_min(self->threads, max_threads), count, poll_and_run, &loop);
}

vidx_status run_parallel(call_context *self, size_t count, vidx_task task, void *argument) {
    return run_parallel_on(self, self->threads, count, task, argument);
}

typedef struct small_task_loop {
    vidx_task task;
    void *argument;
    size_t *indices;
} small_task_loop;

static vidx_status run_small_task(void *argument, size_t list_index, uint32_t worker) {
    const small_task_loop *loop = argument;
    return loop->task(loop->argument, loop->indices[list_index], worker);
}

vidx_status run_parallel_by_size(call_context *self, size_t count, const uint64_t *sizes,
                                 vidx_task task, void *argument) {
    SCOPED_ARENA(scope);
    small_task_loop loop = {task, argument, nullptr};
    size_t small_count = 0;
    uint64_t total = 0;
    NEW(&scope, loop.indices, count);
    for (size_t i = 0; i < count; i++)
        total += sizes[i];
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] > total / self->threads && sizes[i] >= vidx_min(count, self->threads))
            TRY(poll_and_run(&(polled_loop){self, task, argument}, i, 0));
        else
            loop.indices[small_count++] = i;
    }
    return run_parallel(self, small_count, run_small_task, &loop);
}

void call_warn(const call_context *self, const char *format, ...) {
    if (!self->observer->notice)
        return;
    char message[MESSAGE_BYTES];
    {
        SCOPED_C_LOCALE();
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
    }
    self->observer->notice(self->observer->user, message);
}
