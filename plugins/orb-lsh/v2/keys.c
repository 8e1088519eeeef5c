#include "v2.h"

/* The descriptor bits of each table's key; no bit is in two tables. They were selected greedily, in
 * round-robin order: each table took the bit that was most balanced and least predictable from its
 * earlier bits, on 80,000 descriptors from aerial, close-range and general-purpose photos. */
static const uint8_t key_bits[TABLE_COUNT][KEY_BITS] = {
    {128, 79,  252, 83, 169, 19, 71, 33,  206, 61,  253, 236,
     80,  215, 105, 37, 255, 94, 36, 218, 250, 103, 81,  203},
    {50,  152, 23,  24, 248, 56,  44, 202, 205, 74, 25,  173,
     163, 192, 170, 35, 101, 198, 69, 245, 15,  57, 181, 204},
    {185, 254, 233, 38,  16,  124, 195, 227, 182, 75,  184, 70,
     122, 120, 108, 109, 229, 189, 126, 99,  208, 187, 119, 228},
    {183, 161, 225, 210, 93,  48,  194, 5,   45, 154, 7,  141,
     144, 110, 200, 201, 159, 112, 34,  147, 96, 30,  49, 216},
    {114, 13,  168, 247, 142, 82, 251, 180, 130, 149, 165, 88,
     133, 143, 0,   188, 231, 43, 176, 148, 132, 32,  20,  55},
    {77,  242, 63,  78,  4,   18, 9,  235, 68,  64,  164, 211,
     243, 166, 115, 238, 172, 12, 22, 186, 104, 111, 237, 6},
    {8,   59,  113, 10,  213, 230, 14,  139, 46, 42, 196, 244,
     127, 232, 26,  125, 27,  67,  193, 199, 28, 51, 221, 72},
    {3,   179, 160, 224, 58,  129, 241, 73,  217, 11,  87,  90,
     156, 21,  40,  29,  162, 17,  219, 158, 39,  106, 240, 174},
};

uint32_t lsh2_count_indexed_features(const vidx_context *context, const vidx_items *items,
                                     uint32_t row) {
    return (uint32_t)vidx_min(items->starts[row + 1] - items->starts[row],
                              context->values[INDEXED_FEATURES].integer);
}

void lsh2_select_key_bits(lsh_bit_selection *selection, uint32_t table, uint32_t bits,
                          uint32_t shift) {
    for (uint32_t bit = 0; bit < bits; bit++)
        set_key_bit(selection, shift + bits - 1 - bit, key_bits[table][bit]);
}

void lsh2_compute_keys(const vidx_context *context, const uint8_t *descriptors, size_t count,
                       uint32_t table, uint32_t *keys) {
    lsh_bit_selection selection = {};
    lsh2_select_key_bits(&selection, table, KEY_BITS, 0);
    lsh_get_kernels(context->simd)->compute_keys(descriptors, count, &selection, keys);
}
