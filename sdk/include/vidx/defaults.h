/* Default implementations of vidx_backend callbacks. They follow the rules in vidx/plugin.h. */
#ifndef VIDX_DEFAULTS_H
#define VIDX_DEFAULTS_H

#include <vidx/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A `verify` that rebuilds the segment file from the stored items, and compares the bytes. Returns
 * VIDX_CORRUPT if they differ, or the error of `build` or `serialize`. */
VIDX_NODISCARD vidx_status vidx_verify_by_rebuilding(const vidx_context *context,
                                                     const vidx_segment *segment);

/* A `plan` with a tiered merge policy. In order of priority, it flushes a tail of more than
 * tail_shape().items items, rewrites a segment with more deleted than live rows, and merges small
 * segments. At most 2 segments stay at or below half of full_segment: 3 from 16,384 live items, 4
 * from 65,536 and 5 from 1,048,576. If it runs out of memory, it returns VIDX_DO_NOTHING. */
vidx_action vidx_plan_tiers(const vidx_context *context, const vidx_statistics *statistics,
                            bool *selected_segments);

#ifdef __cplusplus
}
#endif

#endif
