/* Backend calls that precede storage: schema setup, item validation and size limits. */
#pragma once

#include "plugin/host.h"

#include <vidx/kernels.h>

/* Completes instance->schema from instance->config, and has the backend validate both. */
vidx_status prepare_backend(call_context *call, backend_instance *instance);

/* Rejects a vector that has no score under the schema's metric. */
vidx_status validate_vector(const vidx_kernels *kernels, const vidx_schema *schema,
                            const float *vector);

/* Rejects items or queries that the index cannot accept. Messages count rows from `first_row`. */
vidx_status validate_items(call_context *call, const backend_instance *instance,
                           const vidx_items *items, uint64_t first_row);

/* Whether the schemas have the same backend and build-time settings. */
bool have_same_fingerprint(const vidx_schema *a, const vidx_schema *b);

/* Whether the schemas have the same item type, dimension and extractor. */
bool have_same_items(const vidx_schema *a, const vidx_schema *b);

/* Whether both of those hold. */
bool have_same_backend(const vidx_schema *a, const vidx_schema *b);

/* Returns zeros for a backend that has no write buffer. */
vidx_tail_shape get_write_buffer_config(call_context *call, const backend_instance *instance);

/* Returns the maximum number of items in one segment. */
uint32_t get_segment_capacity(const backend_instance *instance);
