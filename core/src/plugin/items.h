/* Building a vidx_items batch, and verifying its data. */
#pragma once

#include "base/arena.h"

/* The target of vidx_items.guard, embedded as the first member of its owner. */
typedef struct item_verifier {
    vidx_status (*verify_range)(const struct item_verifier *self, uint64_t offset, uint64_t length);
} item_verifier;

/* Verifies a byte range of the items' data against its file's hash. The result is cached. */
static inline vidx_status verify_item_range(const vidx_items *items, uint64_t offset,
                                            uint64_t length) {
    const item_verifier *verifier = items->guard;
    return verifier && length ? verifier->verify_range(verifier, offset, length) : VIDX_OK;
}

/* Copies `count` items into one batch, with ids from 0. */
vidx_status concatenate_items(memory_arena *arena, const vidx_schema *schema,
                              const byte_span *item_data, uint32_t count, vidx_items *items);

/* As concatenate_items without a copy, for contiguous spans that outlive `items`. */
vidx_status wrap_adjacent_items(memory_arena *arena, const vidx_schema *schema,
                                const byte_span *item_data, uint32_t count, vidx_items *items);

static inline vidx_items wrap_vector_items(const float *vectors, uint32_t count) {
    return (vidx_items){
        .size = sizeof(vidx_items), .count = count, .payload = (const uint8_t *)vectors};
}
