#include "storage/lock.h"

#include "base/clock.h"
#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* Offsets in the directory whose shared OFD locks signal a state to other processes. */
enum { USAGE_BYTE, WAITER_BYTE };

constexpr unsigned MIN_DELAY_MICROSECONDS = 50;
constexpr unsigned MAX_DELAY_MICROSECONDS = 1600;

/* Bounded, so that a suspended waiter cannot block other writers. */
constexpr double FAIRNESS_DELAY_SECONDS = 0.02;

static bool has_waiter(const lock_descriptor *directory) {
    return get_range_lock(directory, WAITER_BYTE, 1) != F_UNLCK;
}

void acquire_usage_lock(const lock_descriptor *directory) {
    set_range_lock(directory, F_RDLCK, USAGE_BYTE, 1);
}

bool is_directory_in_use(const lock_descriptor *directory) {
    return get_range_lock(directory, USAGE_BYTE, 1) != F_UNLCK;
}

/* Closing alone would leave the lock to a child that has not yet run its fork handler or exec. */
static void unlock_and_close(void *resource) {
    lock_descriptor *directory = resource;
    flock(directory->descriptor, LOCK_UN);
    lock_descriptor_close(directory);
}

vidx_status open_lockable_directory(memory_arena *arena, const char *path, int flags,
                                    lock_descriptor **directory) {
    *directory = lock_descriptor_open(path, O_RDONLY | O_DIRECTORY | flags, 0);
    if (!*directory)
        return fail_io("%s", path);
    return arena_defer(arena, unlock_and_close, *directory);
}

/* Retries with exponential backoff. Returns VIDX_BUSY at `deadline`. */
static vidx_status retry_lock(const lock_descriptor *directory, const char *path, double deadline,
                              call_context *context) {
    for (unsigned delay = MIN_DELAY_MICROSECONDS;
         flock(directory->descriptor, LOCK_EX | LOCK_NB) != 0;
         delay += delay < MAX_DELAY_MICROSECONDS ? delay : 0) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return fail_io("cannot lock %s", path);
        if (get_monotonic_seconds() >= deadline)
            return VIDX_BUSY;
        TRY(call_poll(context));
        usleep(delay);
    }
    return VIDX_OK;
}

/* Prevents writer starvation: if another writer is waiting, delays up to FAIRNESS_DELAY_SECONDS
 * before competing for the lock. */
static vidx_status acquire_lock_with_timeout(const lock_descriptor *directory, const char *path,
                                             call_context *context) {
    double start = get_monotonic_seconds(), timeout = context->lock_timeout;
    while (has_waiter(directory) && get_monotonic_seconds() - start < FAIRNESS_DELAY_SECONDS &&
           timeout > 0)
        usleep(MIN_DELAY_MICROSECONDS);
    set_range_lock(directory, F_RDLCK, WAITER_BYTE, 1);
    vidx_status status = retry_lock(directory, path, start + timeout, context);
    set_range_lock(directory, F_UNLCK, WAITER_BYTE, 1);
    return status;
}

vidx_status lock_directory(const char *path, const char *owner_description, call_context *context,
                           memory_arena *arena) {
    lock_descriptor *directory;
    refresh_file_size_limit(); /* since writes follow */
    TRY(open_lockable_directory(arena, path, 0, &directory));
    if (has_waiter(directory) || flock(directory->descriptor, LOCK_EX | LOCK_NB) != 0) {
        call_begin_phase(context, "waiting for the lock", 0);
        vidx_status status = acquire_lock_with_timeout(directory, path, context);
        if (status == VIDX_BUSY)
            return fail(status, "%s held %s for %g seconds (index.lock_timeout)", owner_description,
                        path, context->lock_timeout);
        TRY(status);
        call_begin_phase(context, "working", 0);
    }
    return VIDX_OK;
}
