#include "base/bitmap.h"

uint64_t *bitmap_copy(memory_arena *arena, const uint64_t *source, uint32_t row_count) {
    size_t word_count = count_bitmap_words(row_count);
    uint64_t *copy = arena_allocate(arena, word_count, sizeof *copy);
    if (copy && source)
        return memcpy(copy, source, word_count * sizeof *copy);
    for (size_t i = 0; copy && i < word_count; i++)
        copy[i] = UINT64_MAX >> (64 - vidx_min(64, row_count - 64 * i));
    return copy;
}

uint32_t count_set_bits(const uint64_t *bitmap, uint32_t row_count) {
    if (!bitmap)
        return row_count;
    uint32_t count = 0;
    for (size_t i = 0; i < count_bitmap_words(row_count); i++)
        count += (uint32_t)__builtin_popcountll(bitmap[i]);
    return count;
}
