#include "catalog/mirror.h"

#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr size_t BLOCK_BYTES = 16384;
constexpr uint32_t BATCH_FRAMES = 16;

static void close_mirror(void *self) {
    mirror_close(self);
}

vidx_status mirror_init(memory_arena *arena, const char *index_path, mirror *self) {
    *self = (mirror){.descriptor = -1};
    self->path = TRY_PRINTF(arena, "%s/" MIRROR_FILE, index_path);
    self->temporary_path = TRY_PRINTF(arena, "%s/." MIRROR_FILE, index_path);
    return arena_defer(arena, close_mirror, self);
}

vidx_status mirror_open(mirror *self, bool writable) {
    if (writable && !self->is_writable)
        mirror_close(self);
    if (self->descriptor >= 0)
        return VIDX_OK;
    self->descriptor = open(self->path, (writable ? O_RDWR | O_NOFOLLOW : O_RDONLY) | O_CLOEXEC);
    self->is_writable = writable;
    return self->descriptor >= 0 || errno == ENOENT ? VIDX_OK : fail_io("%s", self->path);
}

bool mirror_is_unlinked(const mirror *self) {
    struct stat status;
    return self->descriptor >= 0 && fstat(self->descriptor, &status) == 0 && !status.st_nlink;
}

void mirror_close(mirror *self) {
    if (self->descriptor >= 0)
        close(self->descriptor);
    *self = (mirror){self->path, self->temporary_path, .descriptor = -1};
}

bool mirror_has_bytes(const mirror *self, const void *bytes, size_t length, uint64_t offset) {
    uint8_t block[BLOCK_BYTES];
    for (size_t start = 0; start < length; start += sizeof block) {
        size_t count = vidx_min(sizeof block, length - start);
        if (read_fully(self->descriptor, block, count, offset + start) != (ssize_t)count ||
            memcmp(block, (const uint8_t *)bytes + start, count) != 0)
            return false;
    }
    return true;
}

bool mirror_equals_file(const mirror *self, int descriptor) {
    uint8_t block[BLOCK_BYTES];
    for (uint64_t offset = 0;; offset += sizeof block) {
        ssize_t count = read_fully(descriptor, block, sizeof block, offset);
        if (count < 0 || !mirror_has_bytes(self, block, count, offset))
            return false;
        if ((size_t)count < sizeof block)
            return true;
    }
}

static vidx_status copy_page(const mirror *self, const wal_state *wal, const uint8_t *frame,
                             uint32_t page_count, uint8_t *copied_pages) {
    uint32_t page = wal_get_page_number(frame) - 1;
    if (page >= page_count || copied_pages[page / 8] >> page % 8 & 1)
        return VIDX_OK;
    copied_pages[page / 8] |= 1 << page % 8;
    return write_fully(self->descriptor, frame + WAL_FRAME_HEADER_BYTES, wal->page_size,
                       (uint64_t)page * wal->page_size)
               ? VIDX_OK
               : fail_io("cannot write %s", self->path);
}

/* Newest first, so that each page is written once, and never with an older version. */
static vidx_status copy_frames(mirror *self, const wal_state *wal, uint32_t first_frame) {
    SCOPED_ARENA(scope);
    uint32_t batch_size = (uint32_t)vidx_min(BATCH_FRAMES, wal->frame_count - first_frame);
    uint32_t page_count = 0;
    uint8_t *copied_pages = nullptr;
    uint8_t *frames = TRY_ALLOC(arena_allocate(&scope, batch_size, wal_get_frame_size(wal)));
    for (uint32_t end = wal->frame_count, count; end > first_frame; end -= count) {
        count = (uint32_t)vidx_min(batch_size, end - first_frame);
        TRY(wal_read_frames(wal, end - count, count, frames));
        for (uint32_t i = count; i--;) {
            const uint8_t *frame = frames + i * wal_get_frame_size(wal);
            if (!copied_pages) {
                page_count = wal_get_page_count(frame);
                NEW(&scope, copied_pages, page_count / 8 + 1);
            }
            TRY(copy_page(self, wal, frame, page_count, copied_pages));
        }
    }
    /* Growth needs no call, since each new page has a frame. */
    uint64_t length = (uint64_t)page_count * wal->page_size;
    bool is_too_long = self->page_count ? (page_count < self->page_count)
                                        : (lseek(self->descriptor, 0, SEEK_END) > (off_t)length);
    if (is_too_long && !resize_file(self->descriptor, length))
        return fail_io("cannot write %s", self->path);
    self->page_count = page_count;
    return VIDX_OK;
}

bool mirror_is_current(const mirror *self, const wal_state *wal) {
    return self->salt == wal->salt && self->frame_count == wal->frame_count;
}

vidx_status mirror_update(mirror *self, const wal_state *wal) {
    uint32_t first_frame = wal->checkpointed_count;
    if (self->salt != wal->salt)
        self->page_count = 0;
    else if (self->frame_count > first_frame)
        first_frame = self->frame_count;
    if (first_frame < wal->frame_count)
        TRY(copy_frames(self, wal, first_frame));
    self->salt = wal->salt;
    self->frame_count = wal->frame_count;
    return VIDX_OK;
}

vidx_status mirror_sync(const mirror *self) {
    return fdatasync(self->descriptor) == 0 ? VIDX_OK : fail_io("cannot sync %s", self->path);
}

/* SQLite reads the missing end of a truncated last page as zeros, so the mirror must hold those. */
static vidx_status pad_last_page(const mirror *self) {
    constexpr uint64_t PAGE_SIZE_OFFSET = 16;
    uint8_t field[2] = {};
    off_t length = lseek(self->descriptor, 0, SEEK_END);
    if (length < 0 || read_fully(self->descriptor, field, sizeof field, PAGE_SIZE_OFFSET) < 0)
        return fail_io("cannot read %s", self->temporary_path);
    off_t page_size = field[0] ? field[0] << 8 : 65536; /* big-endian, with 1 for 65,536 */
    off_t padding = (page_size - length % page_size) % page_size;
    if (padding && !resize_file(self->descriptor, length + padding))
        return fail_io("cannot write %s", self->temporary_path);
    return VIDX_OK;
}

static vidx_status write_replacement(mirror *self, const char *database_path,
                                     int database_descriptor, const wal_state *wal) {
    TRY(create_file_like(database_path, self->temporary_path, &self->descriptor));
    self->is_writable = true;
    TRY(copy_file_content(database_descriptor, self->descriptor, self->temporary_path));
    TRY(pad_last_page(self));
    TRY(mirror_update(self, wal));
    TRY(mirror_sync(self));
    if (rename(self->temporary_path, self->path) != 0)
        return fail_io("cannot create %s", self->path);
    return VIDX_OK;
}

vidx_status mirror_replace(mirror *self, const char *database_path, int database_descriptor,
                           const wal_state *wal) {
    mirror_close(self);
    vidx_status status = write_replacement(self, database_path, database_descriptor, wal);
    if (status != VIDX_OK) {
        mirror_close(self);
        unlink(self->temporary_path);
    }
    return status;
}
