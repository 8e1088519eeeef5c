/* A decode may use UNMETERED_BYTES freely, so ordinary photos never wait. Any excess comes from a
 * shared budget, in FIFO order. A decode that exceeds the entire budget reserves all of it and is
 * not rejected, so that the features of an index do not depend on these limits. */
#include "budget.h"

#include <pthread.h>
#include <vidx/bytes.h>

constexpr uint64_t UNMETERED_BYTES = 128 << 20;
constexpr uint64_t SHARED_BYTES = 512 << 20;

static struct budget {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t used_bytes, next_ticket, current_ticket;
} budget;

/* Also runs in a forked child, where the threads that held reservations do not exist. */
static void reset_budget() {
    budget =
        (struct budget){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
}

[[gnu::constructor]] static void initialize_budget() {
    reset_budget();
    pthread_atfork(nullptr, nullptr, reset_budget);
}

vidx_status reserve_decode_memory(const vidx_context *context, uint64_t estimated_bytes,
                                  uint64_t *reserved_bytes) {
    *reserved_bytes = 0;
    if (estimated_bytes <= UNMETERED_BYTES)
        return VIDX_OK;
    *reserved_bytes = vidx_min(estimated_bytes - UNMETERED_BYTES, SHARED_BYTES);
    pthread_mutex_lock(&budget.mutex);
    uint64_t ticket = budget.next_ticket++;
    while (ticket != budget.current_ticket || budget.used_bytes + *reserved_bytes > SHARED_BYTES)
        pthread_cond_wait(&budget.changed, &budget.mutex);
    budget.used_bytes += *reserved_bytes;
    budget.current_ticket++;
    pthread_cond_broadcast(&budget.changed);
    pthread_mutex_unlock(&budget.mutex);
    /* After a cancellation, the queued decodes must not run one by one. */
    return context->host->progress(context, 0, 0);
}

void release_decode_memory(uint64_t reserved_bytes) {
    if (!reserved_bytes)
        return;
    pthread_mutex_lock(&budget.mutex);
    budget.used_bytes -= reserved_bytes;
    pthread_cond_broadcast(&budget.changed);
    pthread_mutex_unlock(&budget.mutex);
}
