#include "base/fork.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, lock_descriptor) open_descriptors;
static unsigned fork_count;
static thread_local unsigned block_depth;

void block_fork() {
    if (!block_depth++)
        pthread_rwlock_rdlock(&fork_lock);
}

void unblock_fork() {
    if (!--block_depth)
        pthread_rwlock_unlock(&fork_lock);
}

void lock_fork_safe(pthread_mutex_t *mutex) {
    block_fork();
    pthread_mutex_lock(mutex);
}

void unlock_fork_safe(pthread_mutex_t *mutex) {
    pthread_mutex_unlock(mutex);
    unblock_fork();
}

unsigned get_fork_count() {
    return fork_count;
}

static void prepare_fork() {
    pthread_rwlock_wrlock(&fork_lock);
}

static void resume_parent() {
    pthread_rwlock_unlock(&fork_lock);
}

static void reset_child() {
    pthread_rwlock_init(&fork_lock, nullptr);
    fork_count++;
    for (lock_descriptor *entry = LIST_FIRST(&open_descriptors); entry;
         entry = LIST_NEXT(entry, links)) {
        if (entry->descriptor >= 0)
            close(entry->descriptor);
        entry->descriptor = -1;
    }
}

[[gnu::constructor]] static void register_fork_handlers() {
    pthread_atfork(prepare_fork, resume_parent, reset_child);
}

lock_descriptor *lock_descriptor_open(const char *path, int flags, mode_t mode) {
    lock_descriptor *self = malloc(sizeof *self);
    if (!self)
        return nullptr;
    block_fork();
    self->descriptor = open(path, flags | O_CLOEXEC, mode);
    if (self->descriptor < 0) {
        free(self);
        self = nullptr;
    } else {
        pthread_mutex_lock(&list_mutex);
        LIST_INSERT_HEAD(&open_descriptors, self, links);
        pthread_mutex_unlock(&list_mutex);
    }
    unblock_fork();
    return self;
}

void lock_descriptor_close(lock_descriptor *self) {
    block_fork();
    pthread_mutex_lock(&list_mutex);
    LIST_REMOVE(self, links);
    pthread_mutex_unlock(&list_mutex);
    if (self->descriptor >= 0)
        close(self->descriptor);
    unblock_fork();
    free(self);
}

bool set_range_lock(const lock_descriptor *self, short type, off_t start, off_t length) {
    struct flock range = {.l_type = type, .l_start = start, .l_len = length};
    return fcntl(self->descriptor, F_OFD_SETLK, &range) == 0;
}

short get_range_lock(const lock_descriptor *self, off_t start, off_t length) {
    struct flock range = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    return fcntl(self->descriptor, F_OFD_GETLK, &range) == 0 ? range.l_type : F_UNLCK;
}
