#include "base/pool.h"

#include "base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Waking a sleeping thread takes as long as a fast query, so threads spin before they sleep. */
constexpr double SPIN_SECONDS = 200e-6;

typedef struct pool_loop {
    vidx_task task;
    void *argument;
    size_t count;
    bool allows_nesting;
    atomic_size_t next_index;
    atomic_uint active_workers;
    /* Protected by pool.lock: */
    struct pool_loop *next;
    uint32_t worker_count, max_workers;
    size_t failed_index;
    vidx_status status;
    char *message;
} pool_loop;

#define POOL_INITIALIZER                                                                           \
    {.lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .loop_posted = PTHREAD_COND_INITIALIZER,                                                      \
     .worker_finished = PTHREAD_COND_INITIALIZER}

static struct pool {
    pthread_mutex_t lock;
    pthread_cond_t loop_posted, worker_finished;
    pool_loop *loops;
    uint32_t thread_count;
    atomic_uint post_count;
} pool = POOL_INITIALIZER;

static thread_local bool is_inside_loop;

static void reset_pool() {
    pool = (struct pool)POOL_INITIALIZER;
}

[[gnu::constructor]] static void register_fork_handler() {
    pthread_atfork(nullptr, nullptr, reset_pool);
}

/* Spins up to SPIN_SECONDS until (*value == target) == equal. Yields, in case the CPUs are
 * oversubscribed. */
static void spin_until(atomic_uint *value, unsigned target, bool equal) {
    double deadline = get_monotonic_seconds() + SPIN_SECONDS;
    while ((*value == target) != equal && get_monotonic_seconds() < deadline)
        sched_yield();
}

/* The lock is held for nanoseconds, so spinning is cheaper than sleeping. */
static void lock_pool() {
    for (int attempt = 0; attempt < 200; attempt++)
        if (pthread_mutex_trylock(&pool.lock) == 0)
            return;
    pthread_mutex_lock(&pool.lock);
}

static void run_tasks(pool_loop *self, uint32_t worker) {
    is_inside_loop = !self->allows_nesting;
    for (size_t index = self->next_index++; index < self->count; index = self->next_index++) {
        vidx_status status = self->task(self->argument, index, worker);
        if (status == VIDX_OK)
            continue;
        self->next_index = self->count;
        lock_pool();
        if (index < self->failed_index) {
            self->failed_index = index;
            self->status = status;
            snprintf(self->message, MESSAGE_BYTES, "%s", get_error_message());
        }
        pthread_mutex_unlock(&pool.lock);
    }
    is_inside_loop = false;
}

static void *run_worker(void *) {
    lock_pool();
    for (;;) {
        pool_loop *loop = pool.loops;
        while (loop && (loop->worker_count == loop->max_workers || loop->next_index >= loop->count))
            loop = loop->next;
        if (loop) {
            uint32_t worker = loop->worker_count++;
            loop->active_workers++;
            pthread_mutex_unlock(&pool.lock);
            run_tasks(loop, worker);
            lock_pool();
            loop->active_workers--;
            pthread_cond_broadcast(&pool.worker_finished);
            continue;
        }
        unsigned last_post_count = pool.post_count;
        pthread_mutex_unlock(&pool.lock);
        spin_until(&pool.post_count, last_post_count, false);
        lock_pool();
        if (pool.post_count == last_post_count)
            pthread_cond_wait(&pool.loop_posted, &pool.lock);
    }
    return nullptr;
}

/* Workers block signals, so that the host program's threads receive them. */
static void start_threads(uint32_t required_count) {
    sigset_t blocked_signals, previous_signals;
    sigfillset(&blocked_signals);
    sigdelset(&blocked_signals, SIGBUS); /* if blocked, a fault kills the process; see mapping.h */
    pthread_sigmask(SIG_SETMASK, &blocked_signals, &previous_signals);
    for (pthread_t thread; pool.thread_count < required_count; pool.thread_count++) {
        if (pthread_create(&thread, nullptr, run_worker, nullptr) != 0)
            break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous_signals, nullptr);
}

static vidx_status run_loop(uint32_t threads, size_t count, vidx_task task, void *argument,
                            bool allows_nesting) {
    if (threads <= 1 || count <= 1 || is_inside_loop) {
        for (size_t index = 0; index < count; index++)
            TRY(task(argument, index, 0));
        return VIDX_OK;
    }
    char message[MESSAGE_BYTES];
    pool_loop self = {.task = task,
                      .argument = argument,
                      .count = count,
                      .allows_nesting = allows_nesting,
                      .worker_count = 1,
                      .max_workers = (uint32_t)vidx_min(threads, count),
                      .failed_index = SIZE_MAX,
                      .message = message};
    lock_pool();
    if (pool.thread_count < self.max_workers - 1)
        start_threads(self.max_workers - 1);
    self.next = pool.loops;
    pool.loops = &self;
    pool.post_count++;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.loop_posted);

    run_tasks(&self, 0);

    spin_until(&self.active_workers, 0, true);
    lock_pool();
    pool_loop **link = &pool.loops;
    while (*link != &self)
        link = &(*link)->next;
    *link = self.next;
    while (self.active_workers)
        pthread_cond_wait(&pool.worker_finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    return self.status == VIDX_OK ? VIDX_OK : fail(self.status, "%s", message);
}

vidx_status pool_run(uint32_t threads, size_t count, vidx_task task, void *argument) {
    return run_loop(threads, count, task, argument, false);
}

vidx_status pool_run_pair(uint32_t threads, vidx_task task, void *argument) {
    return run_loop(threads, 2, task, argument, true);
}

uint32_t count_available_processors() {
    cpu_set_t affinity;
    if (sched_getaffinity(0, sizeof affinity, &affinity) != 0)
        return 1;
    return (uint32_t)vidx_min(CPU_COUNT(&affinity), MAX_THREADS);
}
