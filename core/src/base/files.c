#include "base/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

vidx_status file_open(memory_arena *arena, const char *path, int *descriptor, uint64_t *length) {
    /* Without O_NONBLOCK, opening a named pipe would block before it could be rejected. */
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0)
        return fail_errno(errno == ENOENT ? VIDX_NOT_FOUND : VIDX_IO_ERROR, "%s", path);
    TRY(arena_defer_close(arena, *descriptor));
    struct stat status;
    if (fstat(*descriptor, &status) != 0)
        return fail_io("%s", path);
    if (!S_ISREG(status.st_mode))
        return fail(VIDX_BAD_INPUT, "%s: not a regular file", path);
    *length = (uint64_t)status.st_size;
    return VIDX_OK;
}

ssize_t read_fully(int descriptor, void *bytes, size_t length, uint64_t offset) {
    size_t total = 0;
    while (total < length) {
        ssize_t count =
            pread(descriptor, (char *)bytes + total, length - total, (off_t)(offset + total));
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return -1;
        total += count > 0 ? (size_t)count : 0;
    }
    return (ssize_t)total;
}

static _Atomic uint64_t file_size_limit;

void refresh_file_size_limit() {
    struct rlimit limit;
    file_size_limit = getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

static bool is_within_size_limit(uint64_t length) {
    if (length > file_size_limit)
        refresh_file_size_limit();
    if (length <= file_size_limit)
        return true;
    errno = EFBIG;
    return false;
}

bool write_fully(int descriptor, const void *bytes, size_t length, uint64_t offset) {
    if (!is_within_size_limit(offset + length))
        return false;
    for (size_t total = 0; total < length;) {
        ssize_t count = pwrite(descriptor, (const char *)bytes + total, length - total,
                               (off_t)(offset + total));
        if (count < 0 && errno != EINTR)
            return false;
        total += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool resize_file(int descriptor, uint64_t length) {
    return is_within_size_limit(length) && ftruncate(descriptor, (off_t)length) == 0;
}

void copy_permissions(const char *template_path, int descriptor) {
    struct stat status;
    if (stat(template_path, &status) != 0)
        return;
    /* Only root may set the owner, and only a member of the group may set the group. */
    if (fchown(descriptor, status.st_uid, status.st_gid) != 0 &&
        fchown(descriptor, (uid_t)-1, status.st_gid) != 0)
        status.st_mode &= ~(mode_t)S_IRWXG | (status.st_mode & S_IRWXO) << 3;
    fchmod(descriptor, (status.st_mode & 07777) | S_IRUSR | S_IWUSR);
}

bool is_absent_or_new(const char *path) {
    int saved_errno = errno;
    struct stat status;
    bool is_absent =
        saved_errno == ENOENT ||
        (saved_errno == EACCES && (stat(path, &status) == 0 ? !status.st_size : errno == ENOENT));
    errno = saved_errno;
    return is_absent;
}

vidx_status create_file_like(const char *template_path, const char *path, int *descriptor) {
    unlink(path);
    *descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (*descriptor < 0)
        return fail_io("cannot create %s", path);
    copy_permissions(template_path, *descriptor);
    return VIDX_OK;
}

vidx_status copy_file_content(int source, int destination, const char *destination_path) {
    constexpr size_t BUFFER_BYTES = 256 << 10;
    SCOPED_ARENA(scope);
    uint8_t *buffer = TRY_ALLOC(arena_allocate(&scope, BUFFER_BYTES, 1));
    for (uint64_t offset = 0;; offset += BUFFER_BYTES) {
        ssize_t count = read_fully(source, buffer, BUFFER_BYTES, offset);
        if (count < 0 || !write_fully(destination, buffer, count, offset))
            return fail_io("cannot copy to %s", destination_path);
        if ((size_t)count < BUFFER_BYTES)
            return VIDX_OK;
    }
}

bool sync_directory(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    int error = fsync(descriptor) == 0 ? 0 : errno;
    close(descriptor);
    errno = error;
    return error == 0;
}

vidx_status file_read_at(int descriptor, const char *path, uint64_t offset, void *bytes,
                         size_t length) {
    ssize_t count = read_fully(descriptor, bytes, length, offset);
    if (count < 0)
        return fail_io("%s", path);
    if ((size_t)count == length)
        return VIDX_OK;
    return fail(VIDX_BAD_INPUT, "%s: the file is truncated before byte %" PRIu64, path,
                offset + length);
}

vidx_status read_entire_file(memory_arena *arena, const char *path, byte_span *content) {
    SCOPED_ARENA(scope);
    int descriptor;
    uint64_t size = 0;
    TRY(file_open(&scope, path, &descriptor, &size));
    if (size > UINT64_C(2) << 30)
        return fail(VIDX_LIMIT, "%s: file size is %" PRIu64 " bytes, and the limit is 2 GiB", path,
                    size);
    uint8_t *bytes = TRY_ALLOC(arena_allocate(arena, size, 1));
    *content = (byte_span){bytes, size};
    return file_read_at(descriptor, path, 0, bytes, size);
}

static void remove_file(void *path) {
    unlink(path);
}

vidx_status defer_file_removal(memory_arena *arena, const char *path) {
    return arena_defer(arena, remove_file, (void *)path);
}
