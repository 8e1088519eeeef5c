/* Validation of the hits that a backend returns. */
#pragma once

#include "snapshot/snapshot.h"

/* Returns VIDX_BAD_PLUGIN unless one query's hits are distinct items that `view`, a filtered view
 * of `source`, allows. Fills in the segment and row of a hit that has only an id. */
vidx_status validate_hits(const snapshot *source, const vidx_snapshot *view, vidx_hit *hits,
                          size_t hit_count);
