/* The primitives of simd/vector.h for AVX2. */
#pragma once

#define VECTOR_BYTES 32
#define QUERY_CODE_LIMIT 63
#define PRODUCT_ROWS 6 /* limited by the register count */
#include "types.h"
#include "x86.h"

INLINE f64v load_as_f64(const float *floats) {
    return _mm256_cvtps_pd(_mm_loadu_ps(floats));
}

INLINE f32v load_partial_f32(const float *floats, size_t count) {
    return _mm256_maskload_ps(floats, (__m256i)((i32v){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
}

INLINE f32v max_f32(f32v a, f32v b) {
    return _mm256_max_ps(a, b);
}

INLINE float reduce_max_f32(f32v a) {
    __m128 maxima = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    maxima = _mm_max_ps(maxima, _mm_movehl_ps(maxima, maxima));
    return fmaxf(maxima[0], maxima[1]);
}

INLINE void store_low_bytes(uint8_t *destination, i32v a) {
    __m256i low = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64((__m128i *)destination, _mm_unpacklo_epi32(_mm256_castsi256_si128(low),
                                                                _mm256_extracti128_si256(low, 1)));
}

INLINE u16v sum_squared_differences(u8v a, u8v b) {
    __m256i difference =
        _mm256_subs_epu8((__m256i)a, (__m256i)b) | _mm256_subs_epu8((__m256i)b, (__m256i)a);
    difference = _mm256_min_epu8(difference, _mm256_set1_epi8(INT8_MAX));
    return (u16v)_mm256_maddubs_epi16(difference, difference);
}

INLINE u16v add_saturated(u16v a, u16v b) {
    return (u16v)_mm256_adds_epu16((__m256i)a, (__m256i)b);
}

INLINE u16v min_u16(u16v a, u16v b) {
    return (u16v)_mm256_min_epu16((__m256i)a, (__m256i)b);
}

INLINE uint16_t reduce_min_u16(u16v a) {
    return reduce_min_u16x16((__m256i)a);
}

INLINE uint32_t mask_le_u16(u16v a, u16v limit) {
    __m256i within = (__m256i)(a <= limit);
    return (uint32_t)_mm_movemask_epi8(
        _mm_packs_epi16(_mm256_castsi256_si128(within), _mm256_extracti128_si256(within, 1)));
}

INLINE i32v dot4(i32v sums, u8v u, u8v s) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)u, (__m256i)s);
    return sums + (i32v)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

INLINE int32_t reduce_add_i32(i32v a) {
    return reduce_add_i32x8((__m256i)a);
}

INLINE void store_sums(int32_t *destination, const i32v *vectors) {
    store_sums_i32x8(destination, (__m256i)vectors[0], (__m256i)vectors[1], (__m256i)vectors[2],
                     (__m256i)vectors[3]);
}

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE f64v multiply_add_f64(f64v a, f64v b, f64v c) {
    return _mm256_fmadd_pd(a, b, c);
}

INLINE double reduce_add_f64(f64v a) {
    return reduce_add_f64x4(a);
}

INLINE uint32_t mask_le_f32(f32v a, f32v limit) {
    return (uint32_t)_mm256_movemask_ps((__m256)(a <= limit));
}

INLINE u8v lookup_16(u8v tables, u8v a) {
    return (u8v)_mm256_shuffle_epi8((__m256i)tables, (__m256i)a);
}

/* A shuffle gives zero for an index of 128 or more, so one index serves rows r and r + 8. */
INLINE u8v lookup_256(const uint8_t *table, u8v a) {
    __m256i result[2] = {};
    UNROLLED
    for (uint8_t row = 0; row < 128; row += 16) {
        __m256i index = (__m256i)(((a & 127) ^ row) + 0x70);
        UNROLLED
        for (size_t half = 0; half < 2; half++)
            result[half] |= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(
                                                    (const __m128i *)(table + 128 * half + row))),
                                                index);
    }
    return (u8v)_mm256_blendv_epi8(result[0], result[1], (__m256i)a);
}

INLINE i32v sum_byte_lanes(u16v even, u16v odd, size_t v) {
    __m256i sums = (__m256i)(v ? odd : even);
    return (i32v)_mm256_cvtepu16_epi32(
        _mm_add_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)));
}

INLINE i32v load_u16_as_i32(const uint16_t *values) {
    return (i32v)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)values));
}
