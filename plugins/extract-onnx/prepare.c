/* Embeddings depend on the resampling filter, so this reproduces Pillow's: the support is widened
 * by the scale and truncated at the edges, and values are rounded to 8-bit levels after each axis.
 * Only the pixels of the crop are computed. */
#include "prepare.h"

#include "../photo/decode.h"

#include <math.h>
#include <vidx/bytes.h>

/* Decoding at less than this multiple of the resized side would change the embedding. */
constexpr int OVERSAMPLING = 3;

typedef float pixel __attribute__((vector_size(4 * sizeof(float))));
typedef int32_t pixel_bits __attribute__((vector_size(sizeof(pixel))));

/* The filter weights along one axis of the stored photo, for each output pixel of the crop. */
typedef struct filter_taps {
    uint32_t output_count, tap_count;
    uint32_t *first_inputs;          /* the first input pixel of each output pixel */
    float *weights;                  /* [output_count][tap_count] */
    uint32_t input_start, input_end; /* the range of input pixels that the filter reads */
} filter_taps;

typedef struct axis_geometry {
    uint32_t full_size, decoded_size, resized_size, cropped_size;
    bool is_flipped;
} axis_geometry;

static double evaluate_filter(uint32_t filter, double distance) {
    double x = fabs(distance);
    if (filter == BILINEAR)
        return fmax(1 - x, 0);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static vidx_status compute_taps(const vidx_context *context, uint32_t filter, int shrink,
                                axis_geometry axis, filter_taps *taps) {
    double scale = (double)axis.full_size / shrink / axis.resized_size,
           filter_scale = fmax(scale, 1);
    double support = (filter == BILINEAR ? 1 : 2) * filter_scale;
    *taps = (filter_taps){axis.cropped_size,
                          (uint32_t)vidx_min((uint64_t)(2 * support) + 1, axis.decoded_size),
                          .input_start = axis.decoded_size};
    VIDX_ALLOCATE(context, taps->first_inputs, taps->output_count);
    VIDX_ALLOCATE(context, taps->weights, (size_t)taps->output_count * taps->tap_count);
    for (uint32_t i = 0; i < taps->output_count; i++) {
        uint32_t output_index = (axis.resized_size - axis.cropped_size) / 2 + i;
        double center =
                   ((axis.is_flipped ? axis.resized_size - 1 - output_index : output_index) + 0.5) *
                   scale,
               sum = 0;
        uint32_t first = taps->first_inputs[i] =
            (uint32_t)fmin(fmax(center - support + 0.5, 0), axis.decoded_size - taps->tap_count);
        float *weights = taps->weights + (size_t)i * taps->tap_count;
        for (uint32_t j = 0; j < taps->tap_count; j++)
            sum += weights[j] =
                (float)evaluate_filter(filter, (first + j + 0.5 - center) / filter_scale);
        for (uint32_t j = 0; j < taps->tap_count; j++)
            weights[j] = (float)(weights[j] / sum);
        taps->input_start = (uint32_t)vidx_min(taps->input_start, first);
        taps->input_end = (uint32_t)vidx_max(taps->input_end, first + taps->tap_count);
    }
    return VIDX_OK;
}

/* Computes one output pixel, rounded and clamped to integers from 0 to 255. */
static pixel apply_taps(const filter_taps *taps, uint32_t output_index, const pixel *line,
                        size_t stride) {
    const float *weights = taps->weights + (size_t)output_index * taps->tap_count;
    const pixel *input = line + (taps->first_inputs[output_index] - taps->input_start) * stride;
    pixel sum = {0.5f, 0.5f, 0.5f, 0.5f};
    for (uint32_t j = 0; j < taps->tap_count; j++)
        sum += input[j * stride] * weights[j];
    pixel_bits level = __builtin_convertvector(sum, pixel_bits);
    return __builtin_convertvector(((level & (level > 0)) | (level > 255)) & 255, pixel);
}

static vidx_status resample_photo(const vidx_context *context,
                                  const preprocessing_config *preprocessing, const photo *image,
                                  const filter_taps *x_taps, const filter_taps *y_taps,
                                  float *planes) {
    pixel *line, *filtered_rows;
    VIDX_ALLOCATE(context, line, x_taps->input_end - x_taps->input_start);
    VIDX_ALLOCATE(context, filtered_rows,
                  (size_t)(y_taps->input_end - y_taps->input_start) * x_taps->output_count);
    pixel *output = filtered_rows;
    for (size_t y = y_taps->input_start; y < y_taps->input_end; y++) {
        const uint8_t *input = image->pixels + 3 * (y * image->width + x_taps->input_start);
        for (uint32_t x = 0; x < x_taps->input_end - x_taps->input_start; x++, input += 3)
            line[x] = __builtin_convertvector((pixel_bits){input[0], input[1], input[2]}, pixel);
        for (uint32_t x = 0; x < x_taps->output_count; x++)
            *output++ = apply_taps(x_taps, x, line, 1);
    }
    size_t area = (size_t)x_taps->output_count * y_taps->output_count;
    for (uint32_t y = 0; y < y_taps->output_count; y++) {
        for (uint32_t x = 0; x < x_taps->output_count; x++) {
            pixel levels = apply_taps(y_taps, y, filtered_rows + x, x_taps->output_count);
            size_t offset = image->orientation >= 5 ? x * y_taps->output_count + y
                                                    : y * x_taps->output_count + x;
            for (size_t band = 0; band < 3; band++)
                planes[band * area + offset] =
                    levels[band] * preprocessing->gains[band] + preprocessing->offsets[band];
        }
    }
    return VIDX_OK;
}

/* Orientations 5 to 8 are 1 to 4 after a transposition. */
static axis_geometry get_axis_geometry(const preprocessing_config *preprocessing,
                                       const photo *image, bool is_vertical) {
    uint64_t full_size = is_vertical ? image->full_height : image->full_width;
    int output_axis = is_vertical != (image->orientation >= 5), flip = (image->orientation - 1) % 4;
    uint64_t resized_size =
        preprocessing->shorter_side * full_size / vidx_min(image->full_width, image->full_height);
    return (axis_geometry){
        (uint32_t)full_size, (uint32_t)(is_vertical ? image->height : image->width),
        preprocessing->shorter_side ? (uint32_t)vidx_min(resized_size, UINT32_MAX)
                                    : preprocessing->resize_size[output_axis],
        preprocessing->crop_size[output_axis], output_axis ? flip >= 2 : flip == 1 || flip == 2};
}

vidx_status preprocess_photo(const vidx_context *context, const preprocessing_config *preprocessing,
                             const void *bytes, size_t length, float *planes) {
    SCOPED_PHOTO(image);
    filter_taps x_taps, y_taps;
    int side = (int)vidx_max(preprocessing->shorter_side, vidx_max(preprocessing->resize_size[0],
                                                                   preprocessing->resize_size[1]));
    VIDX_TRY(
        decode_photo(context, bytes, length, (photo_request){3, 1, OVERSAMPLING * side}, &image));
    VIDX_TRY(compute_taps(context, preprocessing->filter, image.shrink,
                          get_axis_geometry(preprocessing, &image, false), &x_taps));
    VIDX_TRY(compute_taps(context, preprocessing->filter, image.shrink,
                          get_axis_geometry(preprocessing, &image, true), &y_taps));
    return resample_photo(context, preprocessing, &image, &x_taps, &y_taps, planes);
}
