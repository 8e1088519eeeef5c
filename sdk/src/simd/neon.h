/* The primitives of simd/vector.h for NEON. */
#pragma once

#define VECTOR_BYTES 16
#define QUERY_CODE_LIMIT 127
#define PRODUCT_ROWS 8 /* limited by the register count */
#include "types.h"

#include <arm_neon.h>

INLINE f64v load_as_f64(const float *floats) {
    return vcvt_f64_f32(vld1_f32(floats));
}

INLINE f32v load_partial_f32(const float *floats, size_t count) {
    return (f32v){floats[0], count > 1 ? floats[1] : 0, count > 2 ? floats[2] : 0, 0};
}

INLINE f32v max_f32(f32v a, f32v b) {
    return vmaxq_f32(a, b);
}

INLINE float reduce_max_f32(f32v a) {
    return vmaxvq_f32(a);
}

INLINE void store_low_bytes(uint8_t *destination, i32v a) {
    uint8x8_t low = vqtbl1_u8((uint8x16_t)a, (uint8x8_t){0, 4, 8, 12, 0, 0, 0, 0});
    memcpy(destination, &low, LANES32);
}

INLINE u16v sum_squared_differences(u8v a, u8v b) {
    uint8x16_t difference = vminq_u8(vabdq_u8(a, b), vdupq_n_u8(INT8_MAX));
    return vpaddq_u16(vmull_u8(vget_low_u8(difference), vget_low_u8(difference)),
                      vmull_high_u8(difference, difference));
}

INLINE u16v add_saturated(u16v a, u16v b) {
    return vqaddq_u16(a, b);
}

INLINE u16v min_u16(u16v a, u16v b) {
    return vminq_u16(a, b);
}

INLINE uint16_t reduce_min_u16(u16v a) {
    return vminvq_u16(a);
}

INLINE uint32_t mask_le_u16(u16v a, u16v limit) {
    return vaddvq_u16(vcleq_u16(a, limit) & (uint16x8_t){1, 2, 4, 8, 16, 32, 64, 128});
}

INLINE i32v dot4(i32v sums, u8v u, u8v s) {
    /* Baseline NEON has no mixed-sign product, so widen the even and odd bytes separately. */
    uint16x8_t wide_u = (uint16x8_t)u;
    int16x8_t wide_s = (int16x8_t)s;
    int16x8_t even = (int16x8_t)(wide_u & 0xff) * vshrq_n_s16(vshlq_n_s16(wide_s, 8), 8);
    int16x8_t odd = (int16x8_t)(wide_u >> 8) * vshrq_n_s16(wide_s, 8);
    return vpadalq_s16(vpadalq_s16(sums, even), odd);
}

INLINE int32_t reduce_add_i32(i32v a) {
    return vaddvq_s32(a);
}

INLINE void store_sums(int32_t *destination, const i32v *vectors) {
    vst1q_s32(destination,
              vpaddq_s32(vpaddq_s32(vectors[0], vectors[1]), vpaddq_s32(vectors[2], vectors[3])));
}

INLINE f32v multiply_add(f32v a, f32v b, f32v c) {
    return vfmaq_f32(c, a, b);
}

INLINE f64v multiply_add_f64(f64v a, f64v b, f64v c) {
    return vfmaq_f64(c, a, b);
}

INLINE double reduce_add_f64(f64v a) {
    return vaddvq_f64(a);
}

INLINE uint32_t mask_le_f32(f32v a, f32v limit) {
    return vaddvq_u32(vcleq_f32(a, limit) & (uint32x4_t){1, 2, 4, 8});
}

INLINE u8v lookup_16(u8v tables, u8v a) {
    return vqtbl1q_u8(tables, a);
}

INLINE u8v lookup_256(const uint8_t *table, u8v a) {
    uint8x16_t result = vqtbl4q_u8(vld1q_u8_x4(table), a);
    UNROLLED
    for (int first = 64; first < 256; first += 64)
        result = vqtbx4q_u8(result, vld1q_u8_x4(table + first), a - (uint8_t)first);
    return result;
}

INLINE i32v sum_byte_lanes(u16v even, u16v odd, size_t v) {
    uint16x8_t sums = v < 2 ? even : odd;
    return (i32v)(v % 2 ? vmovl_high_u16(sums) : vmovl_u16(vget_low_u16(sums)));
}

INLINE i32v load_u16_as_i32(const uint16_t *values) {
    return (i32v)vmovl_u16(vld1_u16(values));
}
