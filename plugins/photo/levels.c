#include "levels.h"

#include <math.h>
#include <vidx/topk.h>

constexpr uint64_t MAX_SAMPLES = 1 << 16;
/* Changing these changes the stored features of some photos. Both are in 8-bit levels; 12 bits in a
 * 16-bit type span 16. */
constexpr double MAX_NARROW_RANGE = 16;
constexpr double MIN_CONTRAST = 24; /* between what is visible and its background */

typedef struct value_range {
    double low, high;
} value_range;

static int get_color_count(const VipsImage *image) {
    return image->Bands < 3 ? 1 : 3;
}

static bool has_nonstandard_depth(VipsImage *image) {
    double max_value; /* libvips does not scale a PGM by its maxval */
    return image->BandFmt != VIPS_FORMAT_UCHAR ||
           (vips_image_get_typeof(image, "ppm-max-value") &&
            vips_image_get_double(image, "ppm-max-value", &max_value) == 0 && max_value >= 1 &&
            max_value <= MAX_NARROW_RANGE);
}

bool needs_sampling(VipsImage *image) {
    if (image->Coding != VIPS_CODING_NONE || vips_band_format_iscomplex(image->BandFmt))
        return false;
    switch (vips_image_guess_interpretation(image)) {
    case VIPS_INTERPRETATION_B_W:
    case VIPS_INTERPRETATION_GREY16:
    case VIPS_INTERPRETATION_RGB:
    case VIPS_INTERPRETATION_sRGB:
    case VIPS_INTERPRETATION_RGB16:
    case VIPS_INTERPRETATION_scRGB:
    case VIPS_INTERPRETATION_MULTIBAND:
        return has_nonstandard_depth(image) || vips_image_hasalpha(image);
    default:
        return false;
    }
}

static double read_value(const VipsRegion *region, int x, int y, int band) {
    const VipsPel *pixel = VIPS_REGION_ADDR(region, x, y);
    /* A PGM's pixels are mapped in place, at any alignment. */
#define READ(type) (*(type *)memcpy(&(type){}, pixel + band * sizeof(type), sizeof(type)))
    switch (region->im->BandFmt) {
    case VIPS_FORMAT_UCHAR:
        return READ(uint8_t);
    case VIPS_FORMAT_CHAR:
        return READ(int8_t);
    case VIPS_FORMAT_USHORT:
        return READ(uint16_t);
    case VIPS_FORMAT_SHORT:
        return READ(int16_t);
    case VIPS_FORMAT_UINT:
        return READ(uint32_t);
    case VIPS_FORMAT_INT:
        return READ(int32_t);
    case VIPS_FORMAT_FLOAT:
        return READ(float);
    default:
        return READ(double);
    }
#undef READ
}

/* The median of a pixel and its two horizontal neighbors, which removes hot and dead pixels. */
static double read_median(const VipsRegion *region, int x, int y, int band) {
    double left = read_value(region, VIPS_MAX(x - 1, region->valid.left), y, band);
    double right =
        read_value(region, VIPS_MIN(x + 1, VIPS_RECT_RIGHT(&region->valid) - 1), y, band);
    return fmax(fmin(left, right), fmin(fmax(left, right), read_value(region, x, y, band)));
}

static int generate_sampled(VipsRegion *output, void *sequence, void *, void *argument,
                            gboolean *) {
    VipsRegion *input = sequence;
    VipsImage *image = input->im;
    const image_samples *samples = argument;
    VipsRect *area = &output->valid;
    if (vips_region_prepare(input, area))
        return -1;
    auto read_color = image->BandFmt == VIPS_FORMAT_UCHAR ? read_value : read_median;
    bool has_alpha = vips_image_hasalpha(image);
    for (int y = area->top; y < VIPS_RECT_BOTTOM(area); y++) {
        uint64_t row_start = (uint64_t)y * image->Xsize;
        for (uint64_t i = vidx_divide_up(row_start + area->left, samples->stride);
             i * samples->stride < row_start + VIPS_RECT_RIGHT(area); i++) {
            int x = (int)(i * samples->stride - row_start);
            pixel_sample *sample = &samples->pixels[i];
            for (int band = 0; band < get_color_count(image); band++)
                sample->colors[band] = read_color(input, x, y, band);
            sample->alpha = has_alpha ? read_value(input, x, y, image->Bands - 1) : 1;
        }
    }
    return vips_region_region(output, input, area, area->left, area->top);
}

size_t get_sample_capacity(int width, int height) {
    return vidx_min((uint64_t)width * height, MAX_SAMPLES);
}

static bool are_coprime(uint64_t a, uint64_t b) {
    return b ? are_coprime(b, a % b) : a == 1;
}

int sample_pixels(VipsImage *input, VipsImage **output, image_samples *samples) {
    samples->stride = vidx_divide_up(VIPS_IMAGE_N_PELS(input), samples->capacity);
    while (!are_coprime(samples->stride, input->Xsize)) /* or some columns would have no sample */
        samples->stride++;
    samples->count = vidx_divide_up(VIPS_IMAGE_N_PELS(input), samples->stride);
    /* Shrinking may skip the last rows and columns. */
    for (size_t i = 0; i < samples->count; i++)
        samples->pixels[i] = (pixel_sample){{NAN, NAN, NAN}, NAN};
    *output = vips_image_new();
    return vips_image_pipelinev(*output, VIPS_DEMAND_STYLE_THINSTRIP, input, nullptr) ||
           vips_image_generate(*output, vips_start_one, generate_sampled, vips_stop_one, input,
                               samples);
}

/* Indices into samples->sort_keys, including `last`. */
typedef struct rank_range {
    size_t first, last;
} rank_range;

static double get_ranked_value(const image_samples *samples, int band, size_t rank) {
    return samples->pixels[(uint32_t)samples->sort_keys[rank]].colors[band];
}

static value_range get_ranked_range(const image_samples *samples, int band, rank_range ranks) {
    return (value_range){get_ranked_value(samples, band, ranks.first),
                         get_ranked_value(samples, band, ranks.last)};
}

static double get_width(value_range range) {
    return range.high - range.low;
}

static rank_range trim_tails(rank_range ranks) {
    size_t tail_count = (ranks.last - ranks.first) / 500;
    return (rank_range){ranks.first + tail_count, ranks.last - tail_count};
}

/* Removes the samples that equal the lowest or the highest one. */
static rank_range trim_extreme_values(const image_samples *samples, int band, rank_range ranks) {
    value_range extremes = get_ranked_range(samples, band, ranks);
    while (ranks.first < ranks.last && get_ranked_value(samples, band, ranks.first) == extremes.low)
        ranks.first++;
    while (ranks.first < ranks.last && get_ranked_value(samples, band, ranks.last) == extremes.high)
        ranks.last--;
    return ranks;
}

typedef struct band_statistics {
    value_range range; /* without outliers */
    value_range bulk;  /* the 5th and the 75th percentile within `range` */
} band_statistics;

/* A nodata value such as -9999 can fill most of an image, so percentiles alone do not exclude it.
 * The core of the distribution is what remains without the tails and the two extreme values. The
 * range is that of the samples within one core width of the core. */
static band_statistics measure_band(const image_samples *samples, int band, bool uses_alpha) {
    size_t count = 0;
    for (uint32_t i = 0; i < samples->count; i++) {
        const pixel_sample *sample = &samples->pixels[i];
        if (isfinite(sample->colors[band]) && (!uses_alpha || sample->alpha > 0))
            samples->sort_keys[count++] = vidx_float_key((float)sample->colors[band], i);
    }
    if (!count)
        return (band_statistics){};
    vidx_sort_keys(samples->sort_keys, count);
    rank_range ranks = {0, count - 1};
    value_range core = get_ranked_range(
        samples, band, trim_tails(trim_extreme_values(samples, band, trim_tails(ranks))));
    if (get_width(core) > 0) {
        while (get_ranked_value(samples, band, ranks.first) < core.low - get_width(core))
            ranks.first++;
        while (get_ranked_value(samples, band, ranks.last) > core.high + get_width(core))
            ranks.last--;
    }
    size_t rank_difference = ranks.last - ranks.first;
    return (band_statistics){get_ranked_range(samples, band, ranks),
                             get_ranked_range(samples, band,
                                              (rank_range){ranks.first + rank_difference / 20,
                                                           ranks.last - rank_difference / 4})};
}

/* Returns the size of one 8-bit level, in units of an integer or gray floating-point sample. */
static double get_nominal_step(const VipsImage *image) {
    return vips_band_format_isint(image->BandFmt)
               ? ldexp(1, 8 * (int)VIPS_IMAGE_SIZEOF_ELEMENT(image) - 8)
               : 1;
}

static bool is_linear_light(const VipsImage *image) {
    return vips_image_guess_interpretation(image) == VIPS_INTERPRETATION_scRGB;
}

/* Not clipped. The square root approximates the sRGB curve. */
static double get_nominal_level(const VipsImage *image, double value) {
    return is_linear_light(image) ? copysign(255 * sqrt(fabs(value)), value)
                                  : value / get_nominal_step(image);
}

static bool can_use_nominal_conversion(const VipsImage *image, band_statistics band) {
    return get_nominal_level(image, band.bulk.low) >= 0 &&
           get_nominal_level(image, band.bulk.high) < 256 &&
           get_nominal_level(image, band.range.high) - get_nominal_level(image, band.range.low) >
               MAX_NARROW_RANGE;
}

/* If `range` fills over half of a common full-scale range, that scale is used, which reproduces the
 * 8-bit image exactly. Otherwise `range` is stretched to 0..255. */
static void map_range(const VipsImage *image, value_range range, level_mapping *mapping, int band) {
    static const double integer_scales[] = {256, 1024, 4096, 0}, float_scales[] = {1, 255, 0};
    bool is_integer = vips_band_format_isint(image->BandFmt);
    mapping->offsets[band] = range.low;
    mapping->gains[band] = get_width(range) > 0 ? 255 / get_width(range) : 0;
    for (const double *scale = is_integer ? integer_scales : float_scales; *scale; scale++) {
        if (range.low >= 0 && range.high <= *scale && get_width(range) > *scale / 2) {
            mapping->gains[band] = (is_integer ? 256 : 255) / *scale;
            /* Half a level turns rounding into a right shift. */
            mapping->offsets[band] = is_integer ? 0.5 / mapping->gains[band] : 0;
        }
    }
}

/* Returns true if it replaced the nominal offsets and gains. */
static bool choose_color_mapping(const VipsImage *image, const image_samples *samples,
                                 bool uses_alpha, level_mapping *mapping) {
    value_range ranges[3], all_bands = {INFINITY, -INFINITY};
    double max_width = 0;
    for (int band = 0; band < get_color_count(image); band++) {
        band_statistics statistics = measure_band(samples, band, uses_alpha);
        if (can_use_nominal_conversion(image, statistics))
            return false;
        ranges[band] = statistics.range;
        all_bands = (value_range){fmin(all_bands.low, ranges[band].low),
                                  fmax(all_bands.high, ranges[band].high)};
        max_width = fmax(max_width, get_width(ranges[band]));
    }
    if (max_width == 0)
        return false;
    /* One range keeps the color balance, unless the bands have unrelated offsets. */
    bool shares_range = get_width(all_bands) <= 4 * max_width;
    for (int band = 0; band < get_color_count(image); band++)
        map_range(image, shares_range ? all_bands : ranges[band], mapping, band);
    return true;
}

/* NaN gives 0. */
static double clamp_value(double value, double max_value) {
    return value > max_value ? max_value : value > 0 ? value : 0;
}

static int map_value(const level_mapping *mapping, int band, double value) {
    return (int)clamp_value((value - mapping->offsets[band]) * mapping->gains[band] + 0.5, 255);
}

typedef struct alpha_statistics {
    bool has_transparency;
    bool is_dark, is_light; /* over 95% of the visible pixels, weighted by alpha */
    bool is_flat;           /* the colors have no contrast without alpha */
} alpha_statistics;

static alpha_statistics measure_alpha(const VipsImage *image, const image_samples *samples,
                                      const level_mapping *mapping) {
    double total_weight = 0, dark_weight = 0, light_weight = 0;
    int min_luma = 255, max_luma = 0;
    bool has_transparency = false;
    for (size_t i = 0; i < samples->count; i++) {
        const pixel_sample *sample = &samples->pixels[i];
        if (isnan(sample->alpha))
            continue;
        int luma = map_value(mapping, 0, sample->colors[0]);
        if (get_color_count(image) == 3)
            luma = compute_luma(luma, map_value(mapping, 1, sample->colors[1]),
                                map_value(mapping, 2, sample->colors[2]));
        double weight = clamp_value(sample->alpha, mapping->max_alpha);
        total_weight += weight;
        dark_weight += luma < MIN_CONTRAST ? weight : 0;
        light_weight += 255 - luma < MIN_CONTRAST ? weight : 0;
        has_transparency |= weight < mapping->max_alpha / 2;
        min_luma = VIPS_MIN(min_luma, luma);
        max_luma = VIPS_MAX(max_luma, luma);
    }
    return (alpha_statistics){has_transparency, dark_weight > 0.95 * total_weight,
                              light_weight > 0.95 * total_weight,
                              max_luma - min_luma < MIN_CONTRAST};
}

/* Returns true if the nominal treatment of alpha hides the image content. */
static bool choose_alpha_mapping(const VipsImage *image, const image_samples *samples,
                                 alpha_mode mode, level_mapping *mapping) {
    alpha_statistics alpha = measure_alpha(image, samples, mapping);
    if (mapping->max_alpha == 0) /* either alpha is unused, or the image is empty */
        return mode != ALPHA_IGNORED && !alpha.is_flat;
    if (mode == ALPHA_IGNORED) {
        bool is_hidden = alpha.has_transparency && alpha.is_flat;
        mapping->background = alpha.is_light ? 0 : 255;
        mapping->max_alpha = is_hidden ? mapping->max_alpha : 0;
        return is_hidden;
    }
    bool is_hidden =
        alpha.has_transparency && (mode == ALPHA_ON_BLACK ? alpha.is_dark : alpha.is_light);
    mapping->background = (mode == ALPHA_ON_WHITE) != is_hidden ? 255 : 0;
    /* Alpha can have fewer bits than its type. */
    return is_hidden || mapping->max_alpha / get_nominal_step(image) < MIN_CONTRAST;
}

bool choose_level_mapping(VipsImage *image, const image_samples *samples, alpha_mode mode,
                          level_mapping *mapping) {
    double gain = is_linear_light(image) ? 255 : 1 / get_nominal_step(image);
    double offset = gain < 1 ? 0.5 / gain : 0;
    *mapping = (level_mapping){.offsets = {offset, offset, offset}, .gains = {gain, gain, gain}};
    bool has_alpha = vips_image_hasalpha(image);
    for (size_t i = 0; has_alpha && i < samples->count; i++)
        if (samples->pixels[i].alpha > mapping->max_alpha)
            mapping->max_alpha = samples->pixels[i].alpha;
    bool maps_colors = has_nonstandard_depth(image) &&
                       choose_color_mapping(image, samples, mapping->max_alpha > 0, mapping);
    bool maps_alpha = has_alpha && choose_alpha_mapping(image, samples, mode, mapping);
    return maps_colors || maps_alpha;
}

static int generate_mapped(VipsRegion *output, void *sequence, void *, void *argument, gboolean *) {
    VipsRegion *input = sequence;
    const level_mapping *mapping = argument;
    VipsRect *area = &output->valid;
    if (vips_region_prepare(input, area))
        return -1;
    for (int y = area->top; y < VIPS_RECT_BOTTOM(area); y++) {
        uint8_t *level = VIPS_REGION_ADDR(output, area->left, y);
        for (int x = area->left; x < VIPS_RECT_RIGHT(area); x++) {
            double opacity =
                mapping->max_alpha > 0
                    ? clamp_value(
                          read_value(input, x, y, input->im->Bands - 1) / mapping->max_alpha, 1)
                    : 1;
            for (int band = 0; band < output->im->Bands; band++)
                *level++ = (uint8_t)clamp_value(
                    opacity * map_value(mapping, band, read_value(input, x, y, band)) +
                        (1 - opacity) * mapping->background + 0.5,
                    255);
        }
    }
    return 0;
}

int apply_level_mapping(VipsImage *input, VipsImage **output, level_mapping *mapping) {
    VipsImage *mapped = *output = vips_image_new();
    if (vips_image_pipelinev(mapped, VIPS_DEMAND_STYLE_THINSTRIP, input, nullptr))
        return -1;
    mapped->Bands = get_color_count(input);
    mapped->BandFmt = VIPS_FORMAT_UCHAR;
    mapped->Type = mapped->Bands == 1 ? VIPS_INTERPRETATION_B_W : VIPS_INTERPRETATION_sRGB;
    return vips_image_generate(mapped, vips_start_one, generate_mapped, vips_stop_one, input,
                               mapping);
}
