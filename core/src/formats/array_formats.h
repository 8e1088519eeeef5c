/* The parsers behind array_open.c and array_read.c. Their messages omit the file's path. */
#pragma once

#include "formats/array_file.h"

/* Sets *functions to the vtable of the module `name`-reader.so. Errors mention `format`. */
vidx_status load_reader_module(const char *name, const char *format, const void **functions);

/* Converts a module's result, which is an error message or null, to a status. */
static inline vidx_status check_module_result(const char *cause) {
    return cause ? fail(VIDX_BAD_INPUT, "%s", cause) : VIDX_OK;
}

/* Visits the container's array of this name if it has one, or every array if `name` is null. */
typedef vidx_status (*array_lister)(void *container, const char *name, array_visitor visitor,
                                    void *user_data);

/* Selects the array named file->selected_name, or else request.default_name, or else the only one
 * that matches request.role. `arena` owns out_array->name. */
vidx_status select_array(memory_arena *arena, const array_file *file, array_request request,
                         array_lister list_arrays, void *container, array_description *out_array);

typedef struct shape_string {
    char text[96];
} shape_string;

shape_string format_shape(const array_description *array);

/* Reads exactly the next `length` bytes. */
typedef vidx_status (*stream_reader)(void *stream, void *bytes, size_t length);

/* Parses the header of a .npy stream of `length` bytes. */
vidx_status npy_read_header(stream_reader read_bytes, void *stream, uint64_t length,
                            array_description *out_array);

/* Sets file->member. No values are decompressed until they are read. */
vidx_status npz_open(memory_arena *arena, array_request request, array_file *file,
                     array_description *out_array);

/* Passes the member's first `end` bytes through libzip, which checks the CRC after the last. */
vidx_status npz_advance(struct npz_member *member, uint64_t end);

/* `descriptor` is the archive's, and `offset` is within the member. */
vidx_status npz_read(struct npz_member *member, int descriptor, uint64_t offset, void *bytes,
                     size_t length);
