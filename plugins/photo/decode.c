#include "decode.h"

#include "budget.h"
#include "levels.h"
#include "loader.h"

#include <string.h>

constexpr int STRIP_ROWS = 16;
constexpr int MAX_STAGES = 7;
constexpr int MAX_JPEG_SHRINK = 8;

/* A pipeline's images, released together. */
typedef struct image_pipeline {
    VipsImage *images[MAX_STAGES];
    int count;
} image_pipeline;

static VipsImage *get_pipeline_output(const image_pipeline *pipeline) {
    return pipeline->images[pipeline->count - 1];
}

static void release_pipeline(image_pipeline *pipeline) {
    for (int i = MAX_STAGES - 1; i >= 0; i--)
        VIPS_UNREF(pipeline->images[i]);
    pipeline->count = 0;
}

#define SCOPED_PIPELINE(name) [[gnu::cleanup(release_pipeline)]] image_pipeline name = {}

/* Appends the result of a libvips operation whose first two arguments are its input and output. */
#define APPLY(pipeline, operation, ...)                                                            \
    (operation(get_pipeline_output(pipeline), &(pipeline)->images[(pipeline)->count],              \
               __VA_ARGS__) == 0 &&                                                                \
     ++(pipeline)->count)

/* Replaces the pipeline with a new read of the file. */
static bool start_pipeline(image_pipeline *pipeline, const encoded_photo *file) {
    release_pipeline(pipeline);
    pipeline->images[pipeline->count++] = open_photo(file);
    return get_pipeline_output(pipeline) &&
           (get_pipeline_output(pipeline)->Coding != VIPS_CODING_RAD ||
            APPLY(pipeline, vips_rad2float, nullptr));
}

/* Reading through a region keeps the work on this thread. If `pixels` is nullptr, the rows are
 * discarded. */
static bool read_pixels(VipsImage *image, int band_count, uint8_t *pixels) {
    VipsRegion *region = vips_region_new(image);
    bool succeeded = region != nullptr, is_gray = image->Bands < 3;
    for (int top = 0; succeeded && top < image->Ysize; top += STRIP_ROWS) {
        VipsRect strip = {0, top, image->Xsize, VIPS_MIN(STRIP_ROWS, image->Ysize - top)};
        succeeded = vips_region_prepare(region, &strip) == 0;
        for (int y = top; succeeded && pixels && y < top + strip.height; y++) {
            const uint8_t *source_pixel = VIPS_REGION_ADDR(region, 0, y);
            for (int x = 0; x < image->Xsize;
                 x++, source_pixel += image->Bands, pixels += band_count) {
                if (is_gray)
                    memset(pixels, *source_pixel, band_count);
                else if (band_count == 3)
                    memcpy(pixels, source_pixel, 3);
                else
                    *pixels = compute_luma(source_pixel[0], source_pixel[1], source_pixel[2]);
            }
        }
    }
    VIPS_UNREF(region);
    return succeeded;
}

/* Appends the stages that shrink the image and convert it to 8-bit gray or sRGB. */
static bool convert_to_8_bit(image_pipeline *pipeline, int shrink, bool flattens_alpha) {
    VipsInterpretation interpretation =
        vips_image_guess_interpretation(get_pipeline_output(pipeline));
    bool keeps_colorspace = interpretation == VIPS_INTERPRETATION_B_W ||
                            interpretation == VIPS_INTERPRETATION_sRGB ||
                            !vips_colourspace_issupported(get_pipeline_output(pipeline));
    int x_shrink = VIPS_MIN(shrink, get_pipeline_output(pipeline)->Xsize),
        y_shrink = VIPS_MIN(shrink, get_pipeline_output(pipeline)->Ysize);
    return (shrink == 1 || APPLY(pipeline, vips_shrink, x_shrink, y_shrink, nullptr)) &&
           (keeps_colorspace ||
            APPLY(pipeline, vips_colourspace, VIPS_INTERPRETATION_sRGB, nullptr)) &&
           (!flattens_alpha || !vips_image_hasalpha(get_pipeline_output(pipeline)) ||
            APPLY(pipeline, vips_flatten, nullptr)) &&
           APPLY(pipeline, vips_cast, VIPS_FORMAT_UCHAR, "shift", TRUE, nullptr);
}

static vidx_status allocate_samples(const vidx_context *context, const encoded_photo *file,
                                    image_samples *samples) {
    samples->capacity = get_sample_capacity(file->width, file->height);
    VIDX_ALLOCATE(context, samples->pixels, samples->capacity);
    VIDX_ALLOCATE(context, samples->sort_keys, samples->capacity);
    return VIDX_OK;
}

typedef struct decode_step {
    const vidx_context *context;
    const encoded_photo *file;
    int band_count;
    image_samples samples;
    photo *image;
} decode_step;

/* image->pixels stays nullptr if its allocation fails. */
static bool convert_and_read(const decode_step *step, image_pipeline *pipeline) {
    photo *image = step->image;
    if (!convert_to_8_bit(pipeline, image->shrink, step->band_count == 1))
        return false;
    image->width = get_pipeline_output(pipeline)->Xsize;
    image->height = get_pipeline_output(pipeline)->Ysize;
    if (!image->pixels)
        image->pixels = step->context->host->allocate(
            step->context, (size_t)image->width * image->height, step->band_count);
    return read_pixels(get_pipeline_output(pipeline), step->band_count, image->pixels);
}

static bool decode_with_vips(void *argument) {
    decode_step *step = argument;
    level_mapping mapping;
    SCOPED_PIPELINE(pipeline);
    if (!start_pipeline(&pipeline, step->file))
        return false;
    VipsImage *stored = get_pipeline_output(&pipeline);
    if (!needs_sampling(stored))
        return convert_and_read(step, &pipeline);
    if (!APPLY(&pipeline, sample_pixels, &step->samples) || !convert_and_read(step, &pipeline))
        return false;
    if (!choose_level_mapping(stored, &step->samples,
                              step->band_count == 1 ? ALPHA_ON_BLACK : ALPHA_IGNORED, &mapping))
        return true;
    return start_pipeline(&pipeline, step->file) &&
           APPLY(&pipeline, apply_level_mapping, &mapping) && convert_and_read(step, &pipeline);
}

/* libvips reads CMYK JPEGs, but cannot distinguish a missing trailer from missing pixels. */
static vidx_status check_cmyk_trailer(const vidx_context *context, encoded_photo *file) {
    if (memcmp((const uint8_t *)file->bytes + file->length - 2, "\xff\xd9", 2) == 0)
        return VIDX_OK;
    file->allows_truncation = true;
    return decode_jpeg(context, file->bytes, file->length, 4, &(photo){.shrink = MAX_JPEG_SHRINK});
}

vidx_status decode_photo(const vidx_context *context, const void *bytes, size_t length,
                         photo_request request, photo *image) {
    encoded_photo file = {.bytes = bytes, .length = length};
    VIDX_TRY(read_photo_header(context, &file));
    *image = (photo){
        .full_width = file.width, .full_height = file.height, .orientation = file.orientation};
    image->shrink = VIPS_MAX(file.width, file.height) / request.min_longer_side;
    if (request.min_shorter_side)
        image->shrink =
            VIPS_MIN(image->shrink, VIPS_MIN(file.width, file.height) / request.min_shorter_side);
    image->shrink = VIPS_MAX(1, image->shrink);
    bool uses_libjpeg = file.is_jpeg && file.band_count <= 3;
    if (uses_libjpeg)
        image->shrink = VIPS_MIN(MAX_JPEG_SHRINK, 1 << (31 - __builtin_clz(image->shrink)));
    uint64_t output_bytes =
        (uint64_t)file.width * file.height * request.band_count / image->shrink / image->shrink;
    VIDX_TRY(
        reserve_decode_memory(context, file.decoder_bytes + output_bytes, &image->reserved_bytes));
    if (uses_libjpeg)
        return decode_jpeg(context, bytes, length, request.band_count, image);
    if (file.is_jpeg)
        VIDX_TRY(check_cmyk_trailer(context, &file));
    decode_step step = {context, &file, request.band_count, .image = image};
    VIDX_TRY(allocate_samples(context, &file, &step.samples));
    VIDX_TRY(run_vips_step(context, decode_with_vips, &step));
    return image->pixels ? VIDX_OK : VIDX_NO_MEMORY;
}

void release_photo(const photo *image) {
    release_decode_memory(image->reserved_bytes);
}

typedef struct thumbnail_step {
    const encoded_photo *file;
    int max_side;
    image_samples samples;
    void *jpeg;
    size_t jpeg_length;
} thumbnail_step;

static bool encode_thumbnail(void *argument) {
    thumbnail_step *step = argument;
    const encoded_photo *file = step->file;
    level_mapping mapping;
    SCOPED_PIPELINE(pipeline);
    if (!start_pipeline(&pipeline, file))
        return false;
    VipsImage *stored = get_pipeline_output(&pipeline);
    bool is_mapped = false;
    if (needs_sampling(stored)) {
        if (!APPLY(&pipeline, sample_pixels, &step->samples) ||
            !read_pixels(get_pipeline_output(&pipeline), 0, nullptr))
            return false;
        is_mapped = choose_level_mapping(stored, &step->samples, ALPHA_ON_WHITE, &mapping);
    }
    if (is_mapped || file->is_bmp) {
        if (!start_pipeline(&pipeline, file) ||
            (is_mapped && !APPLY(&pipeline, apply_level_mapping, &mapping)) ||
            !APPLY(&pipeline, vips_thumbnail_image, step->max_side, "size", VIPS_SIZE_DOWN,
                   nullptr))
            return false;
    } else { /* vips_thumbnail_source can shrink while it decodes */
        release_pipeline(&pipeline);
        SCOPED_OBJECT VipsSource *source = vips_source_new_from_memory(file->bytes, file->length);
        if (vips_thumbnail_source(source, &pipeline.images[pipeline.count++], step->max_side,
                                  "size", VIPS_SIZE_DOWN, nullptr))
            return false;
    }
    VipsArrayDouble *white =
        vips_array_double_newv(1, 255.0); /* background for transparent pixels */
    /* "strip" removes the metadata, which may include a GPS position. */
    bool is_encoded =
        vips_jpegsave_buffer(get_pipeline_output(&pipeline), &step->jpeg, &step->jpeg_length,
                             "strip", TRUE, "background", white, nullptr) == 0;
    vips_area_unref(VIPS_AREA(white));
    return is_encoded;
}

vidx_status create_thumbnail(const vidx_context *context, const void *bytes, size_t length,
                             uint32_t max_side, const void **jpeg, size_t *jpeg_length) {
    encoded_photo file = {.bytes = bytes, .length = length, .allows_truncation = true};
    thumbnail_step step = {&file, .max_side = (int)max_side};
    SCOPED_PHOTO(reservation);
    VIDX_TRY(read_photo_header(context, &file));
    VIDX_TRY(allocate_samples(context, &file, &step.samples));
    VIDX_TRY(reserve_decode_memory(context, file.decoder_bytes, &reservation.reserved_bytes));
    VIDX_TRY(run_vips_step(context, encode_thumbnail, &step));
    void *copy = context->host->allocate(context, step.jpeg_length, 1);
    if (copy)
        *jpeg = memcpy(copy, step.jpeg, step.jpeg_length);
    *jpeg_length = step.jpeg_length;
    g_free(step.jpeg);
    return copy ? VIDX_OK : VIDX_NO_MEMORY;
}
