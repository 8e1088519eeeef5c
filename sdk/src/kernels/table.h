/* Included last by scalar.c and vector.c, so that no level can omit a kernel. The kernels here are
 * plain C, which the compiler vectorizes for each level. */

static void center_and_scale(const float *restrict values, size_t count, double factor,
                             const float *restrict origin, double scale, float *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (float)((values[i] * factor - origin[i]) * scale);
}

static float find_max_magnitude(const float *values, size_t rows, size_t width, size_t stride) {
    int32_t max_magnitude = 0; /* nonnegative floats sort as their bit patterns do */
    for (size_t i = 0; i < rows; i++, values += stride) {
        for (size_t j = 0; j < width; j++) {
            int32_t bits = (int32_t)vidx_get_u32((const uint8_t *)&values[j]) & INT32_MAX;
            max_magnitude = bits > max_magnitude ? bits : max_magnitude;
        }
    }
    return vidx_get_f32((const uint8_t *)&max_magnitude);
}

static void add_scaled(float *restrict sums, const float *restrict values, size_t count,
                       float weight) {
    for (size_t i = 0; i < count; i++)
        sums[i] += weight * values[i];
}

const vidx_kernels KERNEL_TABLE(vidx) = {
    .query_code_limit = QUERY_CODE_LIMIT,
    .largest = find_max_magnitude,
    .dot = compute_dot,
    .squared_distance = compute_squared_distance,
    .dot_and_square = compute_dot_and_square,
    .reference_sums = compute_reference_sums,
    .quantise = quantize,
    .code_dots = compute_code_dots,
    .multiply_panel = multiply_panel,
    .recentre = center_and_scale,
    .add_scaled = add_scaled,
    .byte_products = compute_byte_products,
    .places_between = find_indices_in_range,
    .kth_least = find_kth_smallest,
    .keep_within = filter_values,
    .count_below = count_below,
};
