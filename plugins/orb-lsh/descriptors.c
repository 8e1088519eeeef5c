#include "versions.h"

vidx_status validate_descriptors(const vidx_context *context, const vidx_items *, uint32_t *row) {
    *row = 0;
    if (context->schema->dimension == DESCRIPTOR_BYTES)
        return VIDX_OK;
    return VIDX_FAIL(context, VIDX_BAD_INPUT,
                     "descriptor size is %u bytes, but orb-lsh requires %d bytes",
                     context->schema->dimension, DESCRIPTOR_BYTES);
}
