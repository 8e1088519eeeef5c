#include "loader.h"

#include <pthread.h>
#include <stdlib.h>
#include <vidx/bytes.h>

constexpr int MAX_MEGAPIXELS = 1000;

/* libvips has one error buffer for all threads. Steps share this lock, and a failed step is
 * repeated under the exclusive lock, so that its message cannot be another photo's. */
static pthread_rwlock_t error_buffer_lock;

/* Also runs in a forked child, where the threads that held the lock do not exist. */
static void reset_error_buffer_lock() {
    error_buffer_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static void ignore_warning(const gchar *, GLogLevelFlags, const gchar *, gpointer) {}

static gpointer start_vips(gpointer) {
    if (VIPS_INIT("vidx"))
        return nullptr;
    /* Cached operations would point into buffers that the host has freed. */
    vips_cache_set_max(0);
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_warning, nullptr);
    reset_error_buffer_lock();
    pthread_atfork(nullptr, nullptr, reset_error_buffer_lock);
    return GINT_TO_POINTER(1);
}

/* The first line is the cause, and the others are its consequences. But libheif finds the size of
 * any file by seeking past its end, which libvips also logs. */
static const char *find_cause(const char *messages) {
    const char *line = messages;
    while (g_str_has_prefix(line, "source: bad seek"))
        line += strcspn(line, "\n") + (strchr(line, '\n') != nullptr);
    return *line ? line : messages;
}

vidx_status run_vips_step(const vidx_context *context, bool (*step)(void *), void *argument) {
    pthread_rwlock_rdlock(&error_buffer_lock);
    bool succeeded = step(argument);
    pthread_rwlock_unlock(&error_buffer_lock);
    if (succeeded)
        return VIDX_OK;
    pthread_rwlock_wrlock(&error_buffer_lock);
    vips_error_clear();
    succeeded = step(argument);
    g_autofree char *messages = vips_error_buffer_copy();
    pthread_rwlock_unlock(&error_buffer_lock);
    const char *reason = find_cause(messages);
    return succeeded ? VIDX_OK
                     : VIDX_FAIL(context, VIDX_BAD_INPUT, "decoding failed: %.*s",
                                 (int)strcspn(reason, "\n"), reason);
}

/* libvips reads BMP through ImageMagick, which chooses a coder by content, and some of whose coders
 * open other files or run programs. So it gets only what starts with a BMP header. It also decodes
 * while it opens, so the size must be known beforehand. */
static bool read_bmp_header(encoded_photo *file) {
    constexpr size_t INFO_OFFSET = 14;
    const uint8_t *bytes = file->bytes;
    if (file->length < INFO_OFFSET + 12 || memcmp(bytes, "BM", 2) != 0)
        return false;
    uint32_t info_size = vidx_get_u32(bytes + INFO_OFFSET);
    uint32_t width = vidx_get_u32(bytes + INFO_OFFSET + 4);
    uint32_t height = vidx_get_u32(bytes + INFO_OFFSET + 8);
    if (info_size == 12) { /* BITMAPCOREHEADER has 16-bit dimensions */
        height = width >> 16;
        width &= UINT16_MAX;
    } else if (info_size < 40 || info_size > 124) {
        return false;
    }
    /* A negative height means that the rows are stored top down. */
    file->width = (int)vidx_min(width, INT_MAX);
    file->height = (int)vidx_min(llabs((int32_t)height), INT_MAX);
    file->orientation = 1;
    /* ImageMagick holds the unpacked rows, and 8 bytes for each pixel. */
    file->decoder_bytes = 12 * (uint64_t)file->width * file->height;
    return true;
}

/* Allows only photo loaders: no file reaches those for documents and scientific data. */
static const char *find_photo_loader(VipsSource *source) {
    static const char *const formats[] = {"Jpeg", "Png", "Tiff", "Webp", "Nsgif",
                                          "Heif", "Ppm", "Jxl",  "Jp2k", "Rad"};
    const char *loader = vips_foreign_find_load_source(source);
    for (size_t i = 0; loader && i < G_N_ELEMENTS(formats); i++)
        if (strstr(loader, formats[i]))
            return loader;
    return nullptr;
}

VipsImage *open_photo(const encoded_photo *file) {
    VipsImage *image = nullptr;
    if (file->is_bmp)
        return vips_magickload_buffer((void *)file->bytes, file->length, &image, nullptr) ? nullptr
                                                                                          : image;
    SCOPED_OBJECT VipsSource *source = vips_source_new_from_memory(file->bytes, file->length);
    return vips_image_new_from_source(
        source, "", "access", VIPS_ACCESS_SEQUENTIAL, "fail_on",
        file->allows_truncation ? VIPS_FAIL_ON_NONE : VIPS_FAIL_ON_ERROR, nullptr);
}

static uint64_t estimate_decoder_bytes(const char *loader, VipsImage *stored) {
    constexpr uint64_t CACHED_ROWS = 1024; /* what libvips may hold of a streamed image */
    uint64_t row_bytes = VIPS_IMAGE_SIZEOF_LINE(stored), frame_bytes = row_bytes * stored->Ysize;
    uint64_t cache_bytes = VIPS_MIN(frame_bytes, row_bytes * CACHED_ROWS);
    bool is_interlaced = vips_image_get_typeof(stored, "interlaced") != 0;
    /* libjpeg keeps a 16-bit coefficient for each sample of a multi-scan file, at any scale. */
    if (strstr(loader, "Jpeg"))
        return is_interlaced ? 2 * frame_bytes : cache_bytes;
    if (strstr(loader, "Png") || strstr(loader, "Ppm") || strstr(loader, "Rad"))
        return cache_bytes + (is_interlaced ? frame_bytes : 0);
    /* A TIFF's strip or tile can be the entire image. */
    if (strstr(loader, "Tiff"))
        return cache_bytes + frame_bytes;
    /* libjxl and OpenJPEG work on 32-bit samples. */
    if (strstr(loader, "Jxl") || strstr(loader, "Jp2k"))
        return frame_bytes + 2 * sizeof(uint32_t) * VIPS_IMAGE_N_PELS(stored) * stored->Bands;
    /* WebP, GIF and HEIF are decoded as an entire frame, then converted or composited. */
    return 3 * frame_bytes;
}

/* DNG and NEF files are TIFFs whose first image is a thumbnail, with the sensor data in a SubIFD.
 * The SubIFDs of a pyramidal TIFF are readable and smaller. */
static bool is_raw_thumbnail(VipsSource *source, VipsImage *stored) {
    constexpr int MAX_THUMBNAIL_SIDE = 512;
    if (!vips_image_get_typeof(stored, VIPS_META_N_SUBIFDS) ||
        VIPS_MAX(stored->Xsize, stored->Ysize) > MAX_THUMBNAIL_SIDE)
        return false;
    SCOPED_OBJECT VipsImage *child = vips_image_new_from_source(source, "", "subifd", 0, nullptr);
    return !child || child->Xsize > stored->Xsize;
}

typedef struct header_step {
    encoded_photo *file;
    bool is_camera_raw;
} header_step;

static bool read_vips_header(void *argument) {
    header_step *step = argument;
    encoded_photo *file = step->file;
    SCOPED_OBJECT VipsSource *source = vips_source_new_from_memory(file->bytes, file->length);
    file->loader = find_photo_loader(source);
    if (!file->loader)
        return true;
    SCOPED_OBJECT VipsImage *stored = open_photo(file);
    if (!stored)
        return false;
    file->width = stored->Xsize;
    file->height = stored->Ysize;
    file->band_count = stored->Bands;
    file->orientation = vips_image_get_orientation(stored);
    file->decoder_bytes = estimate_decoder_bytes(file->loader, stored);
    file->is_jpeg = strstr(file->loader, "Jpeg") != nullptr;
    step->is_camera_raw = is_raw_thumbnail(source, stored);
    return true;
}

vidx_status read_photo_header(const vidx_context *context, encoded_photo *file) {
    static GOnce once = G_ONCE_INIT;
    if (!g_once(&once, start_vips, nullptr))
        return VIDX_FAIL(context, VIDX_BAD_PLUGIN, "cannot initialize libvips: %s",
                         vips_error_buffer());
    if (!file->length)
        return VIDX_FAIL(context, VIDX_BAD_INPUT, "an empty file is not an image");
    header_step step = {.file = file};
    file->is_bmp = read_bmp_header(file);
    if (!file->is_bmp)
        VIDX_TRY(run_vips_step(context, read_vips_header, &step));
    if (!file->is_bmp && !file->loader)
        return VIDX_FAIL(context, VIDX_BAD_INPUT, "the file is not an image in a supported format");
    if (step.is_camera_raw)
        return VIDX_FAIL(context, VIDX_BAD_INPUT,
                         "camera RAW is not supported: libvips reads only its %d x %d thumbnail; "
                         "export it as JPEG or TIFF",
                         file->width, file->height);
    if ((double)file->width * file->height > MAX_MEGAPIXELS * 1e6)
        return VIDX_FAIL(context, VIDX_LIMIT,
                         "image size is %d x %d, and the limit is %d megapixels", file->width,
                         file->height, MAX_MEGAPIXELS);
    return VIDX_OK;
}
