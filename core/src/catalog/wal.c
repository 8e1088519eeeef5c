#include "catalog/wal.h"

#include "base/files.h"
#include "catalog/catalog.h"

#include <endian.h>

/* The WAL header and each frame header end with a checksum that continues the previous one. */
constexpr size_t CHECKSUM_BYTES = 8;

/* A restart of the WAL changes the salt before the count can grow, so the count is read first. */
wal_state wal_read_index(const _Atomic uint32_t *words, int descriptor) {
    enum { PAGE_SIZE_WORD = 3, FRAME_COUNT_WORD = 4, SALT_WORD = 8, CHECKPOINTED_WORD = 24 };
    uint32_t frame_count = words[FRAME_COUNT_WORD], page_size = words[PAGE_SIZE_WORD] >> 16;
    return (wal_state){.descriptor = descriptor,
                       .page_size = page_size == 1 ? 65536 : page_size,
                       .frame_count = frame_count,
                       .checkpointed_count = words[CHECKPOINTED_WORD],
                       .salt = words[SALT_WORD] | (uint64_t)words[SALT_WORD + 1] << 32};
}

static uint32_t get_big_endian(const uint8_t *bytes) {
    return be32toh(vidx_get_u32(bytes));
}

static void add_to_checksum(uint32_t sums[static 2], const uint8_t *bytes, size_t length) {
    uint32_t first = sums[0], second = sums[1];
    for (size_t offset = 0; offset < length; offset += 8) {
        first += vidx_get_u32(bytes + offset) + second;
        second += vidx_get_u32(bytes + offset + 4) + first;
    }
    sums[0] = first;
    sums[1] = second;
}

static bool is_valid_frame(const wal_state *wal, const uint8_t *frame,
                           const uint8_t *previous_sums) {
    uint32_t sums[] = {get_big_endian(previous_sums), get_big_endian(previous_sums + 4)};
    add_to_checksum(sums, frame, 8);
    add_to_checksum(sums, frame + WAL_FRAME_HEADER_BYTES, wal->page_size);
    return vidx_get_u64(frame + 8) == wal->salt && sums[0] == get_big_endian(frame + 16) &&
           sums[1] == get_big_endian(frame + 20);
}

vidx_status wal_read_frames(const wal_state *wal, uint32_t first, uint32_t count, uint8_t *frames) {
    size_t frame_bytes = wal_get_frame_size(wal);
    uint64_t offset = WAL_HEADER_BYTES + (uint64_t)first * frame_bytes;
    uint8_t first_sums[CHECKSUM_BYTES] = {};
    ssize_t length = read_fully(wal->descriptor, frames, count * frame_bytes, offset);
    if (length < 0 || read_fully(wal->descriptor, first_sums, sizeof first_sums,
                                 offset - (first ? wal->page_size : 0) - CHECKSUM_BYTES) < 0)
        return fail_io("cannot read " CATALOG_FILE "-wal");
    for (uint32_t i = 0; i < count; i++) {
        const uint8_t *frame = frames + i * frame_bytes;
        if ((size_t)length < (i + 1) * frame_bytes ||
            !is_valid_frame(wal, frame, i ? frame - wal->page_size - CHECKSUM_BYTES : first_sums))
            return fail(VIDX_CORRUPT, CATALOG_FILE "-wal is corrupt: frame %u of %u is invalid",
                        first + i + 1, wal->frame_count);
    }
    return VIDX_OK;
}

bool wal_read_header(wal_state *wal) {
    constexpr uint32_t MAX_PAGE_SIZE = 65536;
    uint8_t header[WAL_HEADER_BYTES];
    if (read_fully(wal->descriptor, header, sizeof header, 0) != sizeof header)
        return false;
    wal->page_size = (uint32_t)vidx_min(get_big_endian(header + 8), MAX_PAGE_SIZE) / 8 * 8;
    wal->salt = vidx_get_u64(header + 16);
    return true;
}

vidx_status wal_count_valid_frames(wal_state *wal) {
    SCOPED_ARENA(scope);
    uint8_t *frame = TRY_ALLOC(arena_allocate(&scope, wal_get_frame_size(wal), 1));
    for (uint32_t index = 0;; index++) {
        vidx_status status = wal_read_frames(wal, index, 1, frame);
        if (status != VIDX_OK)
            return status == VIDX_CORRUPT ? VIDX_OK : status;
        if (wal_get_page_count(frame))
            wal->frame_count = index + 1;
    }
}

bool wal_has_checkpointed(const wal_state *wal, const void *bytes, size_t length, uint64_t offset) {
    SCOPED_ARENA(scope);
    uint8_t *frame = arena_allocate(&scope, wal_get_frame_size(wal), 1);
    for (uint32_t index = wal->checkpointed_count;
         frame && index-- && wal_read_frames(wal, index, 1, frame) == VIDX_OK;) {
        size_t start = offset % wal->page_size;
        if (wal_get_page_number(frame) == offset / wal->page_size + 1)
            return start + length <= wal->page_size &&
                   memcmp(frame + WAL_FRAME_HEADER_BYTES + start, bytes, length) == 0;
    }
    return false;
}

uint32_t wal_get_page_number(const uint8_t *frame) {
    return get_big_endian(frame);
}

uint32_t wal_get_page_count(const uint8_t *frame) {
    return get_big_endian(frame + 4);
}
