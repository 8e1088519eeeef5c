/* Results on stdout, as an aligned table, TSV or JSON. */
#pragma once

#include "output/matrix.h"

constexpr size_t MAX_COLUMNS = 32;

typedef struct cell {
    enum { NO_VALUE, TEXT, INTEGER, REAL, BOOLEAN, ARRAY } type;
    const char *text;
    int64_t integer;
    double real;
    const matrix *array;
} cell;

static inline cell make_text_cell(const char *text) {
    return (cell){.type = text ? TEXT : NO_VALUE, .text = text};
}

static inline cell make_integer_cell(uint64_t value) {
    return (cell){.type = INTEGER, .integer = (int64_t)value};
}

static inline cell make_real_cell(double value) {
    return (cell){.type = REAL, .real = value};
}

/* The caller sets the first three members, and zeroes the rest. Rows are streamed, but a table
 * buffers them in batches to compute column widths. JSON is an array of one object for each row. */
typedef struct row_writer {
    output_format format;
    const char *const *columns;
    size_t column_count;
    /* Each row is a name and a value. A table then has no header, and JSON is one object. */
    bool is_record;
    uint64_t row_count;
    size_t widths[MAX_COLUMNS];
    bool is_numeric[MAX_COLUMNS], has_values[MAX_COLUMNS], is_streaming;
    FILE *buffer_stream; /* appends each cell to `buffer`, null-terminated */
    char *buffer;
    size_t buffer_length;
} row_writer;

/* Initializes a row_writer with the named columns, which are valid in the enclosing block. */
#define ROW_WRITER(row_format, ...)                                                                \
    {.format = (row_format),                                                                       \
     .columns = (const char *[]){__VA_ARGS__},                                                     \
     .column_count = COUNT_OF(((const char *[]){__VA_ARGS__}))}

vidx_status write_row(row_writer *self, const cell *cells);

/* Releases the writer, and must be called after a failure too. Prints nothing if `status` is a
 * failure and no row was written. Returns `status`, or else the result of the flush. */
vidx_status finish_rows(row_writer *self, vidx_status status);

row_writer create_record_writer(output_format format);

/* Prints a record of named counts, unless `format` is TABLE, where a message reports them. */
vidx_status print_counts(output_format format, const char *const *names, const uint64_t *counts,
                         size_t count);

/* Prints the columns `id` and `name`. */
vidx_status print_items(output_format format, const int64_t *ids, char **names, size_t count);

/* Prints the items whose stored data is corrupt, and sets *count to their number. */
vidx_status print_corrupt_items(const invocation *call, size_t *count);

/* Prints one JSON value. */
bool print_json(cell value);
