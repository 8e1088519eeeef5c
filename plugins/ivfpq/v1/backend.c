#include "v1.h"

#include <vidx/defaults.h>

static const vidx_parameter parameters[SHARED_PARAMETER_COUNT] = {
    [NLIST] = NLIST_PARAMETER,
    [CODE_BYTES] = {"m", VIDX_INTEGER, VIDX_ALLOW_AUTO, "auto", 1, 256, nullptr,
                    "Number of PQ subvectors; each takes one byte"},
    [NPROBE] = {"nprobe", VIDX_INTEGER, VIDX_QUERY_TIME | VIDX_ALLOW_AUTO, "auto", 1, MAX_LISTS,
                nullptr, "Number of lists that a query scans"},
};

const vidx_backend ivf1_backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 1, "ivfpq", parameters,
               SHARED_PARAMETER_COUNT},
    .query = ivf1_query,
    IVF_SHARED_FIELDS,
};
