/* Shared by the versions of orb-lsh. */
#pragma once

#include "kernels/kernels.h"

constexpr int DESCRIPTOR_BYTES = 32;

extern const vidx_backend lsh1_backend, lsh2_backend;

vidx_status validate_descriptors(const vidx_context *context, const vidx_items *items,
                                 uint32_t *row);

/* Sets bit `key_bit` of the key to be bit `descriptor_bit` of the descriptor. */
static inline void set_key_bit(lsh_bit_selection *selection, uint32_t key_bit,
                               uint32_t descriptor_bit) {
    selection->byte[key_bit] = (uint8_t)(descriptor_bit / 8);
    selection->mask[key_bit] = (uint8_t)(1 << descriptor_bit % 8);
}
