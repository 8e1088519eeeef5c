#include "api/options.h"

vidx_status copy_options(const char *type_name, void *copy, size_t size, const void *options) {
    /* The limits catch an unset size, the size of a pointer, and an uninitialized one. */
    constexpr size_t MIN_SIZE = sizeof(void *) + 1;
    constexpr size_t MAX_SIZE = 4096;
    memset(copy, 0, size);
    if (!options)
        return VIDX_OK;
    size_t caller_size = vidx_get_u32(options);
    if (caller_size < MIN_SIZE || caller_size > MAX_SIZE)
        return fail(VIDX_BAD_CONFIG, "%s.size is %zu, expected sizeof(%s), which is %zu", type_name,
                    caller_size, type_name, size);
    for (size_t offset = size; offset < caller_size; offset++)
        if (((const uint8_t *)options)[offset])
            return fail(
                VIDX_BAD_CONFIG,
                "%s sets a field at offset %zu, but libvidx %s supports only its first %zu bytes",
                type_name, offset, vidx_version(), size);
    memcpy(copy, options, vidx_min(size, caller_size));
    return VIDX_OK;
}
