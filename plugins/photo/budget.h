/* Limits the memory of the decodes that run concurrently in this process. */
#pragma once

#include <vidx/plugin.h>

/* Blocks until a decode that needs `estimated_bytes` may start; fails only on cancellation.
 * A thread must pass *reserved_bytes to release_decode_memory before it reserves again. */
vidx_status reserve_decode_memory(const vidx_context *context, uint64_t estimated_bytes,
                                  uint64_t *reserved_bytes);
void release_decode_memory(uint64_t reserved_bytes);
