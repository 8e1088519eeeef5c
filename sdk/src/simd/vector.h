/* The SIMD primitives, private to this source tree, in which the SDK and the plugins write their
 * vector kernels. The build defines SIMD_AVX2, SIMD_AVX512, SIMD_AVX512VBMI or SIMD_NEON, and the
 * header of that level provides:
 *
 *   load_as_f64(floats)            LANES64 floats, converted to double
 *   load_partial_f32(floats, n)    n < LANES32 floats, then zeros
 *   load_u16_as_i32(values)        LANES32 values, zero-extended
 *   store_low_bytes(out, a)        the lowest byte of each 32-bit lane
 *   store_sums(out, vectors)       the sum of the lanes of each of four vectors
 *   compress_store(out, a, mask)   the 32-bit lanes in `mask`; may write a full vector
 *   max_f32, min_u16               for each lane
 *   add_saturated                  for each 16-bit lane
 *   multiply_add, multiply_add_f64 a * b + c, fused
 *   reduce_max_f32, reduce_min_u16 over all lanes
 *   reduce_add_i32, reduce_add_f64 over all lanes; f64 in the order of the reference sums
 *   mask_le_f32, mask_le_u16       a bit for each lane of `a` that is <= `limit`
 *   sum_squared_differences(a, b)  min(|a - b|, 127)^2 for each byte, summed in adjacent pairs
 *   dot4(sums, u, s)               adds four products of unsigned and signed bytes to each lane
 *   lookup_16(tables, a)           each byte of `a` (< 16) indexes the table in its 16-byte lane
 *   lookup_256(table, a)           each byte of `a` indexes one table
 *   sum_byte_lanes(even, odd, v)   vector v of the sums over the 16-byte lanes of `even`, then
 * `odd` count_bits(a)                  the population count of each 64-bit lane; AVX-512 only
 *
 * KERNEL_TABLE(prefix) is the name of a module's function table for the level. */
#pragma once

#if defined(SIMD_AVX2)
#include "avx2.h"
#define KERNEL_TABLE(prefix) prefix##_avx2_kernels
#elif defined(SIMD_AVX512)
#include "avx512.h"
#define KERNEL_TABLE(prefix) prefix##_avx512_kernels
#elif defined(SIMD_AVX512VBMI)
#include "avx512.h"
#define KERNEL_TABLE(prefix) prefix##_avx512vbmi_kernels
#elif defined(SIMD_NEON)
#include "neon.h"
#define KERNEL_TABLE(prefix) prefix##_neon_kernels
#else
#error "no SIMD level is defined: expected SIMD_AVX2, SIMD_AVX512, SIMD_AVX512VBMI or SIMD_NEON"
#endif
