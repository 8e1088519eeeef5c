/* Included last by scalar.c and vector.c, so that no level can omit a kernel. The kernels here are
 * plain C, which the compiler vectorizes for each level. */

static int32_t compute_byte_distance(const uint8_t *a, const uint8_t *b, size_t count) {
    int32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        int16_t difference = (int16_t)(a[i] - b[i]);
        sum += difference * difference;
    }
    return sum;
}

static void widen_bytes(const uint8_t *restrict bytes, size_t count, int shift,
                        float *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (float)(bytes[i] + shift);
}

static void find_lane_minima(const float *restrict values, size_t count, float *restrict minima) {
    for (size_t j = 0; j < VIDX_BYTE_PANEL; j++)
        minima[j] = INFINITY;
    for (const float *block = values; block < values + count; block += VIDX_BYTE_PANEL)
        for (size_t j = 0; j < VIDX_BYTE_PANEL; j++)
            minima[j] = block[j] < minima[j] ? block[j] : minima[j];
}

const ivf_kernels KERNEL_TABLE(ivf) = {
    .compute_byte_distance = compute_byte_distance,
    .widen_bytes = widen_bytes,
    .find_lane_minima = find_lane_minima,
    .find_nearest_codewords = find_nearest_codewords,
    .compute_lookup_tables = compute_lookup_tables,
    .scan_pq4 = scan_pq4,
    .scan_pq8 = scan_pq8,
};
