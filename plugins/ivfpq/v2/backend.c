#include "v2.h"

#include <vidx/defaults.h>

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [TARGET_RECALL] = {"target_recall", VIDX_REAL, VIDX_QUERY_TIME, "0.95", 0.1, 1, nullptr,
                       "Mean recall@k to reach; 1 searches exactly"},
    [NPROBE] = {"nprobe", VIDX_INTEGER, VIDX_QUERY_TIME | VIDX_ALLOW_AUTO, "auto", 1, MAX_LISTS,
                nullptr, "Fixed number of lists to scan, overriding target_recall"},
    [RERANK] = {"rerank", VIDX_INTEGER, VIDX_QUERY_TIME | VIDX_ALLOW_AUTO, "auto", 1, INT32_MAX,
                nullptr,
                "Fixed number of candidates to re-rank, overriding target_recall; at least k"},
    [NLIST] = NLIST_PARAMETER,
    [CODE_BYTES] = {"m", VIDX_INTEGER, VIDX_ALLOW_AUTO, "auto", 1, MAX_SUBVECTORS / 2.0, nullptr,
                    "Bytes per PQ code, rounded up to a multiple of 4"},
};

const vidx_backend ivf2_backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 2, "ivfpq", parameters,
               PARAMETER_COUNT},
    .query = ivf2_query,
    .reference_scores = true,
    IVF_SHARED_FIELDS,
};
