/* With these, the headers would rename or inline the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include "inject.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static _Atomic(fault_kind) armed_kind;
static _Atomic int64_t countdown, live_allocation_count;
static atomic_bool is_fault_persistent, has_failed;
void (*disk_change_callback)(int synced_descriptor);
int64_t sqlite_allocation_stride = 1;
static _Atomic int64_t sqlite_allocation_count;
static thread_local int sqlite_depth;

void fault_arm(fault_kind kind, int64_t skip_count, bool is_persistent) {
    countdown = skip_count;
    sqlite_allocation_count = 0;
    is_fault_persistent = is_persistent;
    has_failed = false;
    armed_kind = kind;
}

bool fault_disarm() {
    armed_kind = NO_FAULT;
    return has_failed;
}

int64_t count_live_allocations() {
    return live_allocation_count;
}

static bool should_fail(fault_kind kind, int error_number) {
    if (armed_kind != kind || (kind == FAULT_ALLOCATION && sqlite_depth &&
                               sqlite_allocation_count++ % sqlite_allocation_stride))
        return false;
    int64_t remaining_count = countdown--;
    if (remaining_count > 0 || (remaining_count < 0 && !is_fault_persistent))
        return false;
    has_failed = true;
    errno = error_number;
    return true;
}

static long notify_disk_change(long result, int synced_descriptor) {
    void (*callback)(int) = disk_change_callback;
    int error_number = errno;
    if (callback && result >= 0) {
        disk_change_callback = nullptr;
        callback(synced_descriptor);
        disk_change_callback = callback;
    }
    errno = error_number;
    return result;
}

/* The next definition of an interposed function. */
#define REAL(name)                                                                                 \
    __extension__({                                                                                \
        static _Atomic(void *) address;                                                            \
        if (!address)                                                                              \
            address = dlsym(RTLD_NEXT, #name);                                                     \
        (typeof(name) *)address;                                                                   \
    })

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)

ssize_t write(int descriptor, const void *bytes, size_t length) {
    return should_fail(FAULT_WRITE, ENOSPC)
               ? -1
               : notify_disk_change(REAL(write)(descriptor, bytes, length), -1);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
    return should_fail(FAULT_WRITE, ENOSPC)
               ? -1
               : notify_disk_change(REAL(pwrite64)(descriptor, bytes, length, offset), -1);
}

int ftruncate64(int descriptor, off64_t length) {
    return should_fail(FAULT_WRITE, EIO)
               ? -1
               : (int)notify_disk_change(REAL(ftruncate64)(descriptor, length), -1);
}

int fdatasync(int descriptor) {
    return should_fail(FAULT_SYNC, EIO) ? -1 : (int)notify_disk_change(0, descriptor);
}

int fsync(int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode) &&
        should_fail(FAULT_DIRECTORY_SYNC, EIO))
        return -1;
    return fdatasync(descriptor);
}

int link(const char *old_path, const char *new_path) {
    return should_fail(FAULT_DIRECTORY_ENTRY, ENOSPC)
               ? -1
               : (int)notify_disk_change(REAL(link)(old_path, new_path), -1);
}

int rename(const char *old_path, const char *new_path) {
    return should_fail(FAULT_DIRECTORY_ENTRY, ENOSPC)
               ? -1
               : (int)notify_disk_change(REAL(rename)(old_path, new_path), -1);
}

/* On a full disk, mkdir of an existing directory still fails with EEXIST. */
int mkdir(const char *path, mode_t mode) {
    if (access(path, F_OK) != 0 && should_fail(FAULT_DIRECTORY_ENTRY, ENOSPC))
        return -1;
    return (int)notify_disk_change(REAL(mkdir)(path, mode), -1);
}

int unlink(const char *path) {
    return should_fail(FAULT_DIRECTORY_ENTRY, EIO)
               ? -1
               : (int)notify_disk_change(REAL(unlink)(path), -1);
}

int remove(const char *path) {
    return should_fail(FAULT_DIRECTORY_ENTRY, EIO)
               ? -1
               : (int)notify_disk_change(REAL(remove)(path), -1);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *argument) {
    return should_fail(FAULT_THREAD, EAGAIN)
               ? EAGAIN
               : REAL(pthread_create)(thread, attributes, start, argument);
}

/* dlsym allocates, so these use glibc's own names for them. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void __libc_free(void *memory);

static void *count_allocation(void *memory) {
    live_allocation_count += memory != nullptr;
    return memory;
}

void *malloc(size_t size) {
    return should_fail(FAULT_ALLOCATION, ENOMEM) ? nullptr : count_allocation(__libc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return should_fail(FAULT_ALLOCATION, ENOMEM) ? nullptr
                                                 : count_allocation(__libc_calloc(count, size));
}

void *realloc(void *memory, size_t size) {
    if (!memory)
        return malloc(size);
    return should_fail(FAULT_ALLOCATION, ENOMEM) ? nullptr : __libc_realloc(memory, size);
}

void free(void *memory) {
    live_allocation_count -= memory != nullptr;
    __libc_free(memory);
}

/* SQLite calls these too, and does not expect a failure that sets no error state, so nested calls
 * never fail. */
#define SQLITE_CALL(name, ...)                                                                     \
    if (!sqlite_depth && should_fail(FAULT_SQLITE, EIO))                                           \
        return SQLITE_IOERR;                                                                       \
    sqlite_depth++;                                                                                \
    int code = REAL(name)(__VA_ARGS__);                                                            \
    sqlite_depth--;                                                                                \
    return code

int sqlite3_prepare_v2(sqlite3 *database, const char *sql, int length, sqlite3_stmt **statement,
                       const char **sql_tail) {
    *statement = nullptr;
    SQLITE_CALL(sqlite3_prepare_v2, database, sql, length, statement, sql_tail);
}

int sqlite3_step(sqlite3_stmt *statement) {
    SQLITE_CALL(sqlite3_step, statement);
}

int sqlite3_exec(sqlite3 *database, const char *sql,
                 int (*row_callback)(void *, int, char **, char **), void *argument,
                 char **message) {
    SQLITE_CALL(sqlite3_exec, database, sql, row_callback, argument, message);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
