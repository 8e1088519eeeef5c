#include "plugin/items.h"

vidx_status wrap_adjacent_items(memory_arena *arena, const vidx_schema *schema,
                                const byte_span *item_data, uint32_t count, vidx_items *items) {
    uint64_t *offsets = TRY_NEW(arena, uint64_t, count + (size_t)1);
    for (uint32_t i = 0; i < count; i++)
        offsets[i + 1] = offsets[i] + item_data[i].length / vidx_unit_bytes(schema);
    *items = (vidx_items){.size = sizeof *items,
                          .count = count,
                          .payload = count ? item_data[0].bytes : nullptr,
                          .starts = schema->item_type == VIDX_FEATURE_SETS ? offsets : nullptr};
    return VIDX_OK;
}

vidx_status concatenate_items(memory_arena *arena, const vidx_schema *schema,
                              const byte_span *item_data, uint32_t count, vidx_items *items) {
    size_t length = 0;
    FOR_EACH (item, item_data, count)
        length += item->length;
    TRY(wrap_adjacent_items(arena, schema, item_data, count, items));
    uint8_t *data = TRY_ALLOC(arena_allocate(arena, length, 1));
    items->payload = data;
    for (uint32_t i = 0; i < count; data += item_data[i++].length)
        memcpy(data, item_data[i].bytes, item_data[i].length);
    return VIDX_OK;
}
