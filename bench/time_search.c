/* time-search INDEX RAW_FLOATS DIMENSION prints the C API's seconds per query: one by one, then
 * as a batch. */
#include "support.h"

static double time_queries(vidx_index *index, const float *vectors, size_t count,
                           uint32_t dimension, size_t batch_size) {
    double start = get_monotonic_seconds();
    for (size_t first = 0; first < count; first += batch_size) {
        vidx_queries queries = {sizeof queries, dimension, vectors + first * dimension,
                                .count = batch_size};
        exit_on_error(vidx_search(index, &queries, nullptr, discard_result, nullptr, nullptr));
    }
    return (get_monotonic_seconds() - start) / (double)count;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    size_t length;
    vidx_index *index = open_with_one_thread(argv[1]);
    const float *vectors = (const float *)map_file(argv[2], &length);
    uint32_t dimension = (uint32_t)strtoul(argv[3], nullptr, 10);
    size_t count = length / sizeof(float) / dimension;
    time_queries(index, vectors, count, dimension, count);
    double single_seconds = time_queries(index, vectors, count, dimension, 1);
    printf("%g %g\n", single_seconds, time_queries(index, vectors, count, dimension, count));
    vidx_close(index);
    return 0;
}
