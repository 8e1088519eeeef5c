/* Opens an encoded photo with one of the libvips loaders that read nothing but its bytes. */
#pragma once

#include <vidx/plugin.h>
#include <vips/vips.h>

static inline void unref_object(void *pointer) {
    g_clear_object((GObject **)pointer);
}

/* For a pointer to a libvips object, which may be nullptr. */
#define SCOPED_OBJECT [[gnu::cleanup(unref_object)]]

typedef struct encoded_photo {
    const void *bytes;
    size_t length;

    /* Set by read_photo_header. */
    const char *loader; /* the libvips class name */
    int width, height, band_count, orientation;
    uint64_t decoder_bytes; /* estimated peak memory of a decode, excluding the output */
    bool is_bmp, is_jpeg;

    bool allows_truncation;
} encoded_photo;

/* Starts libvips if necessary. Rejects unsupported formats and oversized images. */
vidx_status read_photo_header(const vidx_context *context, encoded_photo *file);

/* Calls `step`, which returns false if libvips fails, and reports libvips' reason. `step` may run
 * twice. Every use of libvips that can fail must be in a step, and a step must not block. */
vidx_status run_vips_step(const vidx_context *context, bool (*step)(void *), void *argument);

/* For one sequential read, within a step. Returns nullptr on failure. */
VipsImage *open_photo(const encoded_photo *file);
