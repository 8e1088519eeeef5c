/* Nearly all photos are JPEGs, so they are decoded directly with libjpeg. Unlike libvips, libjpeg
 * can decode the luma alone, which saves a quarter of the time. */
#include "decode.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

typedef struct error_state {
    struct jpeg_error_mgr manager;
    jmp_buf jump_buffer;
    bool reached_eof;
} error_state;

static void abort_decoding(j_common_ptr decoder) {
    longjmp(((error_state *)decoder->err)->jump_buffer, 1);
}

/* Missing pixel data is only a warning in libjpeg, so this makes it an error. Camera files cause
 * other, harmless warnings. libjpeg reads ahead, so JWRN_JPEG_EOF alone does not mean that pixels
 * are missing: the Huffman decoder warns again if it needs more bits. The arithmetic decoder does
 * not. */
static void handle_warning(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (level >= 0)
        return;
    ((error_state *)decoder->err)->reached_eof |= code == JWRN_JPEG_EOF;
    if (code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC ||
        (code == JWRN_JPEG_EOF && ((j_decompress_ptr)decoder)->arith_code))
        abort_decoding(decoder);
}

/* Whether the scans that have started cover every bit of every component. */
static bool has_all_scans(j_decompress_ptr decoder) {
    for (int component = 0; component < decoder->num_components; component++) {
        if (!decoder->comp_info[component].quant_table) /* set by the component's first scan */
            return false;
        for (int i = 0; decoder->progressive_mode && i < DCTSIZE2; i++)
            if (decoder->coef_bits[component][i] != 0)
                return false;
    }
    return true;
}

/* A progress monitor. libjpeg reads a multi-scan file up to its EOI marker, and would fail on
 * arbitrary bytes in its place. */
static void stop_after_last_scan(j_common_ptr common) {
    j_decompress_ptr decoder = (j_decompress_ptr)common;
    if (decoder->input_iMCU_row == decoder->total_iMCU_rows && has_all_scans(decoder))
        decoder->unread_marker = JPEG_EOI;
}

static vidx_status read_rows(const vidx_context *context, struct jpeg_decompress_struct *decoder,
                             int band_count, photo *image) {
    jpeg_read_header(decoder, TRUE);
    decoder->out_color_space = band_count == 1   ? JCS_GRAYSCALE
                               : band_count == 3 ? JCS_RGB
                                                 : JCS_CMYK;
    decoder->scale_num = 1;
    decoder->scale_denom = (unsigned)image->shrink;
    struct jpeg_progress_mgr monitor = {.progress_monitor = stop_after_last_scan};
    decoder->progress = &monitor;
    jpeg_start_decompress(decoder);
    decoder->progress = nullptr;
    if (((error_state *)decoder->err)->reached_eof && !has_all_scans(decoder))
        abort_decoding((j_common_ptr)decoder);
    image->width = (int)decoder->output_width;
    image->height = (int)decoder->output_height;
    VIDX_ALLOCATE(context, image->pixels, (size_t)image->width * image->height * band_count);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = image->pixels + (size_t)decoder->output_scanline * image->width * band_count;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return VIDX_OK;
}

static vidx_status read_with_error_handler(const vidx_context *context,
                                           struct jpeg_decompress_struct *decoder,
                                           const void *bytes, size_t length, int band_count,
                                           photo *image) {
    if (setjmp(((error_state *)decoder->err)->jump_buffer)) {
        char message[JMSG_LENGTH_MAX];
        if (((error_state *)decoder->err)->reached_eof) /* the cause of any later error */
            decoder->err->msg_code = JWRN_JPEG_EOF;
        decoder->err->format_message((j_common_ptr)decoder, message);
        return VIDX_FAIL(
            context, decoder->err->msg_code == JERR_OUT_OF_MEMORY ? VIDX_NO_MEMORY : VIDX_BAD_INPUT,
            "%s", message);
    }
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, bytes, length);
    return read_rows(context, decoder, band_count, image);
}

vidx_status decode_jpeg(const vidx_context *context, const void *bytes, size_t length,
                        int band_count, photo *image) {
    error_state errors = {};
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors.manager)};
    errors.manager.error_exit = abort_decoding;
    errors.manager.emit_message = handle_warning;
    vidx_status status =
        read_with_error_handler(context, &decoder, bytes, length, band_count, image);
    jpeg_destroy_decompress(&decoder);
    return status;
}
