/* Validates a segment file, and builds its lsh1_bucket_index. */
#include "v1.h"

constexpr int FILTER_BITS_PER_POSTING = 10;

static uint32_t get_bucket(const uint8_t *posting) {
    return vidx_get_u32(posting) << KEY_BITS | vidx_get_u32(posting + 4);
}

/* Returns items->count if the posting's item is not in the segment. */
static uint32_t find_row(const vidx_items *items, const uint8_t *posting) {
    uint64_t id = vidx_get_u64(posting + 8);
    if (!items->ids)
        return (uint32_t)vidx_min(id - items->first_id, items->count);
    uint32_t result = items->count;
    for (uint32_t row = 0; row < items->count; row++)
        result = (uint64_t)items->ids[row] == id ? row : result;
    return result;
}

static bool are_ordered(const uint8_t *previous, const uint8_t *posting) {
    uint64_t previous_id = vidx_get_u64(previous + 8), id = vidx_get_u64(posting + 8);
    if (get_bucket(previous) != get_bucket(posting))
        return get_bucket(previous) < get_bucket(posting);
    return previous_id != id ? previous_id < id
                             : vidx_get_u32(previous + 16) < vidx_get_u32(posting + 16);
}

static vidx_status validate_file(const vidx_context *context, const vidx_items *items,
                                 const vidx_file *file, uint32_t *count) {
    VIDX_TRY(vidx_check_format(context, file, "L3DVIDX", 1));
    uint32_t sampled_counts[MAX_SEGMENT_SETS + 1] = {};
    for (uint32_t row = 0; row < items->count && row < MAX_SEGMENT_SETS; row++) {
        sampled_counts[row] = lsh1_count_sampled_features(context, items, row);
        *count += TABLE_COUNT * sampled_counts[row];
    }
    uint8_t header[HEADER_BYTES];
    lsh1_write_header(context, *count, items->count, header);
    size_t expected_length = HEADER_BYTES + (size_t)*count * POSTING_BYTES;
    if (items->count > MAX_SEGMENT_SETS)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment has %u feature sets, expected at most %d",
                         items->count, MAX_SEGMENT_SETS);
    if (file->length != expected_length)
        return VIDX_FAIL(context, VIDX_CORRUPT, "file size is %zu bytes, expected %zu",
                         (size_t)file->length, expected_length);
    if (memcmp(header, file->bytes, HEADER_BYTES) != 0)
        return VIDX_FAIL(context, VIDX_CORRUPT,
                         "segment header differs from that for %u feature sets, %u postings and "
                         "the index's fingerprints",
                         items->count, *count);
    const uint8_t *posting = file->bytes + HEADER_BYTES;
    for (uint32_t i = 0; i < *count; i++, posting += POSTING_BYTES)
        if (vidx_get_u32(posting) >= TABLE_COUNT || vidx_get_u32(posting + 4) >> KEY_BITS ||
            vidx_get_u32(posting + 16) >= sampled_counts[find_row(items, posting)] ||
            vidx_get_u32(posting + 20) || (i && !are_ordered(posting - POSTING_BYTES, posting)))
            return VIDX_FAIL(context, VIDX_CORRUPT, "posting %u is out of range or out of order",
                             i);
    return VIDX_OK;
}

vidx_status lsh1_open(const vidx_context *context, const vidx_items *items, const vidx_file *file,
                      void **state) {
    uint32_t count = 0;
    VIDX_TRY(validate_file(context, items, file, &count));
    lsh1_bucket_index *bucket_index;
    VIDX_ALLOCATE(context, bucket_index, 1);
    size_t word_count = 2;
    for (bucket_index->shift = 31; 64 * word_count < (size_t)FILTER_BITS_PER_POSTING * count;
         bucket_index->shift--)
        word_count *= 2;
    size_t cell_count = word_count / 2;
    VIDX_ALLOCATE(context, bucket_index->filter, word_count);
    VIDX_ALLOCATE(context, bucket_index->cell_offsets, cell_count + 1);
    VIDX_ALLOCATE(context, bucket_index->entries, count);
    memset(bucket_index->filter, 0, word_count * sizeof *bucket_index->filter);
    memset(bucket_index->cell_offsets, 0, (cell_count + 1) * sizeof *bucket_index->cell_offsets);

    /* A counting sort: each cell's counter first holds its end, and is counted down to its start.
     */
    const uint8_t *postings = file->bytes + HEADER_BYTES;
    for (size_t i = 0; i < count; i++) {
        uint32_t bucket = get_bucket(postings + i * POSTING_BYTES),
                 word = hash_bucket(bucket) >> bucket_index->shift;
        bucket_index->filter[word] |= get_bucket_filter_bits(bucket);
        bucket_index->cell_offsets[word / 2]++;
    }
    for (size_t cell = 1; cell <= cell_count; cell++)
        bucket_index->cell_offsets[cell] += bucket_index->cell_offsets[cell - 1];
    for (size_t i = 0; i < count; i++) {
        const uint8_t *posting = postings + i * POSTING_BYTES;
        uint32_t bucket = get_bucket(posting), word = hash_bucket(bucket) >> bucket_index->shift;
        bucket_index->entries[--bucket_index->cell_offsets[word / 2]] =
            bucket << 4 | find_row(items, posting);
    }
    *state = bucket_index;
    return VIDX_OK;
}
