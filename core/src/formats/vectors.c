#include "formats/vectors.h"

#include "base/paths.h"
#include "plugin/backend.h"
#include "plugin/items.h"

constexpr size_t BLOCK_BYTES = 256 << 10;

static vidx_status check_dimension(uint64_t dimension) {
    if (dimension >= 1 && dimension <= VIDX_MAX_DIMENSION)
        return VIDX_OK;
    return fail(dimension ? VIDX_LIMIT : VIDX_BAD_INPUT,
                "the dimension is %" PRIu64 ", expected 1 to %d", dimension, VIDX_MAX_DIMENSION);
}

vidx_status vector_inputs_open(memory_arena *arena, const char *const *paths, size_t count,
                               const char *dataset, vector_input **inputs) {
    NEW(arena, *inputs, count);
    array_request request = {ROLE_VECTORS, dataset, &(spill_file){}};
    for (size_t i = 0; i < count; i++) {
        vector_input *input = &(*inputs)[i];
        if (is_directory(paths[i]))
            return fail(VIDX_BAD_INPUT,
                        "%s is a directory, but this index takes vector files and has "
                        "no extractor for photos",
                        paths[i]);
        TRY(array_open_request(arena, paths[i], request, &input->file));
        TRY(add_error_context(check_dimension(input->file.columns), "%s", paths[i]));
        input->count = input->file.rows;
        input->dimension = (uint32_t)input->file.columns;
    }
    return VIDX_OK;
}

vidx_status wrap_vectors(const float *vectors, size_t count, uint32_t dimension,
                         vector_input *input) {
    *input = (vector_input){.count = count, .dimension = dimension, .in_memory = vectors};
    if (count && !vectors)
        return fail(VIDX_BAD_CONFIG, "vectors is null, but count is %zu", count);
    return check_dimension(dimension);
}

uint32_t get_block_row_count(const vector_input *input) {
    return BLOCK_BYTES / (input->dimension * sizeof(float));
}

uint64_t count_vector_blocks(const vector_input *input) {
    return vidx_divide_up(input->count, get_block_row_count(input));
}

vidx_status vector_input_read(memory_arena *arena, const vector_input *input, uint64_t first_row,
                              uint32_t row_count, const float **vectors) {
    if (input->in_memory) {
        *vectors = input->in_memory + first_row * input->dimension;
        return VIDX_OK;
    }
    float *buffer = TRY_ALLOC(arena_allocate(arena, row_count, input->dimension * sizeof *buffer));
    *vectors = buffer;
    if (!input->file_rows)
        return array_read_floats(&input->file, first_row, row_count, buffer);
    const uint64_t *file_rows = input->file_rows + first_row;
    for (size_t start = 0, end = 0; start < row_count; start = end) {
        while (end < row_count && file_rows[end] - file_rows[start] == end - start)
            end++;
        TRY(array_read_floats(&input->file, file_rows[start], end - start,
                              buffer + start * input->dimension));
    }
    return VIDX_OK;
}

typedef struct validation_loop {
    call_context *context;
    const backend_instance *instance;
    const vector_input *input;
    digest *hashes; /* of the blocks, or null */
} validation_loop;

static vidx_status add_input_context(vidx_status status, const vector_input *input) {
    return input->file.path ? add_error_context(status, "%s", input->file.source) : status;
}

static vidx_status validate_block(void *argument, size_t block, uint32_t) {
    SCOPED_ARENA(scope);
    const validation_loop *loop = argument;
    const vector_input *input = loop->input;
    uint64_t first_row = block * get_block_row_count(input);
    uint32_t row_count = (uint32_t)vidx_min(get_block_row_count(input), input->count - first_row);
    const float *vectors;
    TRY(array_verify_rows(&input->file, first_row + row_count));
    TRY(vector_input_read(&scope, input, first_row, row_count, &vectors));
    vidx_items items = wrap_vector_items(vectors, row_count);
    TRY(add_input_context(validate_items(loop->context, loop->instance, &items, first_row), input));
    if (loop->hashes)
        loop->hashes[block] =
            hash_bytes(vectors, (size_t)row_count * input->dimension * sizeof *vectors);
    loop->context->done += row_count;
    return VIDX_OK;
}

vidx_status vector_input_validate(call_context *context, const backend_instance *instance,
                                  const vector_input *input, digest *block_hashes) {
    if (instance->schema.item_type != VIDX_VECTORS)
        return add_input_context(
            fail(VIDX_BAD_INPUT, "the input has float vectors, and the index holds feature sets"),
            input);
    if (input->dimension != instance->schema.dimension)
        return add_input_context(fail(VIDX_BAD_INPUT,
                                      "the vectors have dimension %u, and the index has %u",
                                      input->dimension, instance->schema.dimension),
                                 input);
    validation_loop loop = {context, instance, input, block_hashes};
    call_begin_phase(context, "checking", input->count);
    return run_parallel(context, count_vector_blocks(input), validate_block, &loop);
}

vidx_status hash_leading_rows(const vector_input *input, const digest *block_hashes,
                              uint64_t row_count, digest *hash) {
    SCOPED_ARENA(scope);
    uint32_t block_rows = get_block_row_count(input);
    uint32_t partial_rows = row_count == input->count ? 0 : row_count % block_rows;
    hasher state = hash_start();
    hash_add(&state, block_hashes,
             vidx_divide_up(row_count - partial_rows, block_rows) * sizeof(digest));
    if (partial_rows) {
        const float *vectors;
        TRY(vector_input_read(&scope, input, row_count - partial_rows, partial_rows, &vectors));
        digest partial_hash =
            hash_bytes(vectors, sizeof *vectors * partial_rows * input->dimension);
        hash_add(&state, &partial_hash, sizeof partial_hash);
    }
    *hash = hash_finish(&state);
    return VIDX_OK;
}
