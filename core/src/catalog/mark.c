#include "catalog/mark.h"

#include "base/files.h"
#include "base/fork.h"
#include "base/hash.h"
#include "catalog/catalog.h"

#include <fcntl.h>
#include <unistd.h>

#define MAGIC "VIDXMARK"
constexpr uint32_t FORMAT_VERSION = 1;
static_assert(sizeof(commit_mark) == 88);

static void close_mark_file(void *self) {
    mark_file_close(self);
}

vidx_status mark_file_init(memory_arena *arena, const char *index_path, mark_file *self) {
    *self = (mark_file){.descriptor = -1};
    self->path = TRY_PRINTF(arena, "%s/" MARK_FILE, index_path);
    self->catalog_path = TRY_PRINTF(arena, "%s/" CATALOG_FILE, index_path);
    return arena_defer(arena, close_mark_file, self);
}

void mark_file_close(mark_file *self) {
    if (self->mapping.bytes)
        mapping_close_shared(&self->mapping, self->fork_count != get_fork_count());
    if (self->descriptor >= 0)
        close(self->descriptor);
    self->descriptor = -1;
}

static uint64_t compute_checksum(const commit_mark *mark) {
    return vidx_get_u64(hash_bytes(mark, offsetof(commit_mark, checksum)).bytes);
}

static vidx_status map_if_present(mark_file *self) {
    SCOPED_ARENA(scope);
    int descriptor;
    uint64_t length = 0;
    vidx_status status = file_open(&scope, self->path, &descriptor, &length);
    if (status != VIDX_OK)
        return status != VIDX_NO_MEMORY && is_absent_or_new(self->path) ? VIDX_OK : status;
    if (length < sizeof(commit_mark))
        return VIDX_OK;
    self->fork_count = get_fork_count();
    if (!mapping_open_shared(&self->mapping, descriptor, 0, sizeof(commit_mark), false))
        return fail_io("cannot map %s", self->path);
    return VIDX_OK;
}

vidx_status mark_read(mark_file *self, commit_mark *mark) {
    /* A read may overlap a write, whose thread may be preempted. */
    constexpr int ATTEMPT_COUNT = 50;
    constexpr int RETRY_DELAY_MICROSECONDS = 1000;
    for (int attempt = 0; attempt < ATTEMPT_COUNT; attempt++) {
        if (!self->mapping.bytes)
            TRY(map_if_present(self));
        if (!self->mapping.bytes)
            break;
        memcpy(mark, self->mapping.bytes, sizeof *mark);
        if (memcmp(mark->magic, MAGIC, sizeof mark->magic) != 0 ||
            mark->checksum != compute_checksum(mark)) {
            mark_file_close(self);
            if (attempt)
                usleep(RETRY_DELAY_MICROSECONDS);
        } else if (mark->format_version > FORMAT_VERSION) {
            return fail(VIDX_UNSUPPORTED_VERSION,
                        "%s has format version %u, and this vidx reads version %u", self->path,
                        mark->format_version, FORMAT_VERSION);
        } else {
            return VIDX_OK;
        }
    }
    *mark = (commit_mark){};
    return VIDX_OK;
}

uint64_t mark_peek_revision(const mark_file *self) {
    const volatile commit_mark *mark = (const volatile commit_mark *)self->mapping.bytes;
    return mark ? mark->revision : 0;
}

vidx_status mark_write(mark_file *self, commit_mark *mark, bool syncs) {
    if (self->descriptor < 0) {
        self->descriptor = open(self->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (self->descriptor < 0)
            return fail_io("cannot write %s", self->path);
        copy_permissions(self->catalog_path, self->descriptor);
    }
    memcpy(mark->magic, MAGIC, sizeof mark->magic);
    mark->format_version = FORMAT_VERSION;
    mark->revision++;
    mark->checksum = compute_checksum(mark);
    if (!write_fully(self->descriptor, mark, sizeof *mark, 0) ||
        (syncs && fdatasync(self->descriptor) != 0))
        return fail_io("cannot write %s", self->path);
    return VIDX_OK;
}

uint64_t derive_index_id(const char *index_path) {
    return vidx_get_u64(hash_bytes(index_path, strlen(index_path)).bytes);
}
