/* HDF5 depends on dozens of libraries, so it is in a module that is loaded on first use. */
#pragma once

#include "formats/array_description.h"

typedef struct hdf5_distance {
    char name[32];
} hdf5_distance;

/* Returns false to end the reading. `string` has at most `max_length` bytes. */
typedef bool (*string_visitor)(void *user_data, const char *string, size_t max_length);

/* Thread-safe. Each function returns null, or an error message that is valid until the thread's
 * next call. */
typedef struct hdf5_reader {
    /* Also reads the file's attribute `distance`, or "" if it has none. */
    const char *(*open)(const char *path, void **out_file, hdf5_distance *out_distance);
    /* Visits the dataset `name` if it exists, or every dataset if that is null. */
    const char *(*list)(void *file, const char *name, array_visitor visitor, void *user_data);
    /* Selects the dataset to read, and checks that all of its values are stored. Call it once. */
    const char *(*select)(void *file, const char *name);
    /* Reads floats; or with `as_integers`, 64-bit integers of the dataset's signedness. */
    const char *(*read)(void *file, uint64_t first_row, uint64_t row_count, bool as_integers,
                        void *values);
    const char *(*read_strings)(void *file, string_visitor visitor, void *user_data);
    void (*close)(void *file);
} hdf5_reader;
