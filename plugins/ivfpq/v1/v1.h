/* ivfpq/1: IVF-PQ with 8-bit codes. Its scores are the PQ estimates. */
#pragma once

#include "../versions.h"

vidx_status ivf1_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query);
