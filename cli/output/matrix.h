/* A row-major matrix of float32 or uint8 values. */
#pragma once

#include "support/command.h"

typedef struct matrix {
    bool is_float;
    size_t row_count, column_count;
    const void *values;
} matrix;

static inline size_t get_matrix_size(const matrix *self) {
    return self->row_count * self->column_count * (self->is_float ? sizeof(float) : 1);
}

/* Prints comma-separated values, with enough digits to round-trip a float32. */
void print_matrix(FILE *stream, const matrix *self);

vidx_status save_npy(const char *path, const matrix *self);
