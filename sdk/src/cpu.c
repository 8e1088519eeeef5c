#include <vidx/kernels.h>

bool vidx_simd_supported(vidx_simd level) {
    switch (level) {
#if defined(__x86_64__)
    case VIDX_AVX2:
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    case VIDX_AVX512:
        return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
    case VIDX_AVX512_VBMI:
        return vidx_simd_supported(VIDX_AVX512) && __builtin_cpu_supports("avx512vbmi") &&
               __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vpopcntdq");
#elif defined(__aarch64__)
    case VIDX_NEON:
        return true;
#endif
    default:
        return level == VIDX_SCALAR;
    }
}
