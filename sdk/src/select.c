/* Quickselect and quicksort of 64-bit keys. The inner loops are branchless, because mispredictions
 * would dominate their cost. */
#include <vidx/topk.h>

constexpr int SMALL_SORT_KEYS = 8;

size_t vidx_partition_keys(uint64_t *keys, size_t key_count, uint64_t pivot) {
    size_t left_count = 0;
    for (size_t i = 0; i < key_count; i++) {
        uint64_t key = keys[i];
        keys[i] = keys[left_count];
        keys[left_count] = key;
        left_count += key < pivot;
    }
    return left_count;
}

/* Returns the median of three sampled keys. */
static uint64_t choose_pivot(const uint64_t *keys, size_t key_count) {
    uint64_t random = vidx_scramble(key_count), third = key_count / 3, sample[3];
    for (size_t i = 0; i < 3; i++, random >>= 21)
        sample[i] = keys[i * third + ((random & 0x1fffff) * third >> 21)];
    return vidx_max(vidx_min(sample[0], sample[1]),
                    vidx_min(vidx_max(sample[0], sample[1]), sample[2]));
}

/* Partitions the keys so that neither side is empty, and returns the size of the left side. The
 * pivot can be the minimum only if keys repeat. */
static size_t split_keys(uint64_t *keys, size_t key_count) {
    uint64_t pivot = choose_pivot(keys, key_count);
    size_t left_count = vidx_partition_keys(keys, key_count, pivot);
    if (left_count)
        return left_count;
    size_t equal_count = vidx_partition_keys(keys, key_count, pivot + 1);
    return equal_count && equal_count < key_count ? equal_count : key_count / 2;
}

/* Odd-even transposition sort, padded to a fixed size so that it unrolls into registers. */
static void sort_small_array(uint64_t *keys, size_t key_count) {
    uint64_t padded_keys[SMALL_SORT_KEYS];
    for (size_t i = 0; i < SMALL_SORT_KEYS; i++)
        padded_keys[i] = keys[vidx_min(i, key_count - 1)] | -(uint64_t)(i >= key_count);
#pragma GCC unroll 8
    for (size_t round = 0; round < SMALL_SORT_KEYS; round++) {
#pragma GCC unroll 4
        for (size_t i = round % 2; i + 1 < SMALL_SORT_KEYS; i += 2) {
            uint64_t smaller = vidx_min(padded_keys[i], padded_keys[i + 1]);
            padded_keys[i + 1] ^= padded_keys[i] ^ smaller;
            padded_keys[i] = smaller;
        }
    }
    for (size_t i = SMALL_SORT_KEYS;
         i--;) /* padding is stored at the last index, then overwritten */
        keys[vidx_min(i, key_count - 1)] = padded_keys[i];
}

void vidx_select_least(uint64_t *keys, size_t key_count, size_t count) {
    if (!count || count > key_count)
        return;
    while (key_count > SMALL_SORT_KEYS) {
        size_t left_count = split_keys(keys, key_count);
        size_t skipped_count = left_count < count ? left_count : 0;
        key_count = left_count < count ? key_count - left_count : left_count;
        keys += skipped_count;
        count -= skipped_count;
    }
    sort_small_array(keys, key_count);
}

void vidx_sort_keys(uint64_t *keys, size_t key_count) {
    while (key_count > SMALL_SORT_KEYS) {
        size_t left_count = split_keys(keys, key_count);
        /* Recursing into the smaller side bounds the depth. */
        bool is_left_smaller = left_count < key_count - left_count;
        vidx_sort_keys(is_left_smaller ? keys : keys + left_count,
                       is_left_smaller ? left_count : key_count - left_count);
        keys += is_left_smaller ? left_count : 0;
        key_count = is_left_smaller ? key_count - left_count : left_count;
    }
    if (key_count > 1)
        sort_small_array(keys, key_count);
}
