#include "v2.h"

#include <vidx/defaults.h>

const vidx_backend hn2_backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 2, "hn-exact", nullptr, 0},
    .item_type = VIDX_VECTORS,
    .metrics = {VIDX_L2, VIDX_IP, VIDX_COSINE},
    .segment_items = 1 << 20,
    .exact = true,
    .build = hn2_build,
    .serialize = hn2_serialize,
    .query = hn2_query,
    .verify = vidx_verify_by_rebuilding,
    .open = hn2_open,
    .reference_scores = true,
};
