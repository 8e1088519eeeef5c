/* Bitmaps with one bit per row. A null pointer means that every bit is set. */
#pragma once

#include "base/arena.h"

static inline size_t count_bitmap_words(uint32_t row_count) {
    return (row_count + (size_t)63) / 64;
}

/* Returns a copy of `source` that is non-null even if `source` is null, except on failure. */
uint64_t *bitmap_copy(memory_arena *arena, const uint64_t *source, uint32_t row_count);
uint32_t count_set_bits(const uint64_t *bitmap, uint32_t row_count);

static inline void bitmap_clear(uint64_t *bitmap, uint32_t row) {
    bitmap[row / 64] &= ~(UINT64_C(1) << row % 64);
}
