/* Photo decoding, shared by the extractors. */
#pragma once

#include <vidx/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PHOTO_SUFFIXES                                                                             \
    "jpg|jpeg|jpe|jfif|jfi|jif|pjpeg|pjp|mpo|jps|png|apng|tif|tiff|btf|webp|gif|heic|heif|hif|"    \
    "avif|jxl|jp2|j2k|j2c|jpc|jpf|jpx|bmp|dib|pbm|pgm|ppm|pnm|pfm|hdr"

/* The photo is shrunk by the largest integer factor that keeps min_longer_side and min_shorter_side
 * pixels (0 means no minimum for the shorter side). Gray output composites alpha on black; RGB
 * output ignores alpha, as `transformers` does. levels.h describes the exceptions. */
typedef struct photo_request {
    int band_count; /* 1 for gray, 3 for RGB */
    int min_longer_side, min_shorter_side;
} photo_request;

/* `orientation` has not been applied to `pixels`. The full size is that before shrinking. */
typedef struct photo {
    uint8_t *pixels;
    int width, height;
    int full_width, full_height, shrink;
    int orientation;         /* the EXIF value, from 1 to 8 */
    uint64_t reserved_bytes; /* of the decode memory budget */
} photo;

/* May wait for other threads to release large photos. `image` must be a SCOPED_PHOTO. */
vidx_status decode_photo(const vidx_context *context, const void *bytes, size_t length,
                         photo_request request, photo *image);

/* Returns the photo's reservation to the budget. The host frees the pixels. */
void release_photo(const photo *image);
#define SCOPED_PHOTO(name) [[gnu::cleanup(release_photo)]] photo name = {}

/* Implements vidx_extractor.thumbnail. */
vidx_status create_thumbnail(const vidx_context *context, const void *bytes, size_t length,
                             uint32_t max_side, const void **jpeg, size_t *jpeg_length);

/* `band_count` is 4 for a CMYK JPEG, and otherwise 1 or 3. image->shrink is 1, 2, 4 or 8. */
vidx_status decode_jpeg(const vidx_context *context, const void *bytes, size_t length,
                        int band_count, photo *image);

#ifdef __cplusplus
}
#endif
