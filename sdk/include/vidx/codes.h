/* The layout of the 8-bit matrices that vidx_kernels.byte_products multiplies. The structs do not
 * own their arrays. The functions keep no state, so they are thread-safe. */
#ifndef VIDX_CODES_H
#define VIDX_CODES_H

#include <vidx/bytes.h>

#define VIDX_BYTE_PANEL 64     /* columns that are stored together */
#define VIDX_ROW_CODE_LIMIT 63 /* the largest row code that every SIMD level can multiply */
#define VIDX_SPARE_LANES 16    /* elements of padding that some kernels need after an array */

/* A quantized matrix of `count` columns of `depth` values. Column j decodes to steps[j] * (code -
 * VIDX_CODE_ZERO). The layout of `codes` is [count / VIDX_BYTE_PANEL][depth /
 * 4][VIDX_BYTE_PANEL][4], and both divisions must be exact. */
typedef struct vidx_byte_columns {
    const uint8_t *codes;
    const float *steps, *biases;
    uint32_t count, depth;
} vidx_byte_columns;

/* Returns the byte offset of the first code of `column`. */
static inline size_t vidx_byte_column_at(size_t depth, size_t column) {
    return column / VIDX_BYTE_PANEL * VIDX_BYTE_PANEL * depth + column % VIDX_BYTE_PANEL * 4;
}

/* Returns the byte offset of a column's code depth_index from its first code. */
static inline size_t vidx_byte_depth_at(size_t depth_index) {
    return depth_index / 4 * 4 * VIDX_BYTE_PANEL + depth_index % 4;
}

/* Copies `count` codes, at most `depth`, to the start of `column` in the matrix `columns`. */
static inline void vidx_put_byte_column(uint8_t *columns, size_t depth, size_t column,
                                        const uint8_t *codes, size_t count) {
    uint8_t *start = columns + vidx_byte_column_at(depth, column);
    size_t offset = 0;
    for (; offset + 4 <= count; offset += 4)
        memcpy(start + vidx_byte_depth_at(offset), codes + offset, 4);
    memcpy(start + vidx_byte_depth_at(offset), codes + offset, count - offset);
}

/* A quantized row, which decodes to step * codes. */
typedef struct vidx_byte_row {
    const int8_t *codes; /* `depth` values, of magnitude at most VIDX_ROW_CODE_LIMIT */
    float step;
    int32_t offset; /* -VIDX_CODE_ZERO times the sum of the codes */
} vidx_byte_row;

#endif
