/* The scalar reference kernels, with which check-kernels compares each SIMD level. */
#include "kernels.h"

#include "simd/scalar.h"

static void compute_keys(const uint8_t *descriptors, size_t count,
                         const lsh_bit_selection *selection, uint32_t *keys) {
    for (size_t i = 0; i < count; i++, descriptors += 32) {
        uint32_t key = 0;
        for (int bit = 0; bit < 32; bit++)
            key |= (uint32_t)((descriptors[selection->byte[bit]] & selection->mask[bit]) != 0)
                   << bit;
        keys[i] = key;
    }
}

#include "table.h"

DEFINE_KERNEL_DISPATCH(lsh, lsh_get_kernels)
