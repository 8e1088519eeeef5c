/* The primitives of simd/vector.h for both AVX-512 levels. */
#pragma once

#define VECTOR_BYTES 64
#define QUERY_CODE_LIMIT 127
#define PRODUCT_ROWS 8 /* limited by the register count */
#include "types.h"
#include "x86.h"

INLINE f64v load_as_f64(const float *floats) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(floats));
}

INLINE f32v load_partial_f32(const float *floats, size_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), floats);
}

INLINE f32v max_f32(f32v a, f32v b) {
    return _mm512_max_ps(a, b);
}

INLINE float reduce_max_f32(f32v a) {
    return _mm512_reduce_max_ps(a);
}

INLINE void store_low_bytes(uint8_t *destination, i32v a) {
    _mm_storeu_si128((__m128i *)destination, _mm512_cvtepi32_epi8((__m512i)a));
}

INLINE u16v sum_squared_differences(u8v a, u8v b) {
    __m512i difference =
        _mm512_subs_epu8((__m512i)a, (__m512i)b) | _mm512_subs_epu8((__m512i)b, (__m512i)a);
    difference = _mm512_min_epu8(difference, _mm512_set1_epi8(INT8_MAX));
    return (u16v)_mm512_maddubs_epi16(difference, difference);
}

INLINE u16v add_saturated(u16v a, u16v b) {
    return (u16v)_mm512_adds_epu16((__m512i)a, (__m512i)b);
}

INLINE u16v min_u16(u16v a, u16v b) {
    return (u16v)_mm512_min_epu16((__m512i)a, (__m512i)b);
}

INLINE uint16_t reduce_min_u16(u16v a) {
    return reduce_min_u16x16(_mm256_min_epu16(_mm512_castsi512_si256((__m512i)a),
                                              _mm512_extracti64x4_epi64((__m512i)a, 1)));
}

INLINE uint32_t mask_le_u16(u16v a, u16v limit) {
    return _mm512_cmple_epu16_mask((__m512i)a, (__m512i)limit);
}

INLINE i32v dot4(i32v sums, u8v u, u8v s) {
    /* With the intrinsic, GCC 12 copied every accumulator twice in each loop iteration. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(u), "v"(s));
    return sums;
}

INLINE __m256i add_halves(i32v a) {
    return _mm256_add_epi32(_mm512_castsi512_si256((__m512i)a),
                            _mm512_extracti64x4_epi64((__m512i)a, 1));
}

INLINE int32_t reduce_add_i32(i32v a) {
    return reduce_add_i32x8(add_halves(a));
}

INLINE void store_sums(int32_t *destination, const i32v *vectors) {
    store_sums_i32x8(destination, add_halves(vectors[0]), add_halves(vectors[1]),
                     add_halves(vectors[2]), add_halves(vectors[3]));
}

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE f64v multiply_add_f64(f64v a, f64v b, f64v c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE double reduce_add_f64(f64v a) {
    return reduce_add_f64x4(_mm512_castpd512_pd256(a) + _mm512_extractf64x4_pd(a, 1));
}

INLINE uint32_t mask_le_f32(f32v a, f32v limit) {
    return _mm512_cmp_ps_mask(a, limit, _CMP_LE_OQ);
}

INLINE u8v lookup_16(u8v tables, u8v a) {
    return (u8v)_mm512_shuffle_epi8((__m512i)tables, (__m512i)a);
}

INLINE i32v sum_byte_lanes(u16v even, u16v odd, size_t) {
    __m512i halves = _mm512_add_epi16(
        _mm512_shuffle_i64x2((__m512i)even, (__m512i)odd, _MM_SHUFFLE(1, 0, 1, 0)),
        _mm512_shuffle_i64x2((__m512i)even, (__m512i)odd, _MM_SHUFFLE(3, 2, 3, 2)));
    halves = _mm512_shuffle_i64x2(halves, halves, _MM_SHUFFLE(3, 1, 2, 0));
    return (i32v)_mm512_cvtepu16_epi32(
        _mm256_add_epi16(_mm512_castsi512_si256(halves), _mm512_extracti64x4_epi64(halves, 1)));
}

INLINE i32v load_u16_as_i32(const uint16_t *values) {
    return (i32v)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)values));
}

INLINE void compress_store(void *destination, u8v a, uint32_t mask) {
    store(destination, (u8v)_mm512_mask_compress_epi32((__m512i)a, (__mmask16)mask, (__m512i)a));
}

#if defined(SIMD_AVX512VBMI)
INLINE __m512i count_bits(__m512i a) {
    return _mm512_popcnt_epi64(a);
}

INLINE u8v lookup_256(const uint8_t *table, u8v a) {
    __m512i low =
        _mm512_permutex2var_epi8((__m512i)load(table), (__m512i)a, (__m512i)load(table + 64));
    __m512i high = _mm512_permutex2var_epi8((__m512i)load(table + 128), (__m512i)a,
                                            (__m512i)load(table + 192));
    return (u8v)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)a), low, high);
}
#else
INLINE __m512i count_bits(__m512i a) {
    const __m512i nibble = _mm512_set1_epi8(15),
                  counts = _mm512_broadcast_i32x4(
                      _mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    return _mm512_sad_epu8(
        _mm512_add_epi8(_mm512_shuffle_epi8(counts, a & nibble),
                        _mm512_shuffle_epi8(counts, _mm512_srli_epi16(a, 4) & nibble)),
        _mm512_setzero_si512());
}

INLINE u8v lookup_256(const uint8_t *table, u8v a) {
    __m512i low = (__m512i)(a & 15), high = (__m512i)(a & 0xf0), result = low;
    UNROLLED
    for (int row = 0; row < 256; row += 16)
        result = _mm512_mask_shuffle_epi8(
            result, _mm512_cmpeq_epi8_mask(high, _mm512_set1_epi8((char)row)),
            _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(table + row))), low);
    return (u8v)result;
}
#endif
