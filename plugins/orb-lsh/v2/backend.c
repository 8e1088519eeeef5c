#include "v2.h"

#include <vidx/defaults.h>

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [INDEXED_FEATURES] =
        {"max_features_per_set", VIDX_INTEGER, 0, "2048", 1, MAX_FEATURES, nullptr,
         "Number of leading features of a photo that are indexed; half as many vote"},
    [SHORTLIST] = {"shortlist", VIDX_INTEGER, VIDX_QUERY_TIME, "32", 1, 4096, nullptr,
                   "Number of photos matched with each query, or k if that is larger"},
};

const vidx_backend lsh2_backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 2, "orb-lsh", parameters,
               PARAMETER_COUNT},
    .item_type = VIDX_FEATURE_SETS,
    .metrics = {VIDX_EVIDENCE},
    .segment_items = 1 << ROW_BITS,
    .build = lsh2_build,
    .serialize = lsh2_serialize,
    .query = lsh2_query,
    .verify = vidx_verify_by_rebuilding,
    .open = lsh2_open,
    .admit = validate_descriptors,
    .convincing_evidence = MIN_SIGNIFICANT_MATCHES,
};
