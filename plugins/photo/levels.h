/* Recovers the 8-bit content of an image whose nominal conversion would lose it.
 *
 * The nominal conversion scales the full range of the sample type to 0..255, and treats alpha in
 * one fixed way. It loses thermal, 10-bit or signed data, and a drawing whose ink has the color of
 * the background. A first read samples the pixels; only if they show such a loss is the image read
 * again, through a mapping. */
#pragma once

#include <vidx/plugin.h>
#include <vips/vips.h>

/* How the nominal conversion treats alpha. */
typedef enum alpha_mode { ALPHA_IGNORED, ALPHA_ON_BLACK, ALPHA_ON_WHITE } alpha_mode;

typedef struct pixel_sample {
    double colors[3], alpha;
} pixel_sample;

/* Every `stride`-th pixel in raster order. The caller allocates get_sample_capacity elements for
 * `pixels` and `sort_keys`. */
typedef struct image_samples {
    pixel_sample *pixels;
    uint64_t *sort_keys;
    size_t capacity, count;
    uint64_t stride;
} image_samples;

/* level = (value - offset) * gain in each band, composited with alpha / max_alpha. */
typedef struct level_mapping {
    double offsets[3], gains[3];
    double max_alpha; /* 0 if alpha is ignored */
    double background;
} level_mapping;

static inline uint8_t compute_luma(int red, int green, int blue) {
    return (uint8_t)((77 * red + 150 * green + 29 * blue + 128) >> 8);
}

size_t get_sample_capacity(int width, int height);

/* False for opaque 8-bit images and for color spaces such as CMYK, which are never mapped. */
bool needs_sampling(VipsImage *image);

/* A libvips operation that passes the pixels through, and fills `samples` as they are read. */
int sample_pixels(VipsImage *input, VipsImage **output, image_samples *samples);

/* Returns false if the nominal conversion of the sampled `image` preserves its content. */
bool choose_level_mapping(VipsImage *image, const image_samples *samples, alpha_mode mode,
                          level_mapping *mapping);

/* A libvips operation that gives opaque 8-bit gray or sRGB. `mapping` must outlive the output. */
int apply_level_mapping(VipsImage *input, VipsImage **output, level_mapping *mapping);
