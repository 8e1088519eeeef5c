/* Reading the values of an opened array. */
#include "base/files.h"
#include "formats/array_formats.h"
#include "formats/encoding.h"
#include "formats/hdf5_reader.h"

#include <math.h>
#include <sys/stat.h>

static vidx_status reopen_file(memory_arena *arena, const array_file *file, int *descriptor) {
    uint64_t length = 0;
    struct stat status;
    TRY(file_open(arena, file->path, descriptor, &length));
    if (fstat(*descriptor, &status) != 0)
        return fail_io("%s", file->path);
    if (length != file->length || status.st_mtim.tv_sec != file->modified.tv_sec ||
        status.st_mtim.tv_nsec != file->modified.tv_nsec)
        return fail(VIDX_BAD_INPUT, "%s: the file changed while it was being read", file->path);
    return VIDX_OK;
}

/* `offset` counts from the array's first element. */
static vidx_status read_data(const array_file *file, int descriptor, uint64_t offset, void *bytes,
                             size_t length) {
    offset += file->data_offset;
    return file->member ? npz_read(file->member, descriptor, offset, bytes, length)
                        : file_read_at(descriptor, file->path, offset, bytes, length);
}

static vidx_status read_columns(const array_file *file, int descriptor, uint64_t first_row,
                                size_t row_count, uint8_t *elements) {
    SCOPED_ARENA(scope);
    size_t size = file->element.bytes;
    uint8_t *column = TRY_ALLOC(arena_allocate(&scope, row_count, size));
    for (uint64_t j = 0; j < file->columns; j++) {
        TRY(read_data(file, descriptor, (j * file->rows + first_row) * size, column,
                      row_count * size));
        for (size_t i = 0; i < row_count; i++)
            memcpy(elements + (i * file->columns + j) * size, column + i * size, size);
    }
    return VIDX_OK;
}

static vidx_status read_prefixed_rows(const array_file *file, int descriptor, uint64_t first_row,
                                      size_t row_count, uint8_t *elements) {
    SCOPED_ARENA(scope);
    size_t row_bytes = file->columns * file->element.bytes, stride = row_bytes + file->row_prefix;
    uint8_t *stored = TRY_ALLOC(arena_allocate(&scope, row_count, stride));
    TRY(read_data(file, descriptor, first_row * stride, stored, row_count * stride));
    for (size_t i = 0; i < row_count; i++, stored += stride) {
        if (vidx_get_u32(stored) != file->columns)
            return fail(VIDX_BAD_INPUT, "%s: row %" PRIu64 " has %u values, and row 0 has %" PRIu64,
                        file->path, first_row + i, vidx_get_u32(stored), file->columns);
        memcpy(elements + i * row_bytes, stored + file->row_prefix, row_bytes);
    }
    return VIDX_OK;
}

vidx_status array_read_elements(const array_file *file, uint64_t first_row, size_t row_count,
                                void *elements) {
    SCOPED_ARENA(scope);
    int descriptor;
    TRY(reopen_file(&scope, file, &descriptor));
    size_t size = file->element.bytes, row_bytes = file->columns * size;
    if (file->column_major)
        TRY(read_columns(file, descriptor, first_row, row_count, elements));
    else if (file->row_prefix)
        TRY(read_prefixed_rows(file, descriptor, first_row, row_count, elements));
    else
        TRY(read_data(file, descriptor, first_row * row_bytes, elements, row_count * row_bytes));
    uint8_t *bytes = elements;
    if (is_string_element(file->element))
        size = file->element.kind == KIND_UCS4_STRING ? 4 : 1;
    for (size_t offset = 0; file->element.big_endian && offset < row_count * row_bytes;
         offset += size) {
        uint64_t word = 0;
        memcpy(&word, bytes + offset, size);
        word = __builtin_bswap64(word) >> (64 - 8 * size);
        memcpy(bytes + offset, &word, size);
    }
    return VIDX_OK;
}

static float convert_float16(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float magnitude = exponent == 31 ? INFINITY /* or NaN; both are rejected */
                      : exponent     ? (float)(fraction + 1024) * (float)(1 << exponent) * 0x1p-25f
                                     : (float)fraction * 0x1p-24f;
    return half >> 15 ? -magnitude : magnitude;
}

static float convert_bfloat16(uint16_t high_bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)high_bits << 16}, sizeof value);
    return value;
}

static void convert_to_floats(element_type type, const void *elements, size_t count,
                              float *floats) {
#define CONVERT(kind, stored, cast)                                                                \
    case (kind) * 16 + sizeof(stored):                                                             \
        for (size_t i = 0; i < count; i++)                                                         \
            floats[i] = cast(((const stored *)elements)[i]);                                       \
        break
    switch (type.kind * 16 + type.bytes) {
        CONVERT(KIND_FLOAT, uint16_t, convert_float16);
        CONVERT(KIND_BFLOAT, uint16_t, convert_bfloat16);
        CONVERT(KIND_FLOAT, double, (float));
        CONVERT(KIND_UNSIGNED, uint8_t, (float));
        CONVERT(KIND_UNSIGNED, uint16_t, (float));
        CONVERT(KIND_UNSIGNED, uint32_t, (float));
        CONVERT(KIND_UNSIGNED, uint64_t, (float));
        CONVERT(KIND_SIGNED, int8_t, (float));
        CONVERT(KIND_SIGNED, int16_t, (float));
        CONVERT(KIND_SIGNED, int32_t, (float));
        CONVERT(KIND_SIGNED, int64_t, (float));
    default: /* float32 needs no conversion */
        break;
    }
#undef CONVERT
}

static vidx_status read_hdf5(const array_file *file, uint64_t first_row, size_t row_count,
                             bool as_integers, void *values) {
    const char *cause = file->hdf5->read(file->dataset, first_row, row_count, as_integers, values);
    return cause ? fail(VIDX_BAD_INPUT, "%s: %s", file->path, cause) : VIDX_OK;
}

vidx_status array_read_floats(const array_file *file, uint64_t first_row, size_t row_count,
                              float *floats) {
    if (file->hdf5)
        return read_hdf5(file, first_row, row_count, false, floats);
    if (file->element.kind == KIND_FLOAT && file->element.bytes == sizeof(float))
        return array_read_elements(file, first_row, row_count, floats);
    SCOPED_ARENA(scope);
    void *elements =
        TRY_ALLOC(arena_allocate(&scope, row_count * file->columns, file->element.bytes));
    TRY(array_read_elements(file, first_row, row_count, elements));
    convert_to_floats(file->element, elements, row_count * file->columns, floats);
    return VIDX_OK;
}

vidx_status array_verify_rows(const array_file *file, uint64_t row_count) {
    return file->member ? npz_advance(file->member, file->data_offset + row_count * file->columns *
                                                                            file->element.bytes)
                        : VIDX_OK;
}

vidx_status array_read_integers(const array_file *file, int64_t *integers) {
    if (!is_integer_element(file->element))
        return fail(VIDX_BAD_INPUT, "%s: the array holds floats, expected integer ids",
                    file->source);
    TRY(array_verify_rows(file, file->rows));
    TRY(file->hdf5 ? read_hdf5(file, 0, file->rows, true, integers)
                   : array_read_elements(file, 0, file->rows, integers));
    /* Widened in place, from the end. */
    size_t size = file->hdf5 ? sizeof *integers : file->element.bytes, unused_bits = 64 - 8 * size;
    for (size_t i = file->rows * file->columns; i--;) {
        uint64_t bits = 0;
        memcpy(&bits, (uint8_t *)integers + i * size, size);
        if (file->element.kind == KIND_UNSIGNED && bits > INT64_MAX)
            return fail(VIDX_BAD_INPUT, "%s: value %zu is above 2^63-1", file->source, i);
        integers[i] = file->element.kind == KIND_SIGNED
                          ? (int64_t)(bits << unused_bits) >> unused_bits
                          : (int64_t)bits;
    }
    return VIDX_OK;
}

typedef struct string_output {
    memory_arena *arena;
    const char **strings;
    size_t count;
    bool is_out_of_memory;
} string_output;

static bool append_string(void *user_data, const char *string, size_t max_length) {
    string_output *output = user_data;
    const char *copy = arena_copy(output->arena, string, strnlen(string, max_length));
    output->strings[output->count++] = copy;
    output->is_out_of_memory = !copy;
    return copy;
}

/* NumPy pads each string with zeros to the element's size. */
static vidx_status decode_string(memory_arena *arena, element_type type, const char *element,
                                 const char **string) {
    size_t character_size = type.kind == KIND_UCS4_STRING ? 4 : 1, length = type.bytes,
           decoded_length;
    while (length && memcmp(element + length - character_size, &(uint32_t){}, character_size) == 0)
        length -= character_size;
    if (type.kind == KIND_UCS4_STRING)
        TRY(convert_ucs4_to_utf8(arena, element, length, string, &decoded_length));
    else
        *string = TRY_ALLOC(arena_copy(arena, element, decoded_length = length));
    if (strlen(*string) != decoded_length)
        return fail(VIDX_BAD_INPUT, "the string contains a null character");
    return VIDX_OK;
}

vidx_status array_read_strings(memory_arena *arena, const array_file *file, const char **strings) {
    if (file->hdf5) {
        string_output output = {.arena = arena, .strings = strings};
        const char *cause = file->hdf5->read_strings(file->dataset, append_string, &output);
        TRY(add_error_context(check_module_result(cause), "%s", file->source));
        return output.is_out_of_memory ? VIDX_NO_MEMORY : VIDX_OK;
    }
    TRY(array_verify_rows(file, file->rows));
    /* As a single column, so that the padded elements are read a block at a time. */
    constexpr size_t BLOCK_BYTES = 1 << 20;
    SCOPED_ARENA(scope);
    array_file column = *file;
    column.rows *= file->columns;
    column.columns = 1;
    size_t size = file->element.bytes, block_rows = BLOCK_BYTES / (size + 1) + 1;
    char *elements = TRY_ALLOC(arena_allocate(&scope, block_rows, size + 1));
    for (uint64_t row = 0; row < column.rows; row++) {
        if (row % block_rows == 0)
            TRY(array_read_elements(&column, row, vidx_min(block_rows, column.rows - row),
                                    elements));
        TRY(add_error_context(
            decode_string(arena, file->element, elements + row % block_rows * size, &strings[row]),
            "%s: row %" PRIu64, file->source, row));
    }
    return VIDX_OK;
}
