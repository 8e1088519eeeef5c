/* Vectors to add or to search with, from a file or from memory. */
#pragma once

#include "formats/array_file.h"
#include "plugin/host.h"

typedef struct vector_input {
    uint64_t count;
    uint32_t dimension;
    const float *in_memory; /* or null for a file */
    array_file file;
    const uint64_t *file_rows; /* if set, the input is only these `count` rows of the file */
} vector_input;

/* `dataset` names the default array of a container. */
vidx_status vector_inputs_open(memory_arena *arena, const char *const *paths, size_t count,
                               const char *dataset, vector_input **inputs);
vidx_status wrap_vectors(const float *vectors, size_t count, uint32_t dimension,
                         vector_input *input);

/* Returns the rows per block. A block amortizes one read, and fits in the CPU cache. */
uint32_t get_block_row_count(const vector_input *input);

uint64_t count_vector_blocks(const vector_input *input);

static inline uint64_t get_file_row(const vector_input *input, uint64_t row) {
    return input->file_rows ? input->file_rows[row] : row;
}

/* Sets *vectors to the rows: a pointer into an in-memory input, or else a buffer in `arena`. */
vidx_status vector_input_read(memory_arena *arena, const vector_input *input, uint64_t first_row,
                              uint32_t row_count, const float **vectors);

/* Reads the entire input, and rejects it if any row is invalid for the index. Unless `block_hashes`
 * is null, stores the hash of each block's values there. */
vidx_status vector_input_validate(call_context *context, const backend_instance *instance,
                                  const vector_input *input, digest *block_hashes);

/* Hashes the values of the first `row_count` rows, as the hash of their block hashes. */
vidx_status hash_leading_rows(const vector_input *input, const digest *block_hashes,
                              uint64_t row_count, digest *hash);
