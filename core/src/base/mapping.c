#include "base/mapping.h"

#include "base/fork.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* The SIGBUS handler may lock this, because no mapping is read while it is held. */
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mapping) open_mappings;
static struct sigaction previous_action;
static uintptr_t page_size;
static thread_local sigjmp_buf *recovery_point;

static mapping *find_in_list(const void *address) {
    pthread_mutex_lock(&list_mutex);
    mapping *entry = LIST_FIRST(&open_mappings);
    while (entry && (uintptr_t)address - (uintptr_t)entry->bytes >= entry->length)
        entry = LIST_NEXT(entry, links);
    pthread_mutex_unlock(&list_mutex);
    return entry;
}

static void forward_signal(int signal_number, siginfo_t *info, void *context) {
    if (previous_action.sa_flags & SA_SIGINFO) {
        previous_action.sa_sigaction(signal_number, info, context);
    } else if (previous_action.sa_handler != SIG_DFL && previous_action.sa_handler != SIG_IGN) {
        previous_action.sa_handler(signal_number);
    } else if (previous_action.sa_handler == SIG_DFL || info->si_code > 0) {
        signal(signal_number, SIG_DFL);
        raise(signal_number);
    }
}

static void handle_bus_error(int signal_number, siginfo_t *info, void *context) {
    mapping *faulted = info->si_code > 0 ? find_in_list(info->si_addr) : nullptr;
    if (faulted) {
        faulted->has_faulted = true;
        if (recovery_point)
            siglongjmp(*recovery_point, 1);
        uint8_t *page = (uint8_t *)info->si_addr - (uintptr_t)info->si_addr % page_size;
        if (mmap(page, faulted->bytes + faulted->length - page, PROT_READ | PROT_WRITE,
                 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED)
            return;
    }
    forward_signal(signal_number, info, context);
}

/* With SA_NODEFER, a jump out of the handler has no signal mask to restore. */
static void install_handler() {
    page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    struct sigaction action = {.sa_sigaction = handle_bus_error,
                               .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigaction(SIGBUS, &action, &previous_action);
}

static bool open_mapping(mapping *self, int descriptor, uint64_t offset, size_t length,
                         int protection) {
    static pthread_once_t installed = PTHREAD_ONCE_INIT;
    pthread_once(&installed, install_handler);
    void *bytes = mmap(nullptr, length, protection, MAP_SHARED, descriptor, (off_t)offset);
    if (bytes == MAP_FAILED)
        return false;
    lock_fork_safe(&list_mutex);
    self->bytes = bytes;
    self->length = length;
    LIST_INSERT_HEAD(&open_mappings, self, links);
    unlock_fork_safe(&list_mutex);
    return true;
}

bool mapping_open_shared(mapping *self, int descriptor, uint64_t offset, size_t length,
                         bool writable) {
    *self = (mapping){};
    if (!open_mapping(self, descriptor, offset, length, PROT_READ | (writable ? PROT_WRITE : 0)))
        return false;
    /* A mapping refers to the open file description, and so would keep its locks in a child. */
    madvise(self->bytes, length, MADV_DONTFORK);
    return true;
}

void mapping_close_shared(mapping *self, bool is_inherited) {
    lock_fork_safe(&list_mutex);
    LIST_REMOVE(self, links);
    unlock_fork_safe(&list_mutex);
    if (!is_inherited)
        munmap(self->bytes, self->length);
    self->bytes = nullptr;
}

static void unmap_file(void *self) {
    mapping_close_shared(self, false);
}

vidx_status file_map(memory_arena *arena, int descriptor, uint64_t length, const uint8_t **bytes) {
    mapping *self = TRY_NEW(arena, mapping, 1);
    if (!open_mapping(self, descriptor, 0, length ? length : 1, PROT_READ))
        return fail_io("cannot map the file");
    while (length && !self->bytes[length - 1])
        length--;
    self->canary = length ? self->bytes + length - 1 : nullptr;
    *bytes = self->bytes;
    return arena_defer(arena, unmap_file, self);
}

const mapping *find_mapping(const void *address) {
    block_fork();
    const mapping *entry = find_in_list(address);
    unblock_fork();
    return entry;
}

bool mappings_are_intact(const memory_arena *arena) {
    for (const arena_block *block = arena->newest; block; block = block->next)
        if (block->release == unmap_file && !mapping_is_intact(block->resource))
            return false;
    return true;
}

vidx_status run_guarded(vidx_task task, void *argument, size_t index, uint32_t worker) {
    sigjmp_buf point, *outer_point = recovery_point;
    if (sigsetjmp(point, 0)) {
        recovery_point = outer_point;
        return fail(VIDX_CORRUPT, MAPPING_FAULT_MESSAGE);
    }
    recovery_point = &point;
    vidx_status status = task(argument, index, worker);
    recovery_point = outer_point;
    return status;
}
