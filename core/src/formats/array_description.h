/* The metadata of one array in a file. The host and its reader modules share these types. */
#pragma once

#include <vidx/types.h>

constexpr uint32_t MAX_ARRAY_RANK = 32;
constexpr uint32_t MAX_ARRAY_COUNT = 10'000; /* searched when no name selects an array */

/* NumPy's kind codes, apart from the first two. */
typedef enum element_kind : char {
    KIND_UNSUPPORTED = '?',
    KIND_BFLOAT = 'B',
    KIND_FLOAT = 'f',
    KIND_SIGNED = 'i',
    KIND_UNSIGNED = 'u',
    KIND_BYTE_STRING = 'S',
    KIND_UCS4_STRING = 'U',
    KIND_OBJECT = 'O',
} element_kind;

typedef struct element_type {
    element_kind kind;
    uint32_t bytes;
    bool big_endian;
} element_type;

typedef struct array_description {
    const char *name; /* within a file of several arrays */
    element_type element;
    char type_name[48]; /* in the format's own notation */
    uint32_t rank;
    uint64_t shape[MAX_ARRAY_RANK];
    bool column_major;
    uint64_t data_offset, data_length; /* in bytes */
} array_description;

/* Returns false to end the listing. The description is valid only during the call. */
typedef bool (*array_visitor)(void *user_data, const array_description *array);

static inline bool is_integer_element(element_type type) {
    return type.kind == KIND_SIGNED || type.kind == KIND_UNSIGNED;
}

static inline bool is_numeric_element(element_type type) {
    return is_integer_element(type) || type.kind == KIND_FLOAT || type.kind == KIND_BFLOAT;
}

static inline bool is_string_element(element_type type) {
    return type.kind == KIND_BYTE_STRING || type.kind == KIND_UCS4_STRING;
}

typedef struct matrix_shape {
    uint64_t rows, columns;
    uint32_t row_axis; /* the axis that indexes rows, or the rank if there is a single row */
} matrix_shape;

/* Drops axes of length 1. If one axis remains, it counts rows only if it is the first of several.
 * Returns false for a scalar, or if more than two axes remain. */
static inline bool get_matrix_shape(const array_description *array, matrix_shape *matrix) {
    uint32_t axes[MAX_ARRAY_RANK], axis_count = 0;
    for (uint32_t axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] != 1)
            axes[axis_count++] = axis;
    *matrix = (matrix_shape){1, 1, array->rank};
    if (axis_count == 2)
        *matrix = (matrix_shape){array->shape[axes[0]], array->shape[axes[1]], axes[0]};
    else if (axis_count == 1 && axes[0] == 0 && array->rank > 1)
        *matrix = (matrix_shape){array->shape[0], 1, 0};
    else if (axis_count == 1)
        matrix->columns = array->shape[axes[0]];
    return array->rank && axis_count <= 2;
}
