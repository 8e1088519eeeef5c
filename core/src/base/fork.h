/* State that a forked child must not inherit: catalog calls in progress, and file locks. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>
#include <sys/types.h>

/* fork blocks between these two calls, which nest. Do not call an observer between them: it may
 * need a lock that the forking thread holds. */
void block_fork();
void unblock_fork();

/* These also block fork while `mutex` is held, so that a child never inherits it locked. */
void lock_fork_safe(pthread_mutex_t *mutex);
void unlock_fork_safe(pthread_mutex_t *mutex);

/* Returns a counter that each fork increments in the child. */
unsigned get_fork_count();

/* A descriptor for flock and OFD locks. A child would share those locks and hold them after its
 * parent exits, so the child closes `descriptor` and sets it to -1. */
typedef struct lock_descriptor {
    int descriptor;
    LIST_ENTRY(lock_descriptor) links;
} lock_descriptor;

/* As open(2). Returns nullptr and sets errno on failure. */
lock_descriptor *lock_descriptor_open(const char *path, int flags, mode_t mode);
void lock_descriptor_close(lock_descriptor *self);

/* Sets or clears an OFD lock on a byte range without blocking. A `length` of 0 means unbounded. */
bool set_range_lock(const lock_descriptor *self, short type, off_t start, off_t length);

/* Returns the type of a lock that any other owner holds in the range, or F_UNLCK. */
short get_range_lock(const lock_descriptor *self, off_t start, off_t length);
