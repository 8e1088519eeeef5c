/* SQ8 codes: transformed vectors, scalar-quantized to one byte per dimension. If the raw vectors
 * are bytes, as SIFT descriptors are, codes are relative to the middle of that range instead of the
 * center. They are then lossless, and replace the raw vectors in re-ranking. */
#include "v2.h"

static bool are_bytes(const float *values, size_t count, int origin) {
    int has_non_byte = 0;
    for (size_t i = 0; i < count; i++) {
        /* Adding this rounds a value below 2^22 to an integer. */
        float rounded = values[i] + 0x1.8p23f - 0x1.8p23f;
        has_non_byte |= (rounded != values[i]) | (rounded < (float)(origin - 128)) |
                        (rounded > (float)(origin + 127));
    }
    return !has_non_byte;
}

int32_t ivf2_detect_byte_origin(const vidx_context *context, const vidx_items *sample) {
    const float *values = vidx_vectors(context, sample, 0, sample->count);
    for (int origin = 128; context->schema->metric == VIDX_L2 && origin >= 0; origin -= 128) {
        size_t row = 0, dimension = context->schema->dimension;
        while (row < sample->count && are_bytes(values + row * dimension, dimension, origin))
            row++;
        if (row == sample->count)
            return origin;
    }
    return NOT_BYTES;
}

bool ivf2_encode_lossless(const ivf_model *model, const float *restrict vector,
                          uint8_t *restrict codes) {
    if (model->byte_origin == NOT_BYTES || !are_bytes(vector, model->dimension, model->byte_origin))
        return false;
    int shift = VIDX_CODE_ZERO - model->byte_origin;
    for (size_t j = 0, count = model->dimension; j < count; j++)
        codes[j] = (uint8_t)((int)vector[j] + shift);
    return true;
}

const float *ivf2_get_sq8_input(const ivf_model *model, const ivf_transformed_vector *transformed,
                                float *scratch) {
    if (model->byte_origin == NOT_BYTES)
        return transformed->values;
    const float *restrict values = transformed->values, *restrict center = model->center;
    float scale = (float)model->scale, origin = (float)model->byte_origin;
    for (size_t j = 0; j < model->dimension; j++)
        scratch[j] = values[j] + (center[j] - origin) * scale;
    return scratch;
}

void ivf2_encode_sq8(const ivf_block *block, size_t index, const float *vector, uint8_t *sq8_code) {
    const ivf_model *model = block->model;
    float scratch[MAX_DIMENSION], step = -(float)model->scale, squared_norm;
    const float *values = ivf2_get_sq8_input(model, &block->transformed[index], scratch);
    uint8_t *footer = sq8_code + model->projection.depth;
    vidx_put_u32(footer - 4, 0);
    if (ivf2_encode_lossless(model, vector, sq8_code)) {
        squared_norm = (float)block->kernels->dot(values, values, model->dimension);
    } else {
        vidx_quantised quantized = block->kernels->quantise(values, model->dimension, 0, INT8_MAX,
                                                            VIDX_CODE_ZERO, sq8_code);
        step = quantized.step;
        squared_norm = step * step * (float)quantized.squares - quantized.error * quantized.error;
    }
    vidx_put_f32(footer, step);
    vidx_put_f32(footer + 4, squared_norm);
}
