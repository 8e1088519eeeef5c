/* Arrays on disk, as rows and columns. docs/inputs.md lists the formats. */
#pragma once

#include "base/arena.h"
#include "formats/array_description.h"

#include <time.h>

/* A container holds named arrays, and FILE:NAME selects one. */
#define CONTAINER_SUFFIXES "npz|safetensors|hdf5|h5"
#define VECTOR_SUFFIXES "npy|fvecs|bvecs|ivecs|fbin|f16bin|ibin|i8bin|u8bin|" CONTAINER_SUFFIXES

typedef struct array_file {
    const char *path;          /* of the file */
    const char *selected_name; /* the NAME of FILE:NAME, or "" */
    const char *source;        /* FILE or FILE:NAME, as passed to array_open */
    uint64_t rows, columns;
    bool one_dimensional; /* read as a single row */
    element_type element;
    bool column_major;
    uint64_t data_offset; /* in the file, or in the member of an .npz */
    uint32_t row_prefix;  /* size in bytes of the length field before each row */
    uint64_t length;
    struct timespec modified;
    struct npz_member *member;
    const struct hdf5_reader *hdf5;
    void *dataset;
    const char *metric; /* if the file states one */
} array_file;

typedef enum array_role { ROLE_VECTORS, ROLE_IDS, ROLE_NAMES } array_role;

/* The unlinked temporary file that receives decompressed arrays. Zero it before the first use. */
typedef struct spill_file {
    bool is_open;
    int descriptor;
    uint64_t reserved_length;
} spill_file;

typedef struct array_request {
    array_role role;
    const char *default_name; /* preferred in a container; may be null */
    spill_file *spill;        /* lets arrays in one arena share a descriptor; may be null */
} array_request;

/* Returns the colon of FILE:NAME, or null. An existing file named `path` takes precedence. */
const char *find_array_selector(const char *path);

/* As has_suffix, but tests only the FILE of FILE:NAME. */
bool has_input_suffix(const char *path, const char *suffixes);

/* Validates the header against the file size. Only an HDF5 file keeps a descriptor open. */
vidx_status array_open_request(memory_arena *arena, const char *path, array_request request,
                               array_file *file);

/* Opens an array of vectors. `dataset` is the request's default name. */
vidx_status array_open(memory_arena *arena, const char *path, const char *dataset,
                       array_file *file);

/* These read `row_count` rows from `first_row`, and are thread-safe. Elements are little-endian. An
 * HDF5 file supports only array_read_floats. */
vidx_status array_read_elements(const array_file *file, uint64_t first_row, size_t row_count,
                                void *elements);
vidx_status array_read_floats(const array_file *file, uint64_t first_row, size_t row_count,
                              float *floats);

/* Feeds the first `row_count` rows to the file's checksum, if it has one, and compares the checksum
 * after the last row. Thread-safe. */
vidx_status array_verify_rows(const array_file *file, uint64_t row_count);

/* These read and verify all rows * columns elements. Strings are converted from UCS-4 to UTF-8. */
vidx_status array_read_integers(const array_file *file, int64_t *integers);
vidx_status array_read_strings(memory_arena *arena, const array_file *file, const char **strings);
