/* Vector types of one register, and the primitives that are the same at every level. The including
 * header defines VECTOR_BYTES. */
#pragma once

#include <math.h>
#include <vidx/bytes.h>

typedef uint8_t u8v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t u16v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32v __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32v __attribute__((vector_size(VECTOR_BYTES)));
typedef float f32v __attribute__((vector_size(VECTOR_BYTES)));
typedef double f64v __attribute__((vector_size(VECTOR_BYTES)));

constexpr int LANES16 = VECTOR_BYTES / 2;
constexpr int LANES32 = VECTOR_BYTES / 4;
constexpr int LANES64 = VECTOR_BYTES / 8;

#define INLINE [[gnu::always_inline]] static inline
#define UNROLLED _Pragma("GCC unroll 32")

INLINE u8v load(const void *address) {
    u8v value;
    memcpy(&value, address, sizeof value);
    return value;
}

INLINE void store(void *address, u8v value) {
    memcpy(address, &value, sizeof value);
}

/* Subtracting zero, unlike adding it, preserves a negative zero, so it compiles to a plain
 * broadcast. */
INLINE f32v broadcast(float value) {
    return value - (f32v){};
}

constexpr int CACHE_LINE_BYTES = 64;

INLINE void prefetch(const uint8_t *bytes, size_t length) {
    for (size_t offset = 0; offset < length; offset += CACHE_LINE_BYTES)
        __builtin_prefetch(bytes + offset);
}

#if VECTOR_BYTES != 64 /* AVX-512 has a compress instruction */
INLINE void compress_store(void *destination, u8v a, uint32_t mask) {
    for (uint8_t *next = destination; mask; mask &= mask - 1, next += 4)
        vidx_put_u32(next, ((u32v)a)[__builtin_ctz(mask)]);
}
#endif

INLINE u32v get_lane_indices() {
    static const uint32_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (u32v)load(indices);
}
