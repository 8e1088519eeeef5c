/* Converts an encoded photo to a model's input tensor, as the image processors of `transformers`
 * do. */
#pragma once

#include <vidx/plugin.h>

enum { BILINEAR = 2, BICUBIC }; /* Pillow's filter numbers */

/* Sizes are {width, height}. The bytes of this struct are hashed into the fingerprint. */
typedef struct preprocessing_config {
    uint32_t shorter_side; /* to resize to, keeping the aspect ratio; 0 selects resize_size */
    uint32_t resize_size[2];
    uint32_t crop_size[2];
    uint32_t filter;
    float gains[3], offsets[3]; /* input = level * gain + offset, for a level of 0 to 255 */
} preprocessing_config;

static inline size_t get_input_float_count(const preprocessing_config *preprocessing) {
    return (size_t)3 * preprocessing->crop_size[0] * preprocessing->crop_size[1];
}

/* Applies the EXIF orientation, and writes `planes` as [3][crop height][crop width]. */
vidx_status preprocess_photo(const vidx_context *context, const preprocessing_config *preprocessing,
                             const void *bytes, size_t length, float *planes);
