/* Reading SQLite's WAL and the header of its index, following their documented formats. */
#pragma once

#include "base/error.h"

constexpr size_t WAL_HEADER_BYTES = 32;
constexpr size_t WAL_FRAME_HEADER_BYTES = 24;

typedef struct wal_state {
    int descriptor;
    uint32_t page_size;
    uint32_t frame_count, checkpointed_count; /* of committed frames */
    uint64_t salt;                            /* changes whenever the WAL restarts */
} wal_state;

wal_state wal_read_index(const _Atomic uint32_t *words, int descriptor);

/* For a WAL without an index. wal_read_header sets the page size and salt if there is a header. */
bool wal_read_header(wal_state *wal);
vidx_status wal_count_valid_frames(wal_state *wal);

static inline size_t wal_get_frame_size(const wal_state *wal) {
    return WAL_FRAME_HEADER_BYTES + wal->page_size;
}

/* Reads consecutive frames, and checks them, which SQLite does only during recovery. */
vidx_status wal_read_frames(const wal_state *wal, uint32_t first, uint32_t count, uint8_t *frames);

/* Whether a checkpoint has written these bytes to the database file at `offset`. */
bool wal_has_checkpointed(const wal_state *wal, const void *bytes, size_t length, uint64_t offset);

/* Page numbers start at 1. */
uint32_t wal_get_page_number(const uint8_t *frame);
/* Returns the database size in pages if the frame ends a commit, or else 0. */
uint32_t wal_get_page_count(const uint8_t *frame);
