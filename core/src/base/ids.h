/* Validating, assigning and sorting item ids. */
#pragma once

#include "base/arena.h"

#define NO_ID INT64_C(-1)

typedef struct id_list {
    int64_t *ids;
    size_t count;
} id_list;

/* Rejects a negative id. */
vidx_status check_ids(const int64_t *ids, size_t count);

/* Sets *first_id to `highest_id` + 1. Fails if `count` ids from there would exceed 2^63-1. */
vidx_status allocate_ids(int64_t highest_id, uint64_t count, int64_t *first_id);

/* Sorts in ascending order, with NO_ID last. */
void sort_ids(id_list list);

/* Returns the `count` row numbers from `first_row`, sorted by id, or null on allocation failure. */
uint32_t *sort_rows_by_id(memory_arena *arena, const int64_t *ids, uint32_t first_row,
                          uint32_t count);
