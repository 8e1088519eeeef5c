#include "output/matrix.h"

void print_matrix(FILE *stream, const matrix *self) {
    for (size_t i = 0; i < self->row_count * self->column_count; i++)
        fprintf(stream, "%s%.9g", i ? "," : "",
                self->is_float ? ((const float *)self->values)[i]
                               : (float)((const uint8_t *)self->values)[i]);
}

vidx_status save_npy(const char *path, const matrix *self) {
    constexpr int PREAMBLE_BYTES = 10;
    constexpr int ALIGNMENT = 64;
    const char *header =
        format_string("{'descr': '%s', 'fortran_order': False, 'shape': (%zu, %zu)}",
                      self->is_float ? "<f4" : "|u1", self->row_count, self->column_count);
    int length =
        (int)vidx_round_up(PREAMBLE_BYTES + strlen(header) + 1, ALIGNMENT) - PREAMBLE_BYTES;
    FILE *file = fopen(path, "wb");
    bool is_written =
        file && fprintf(file, "\x93NUMPY\1%c%c%c%-*s\n", 0, length, 0, length - 1, header) > 0 &&
        fwrite(self->values, 1, get_matrix_size(self), file) == get_matrix_size(self);
    if (file && fclose(file) == 0 && is_written)
        return VIDX_OK;
    return fail(VIDX_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
}
