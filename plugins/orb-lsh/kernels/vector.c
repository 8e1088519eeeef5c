/* The vector kernels. The build compiles this file once for each SIMD level. */
#include "kernels.h"

#include "simd/vector.h"

#if defined(SIMD_AVX512VBMI)
INLINE uint32_t compute_key(const uint8_t *descriptor, const lsh_bit_selection *selection) {
    __m256i selected_bytes =
        _mm256_permutexvar_epi8(_mm256_loadu_si256((const __m256i *)selection->byte),
                                _mm256_loadu_si256((const __m256i *)descriptor));
    return _mm256_test_epi8_mask(selected_bytes,
                                 _mm256_loadu_si256((const __m256i *)selection->mask));
}
#elif defined(__x86_64__)
INLINE uint32_t compute_key(const uint8_t *descriptor, const lsh_bit_selection *selection) {
    /* A byte shuffle addresses only 16 bytes, so shuffle both halves and select by bit 4 of the
     * index. */
    __m256i bytes = _mm256_loadu_si256((const __m256i *)selection->byte);
    __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)descriptor));
    __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)descriptor + 1));
    __m256i selected_bytes =
        _mm256_blendv_epi8(_mm256_shuffle_epi8(low, bytes), _mm256_shuffle_epi8(high, bytes),
                           _mm256_slli_epi16(bytes, 3));
    __m256i bits =
        _mm256_and_si256(selected_bytes, _mm256_loadu_si256((const __m256i *)selection->mask));
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(bits, _mm256_setzero_si256()));
}
#else
INLINE uint32_t compute_key(const uint8_t *descriptor, const lsh_bit_selection *selection) {
    const uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16x2_t bytes = vld1q_u8_x2(descriptor);
    uint8x16_t low = vtstq_u8(vqtbl2q_u8(bytes, load(selection->byte)), load(selection->mask));
    uint8x16_t high =
        vtstq_u8(vqtbl2q_u8(bytes, load(selection->byte + 16)), load(selection->mask + 16));
    uint8x16_t packed = vpaddq_u8(low & weights, high & weights);
    packed = vpaddq_u8(packed, packed);
    return vgetq_lane_u32((uint32x4_t)vpaddq_u8(packed, packed), 0);
}
#endif

#if VECTOR_BYTES == 64
/* Candidates j and j + 8 share a register, and the bit counts of four registers share each 64-bit
 * lane. */
INLINE uint32_t find_nearest_candidate(const uint8_t *descriptor, const uint16_t *candidates,
                                       const uint8_t *others) {
    const __m256i *rows = (const __m256i *)others;
    __m512i query = _mm512_broadcast_i64x4(_mm256_loadu_si256((const __m256i *)descriptor)),
            counts[2] = {};
    UNROLLED
    for (unsigned j = 0; j < 8; j++) {
        __m512i candidate_pair =
            _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256(rows + candidates[j])),
                               _mm256_loadu_si256(rows + candidates[j + 8]), 1);
        counts[j / 4] |= _mm512_slli_epi64(count_bits(query ^ candidate_pair), 16 * (j % 4));
    }
    __m512i halves = _mm512_add_epi16(_mm512_unpacklo_epi64(counts[0], counts[1]),
                                      _mm512_unpackhi_epi64(counts[0], counts[1]));
    halves = _mm512_shuffle_i64x2(halves, halves, _MM_SHUFFLE(3, 1, 2, 0));
    __m256i distances =
        _mm256_add_epi16(_mm512_castsi512_si256(halves), _mm512_extracti64x4_epi64(halves, 1));
    __m256i indices = _mm256_loadu_si256((const __m256i *)candidates);
    __m256i minima = _mm256_min_epu32(_mm256_unpacklo_epi16(indices, distances),
                                      _mm256_unpackhi_epi16(indices, distances));
    __m128i four_minima =
        _mm_min_epu32(_mm256_castsi256_si128(minima), _mm256_extracti128_si256(minima, 1));
    four_minima = _mm_min_epu32(four_minima, _mm_unpackhi_epi64(four_minima, four_minima));
    return (uint32_t)_mm_cvtsi128_si32(_mm_min_epu32(four_minima, _mm_srli_epi64(four_minima, 32)));
}
#endif

static void compute_keys(const uint8_t *descriptors, size_t count,
                         const lsh_bit_selection *selection, uint32_t *keys) {
    /* `keys` cannot alias a local copy, so the copy stays in registers. */
    const lsh_bit_selection local_selection = *selection;
    for (size_t i = 0; i < count; i++)
        keys[i] = compute_key(descriptors + 32 * i, &local_selection);
}

#include "table.h"
