#include "base/ids.h"

#include <vidx/topk.h>

void sort_ids(id_list list) {
    uint64_t *keys = (uint64_t *)list.ids;
    size_t sorted_count = 1;
    while (sorted_count < list.count && keys[sorted_count - 1] <= keys[sorted_count])
        sorted_count++;
    if (sorted_count < list.count)
        vidx_sort_keys(keys, list.count);
}

static int compare_rows_by_id(const void *a, const void *b, void *ids) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    int order = vidx_compare_ids((int64_t *)ids + x, (int64_t *)ids + y);
    return order ? order : COMPARE(x, y);
}

/* Sorts by the 32 highest bits in which the ids vary, and then sorts each run of ties. */
uint32_t *sort_rows_by_id(memory_arena *arena, const int64_t *ids, uint32_t first_row,
                          uint32_t count) {
    SCOPED_ARENA(scope);
    uint32_t *rows = arena_allocate(arena, count, sizeof *rows);
    uint64_t *keys = arena_allocate(&scope, count, sizeof *keys), varying_bits = 1;
    if (!rows || !keys)
        return nullptr;
    for (uint32_t i = 0; i < count; i++)
        varying_bits |= (uint64_t)(ids[first_row + i] ^ ids[first_row]);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = (uint64_t)ids[first_row + i] << __builtin_clzll(varying_bits) >> 32 << 32 |
                  (first_row + i);
    sort_ids((id_list){(int64_t *)keys, count});
    for (uint32_t start = 0, end = 0; start < count; start = end) {
        do
            rows[end] = (uint32_t)keys[end];
        while (++end < count && keys[end] >> 32 == keys[start] >> 32);
        if (end - start > 1)
            qsort_r(rows + start, end - start, sizeof *rows, compare_rows_by_id, (void *)ids);
    }
    return rows;
}

vidx_status check_ids(const int64_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0)
            return fail(VIDX_BAD_INPUT, "id %" PRId64 " is out of range, expected 0 to 2^63-1",
                        ids[i]);
    return VIDX_OK;
}

vidx_status allocate_ids(int64_t highest_id, uint64_t count, int64_t *first_id) {
    if (count > (uint64_t)INT64_MAX - (uint64_t)highest_id)
        return fail(VIDX_LIMIT,
                    "cannot assign %" PRIu64 " ids after highest id %" PRId64
                    ": the maximum is 2^63-1; pass explicit ids",
                    count, highest_id);
    *first_id = (int64_t)((uint64_t)highest_id + 1);
    return VIDX_OK;
}
