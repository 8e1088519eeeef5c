/* For a module's scalar.c: the name of its function table, and the selection of a level's table. */
#pragma once

#include <vidx/plugin.h>

#define KERNEL_TABLE(prefix) prefix##_scalar_kernels

#if defined(__x86_64__)
#define RETURN_VECTOR_TABLE(prefix, level)                                                         \
    extern const prefix##_kernels prefix##_avx2_kernels, prefix##_avx512_kernels,                  \
        prefix##_avx512vbmi_kernels;                                                               \
    if ((level) == VIDX_AVX512_VBMI)                                                               \
        return &prefix##_avx512vbmi_kernels;                                                       \
    if ((level) == VIDX_AVX512)                                                                    \
        return &prefix##_avx512_kernels;                                                           \
    if ((level) == VIDX_AVX2)                                                                      \
    return &prefix##_avx2_kernels
#elif defined(__aarch64__)
#define RETURN_VECTOR_TABLE(prefix, level)                                                         \
    extern const prefix##_kernels prefix##_neon_kernels;                                           \
    if ((level) == VIDX_NEON)                                                                      \
    return &prefix##_neon_kernels
#else
#define RETURN_VECTOR_TABLE(prefix, level) (void)(level)
#endif

/* Defines `function`, which returns the table of a level, or the scalar table if the build lacks
 * that level. */
#define DEFINE_KERNEL_DISPATCH(prefix, function)                                                   \
    const prefix##_kernels *function(vidx_simd level) {                                            \
        RETURN_VECTOR_TABLE(prefix, level);                                                        \
        return &KERNEL_TABLE(prefix);                                                              \
    }
