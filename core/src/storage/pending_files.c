#include "storage/pending_files.h"

#include "base/files.h"

#include <fcntl.h>
#include <unistd.h>

/* An entry that a power failure loses only leaks its file, so small files skip the sync. */
constexpr uint64_t MIN_SYNCED_FILE_BYTES = 8 << 20;

const char *format_pending_list_path(memory_arena *arena, const char *index_path) {
    return arena_printf(arena, "%s/assets/pending", index_path);
}

static vidx_status open_list(pending_files *self) {
    const char *path = TRY_ALLOC(format_pending_list_path(self->arena, self->index_path));
    self->descriptor = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (self->descriptor < 0)
        return fail_io("cannot create %s", path);
    TRY(arena_defer_close(self->arena, self->descriptor));
    self->start_offset = lseek(self->descriptor, 0, SEEK_END) / sizeof(digest) * sizeof(digest);
    self->list_path = path;
    return VIDX_OK;
}

vidx_status pending_files_add(pending_files *self, const digest *hash, uint64_t length) {
    if (!self->list_path)
        TRY(open_list(self));
    uint64_t offset = self->start_offset + self->files.count * sizeof(digest);
    APPEND(self->arena, self->files.digests, self->files.count, *hash);
    if (!write_fully(self->descriptor, hash, sizeof(digest), offset) ||
        (length >= MIN_SYNCED_FILE_BYTES && fdatasync(self->descriptor) != 0))
        return fail_io("cannot write %s", self->list_path);
    return VIDX_OK;
}

vidx_status read_pending_list(memory_arena *arena, const char *index_path, digest_list *list) {
    byte_span file = {};
    const char *path = TRY_ALLOC(format_pending_list_path(arena, index_path));
    vidx_status status = read_entire_file(arena, path, &file);
    *list =
        (digest_list){(digest *)file.bytes, status == VIDX_OK ? file.length / sizeof(digest) : 0};
    sort_digests(*list);
    return status == VIDX_NOT_FOUND ? VIDX_OK : status;
}
