/* The segment_builder that submits jobs to the caller's vidx_builder and imports their outputs. The
 * ingest loop commits those like local segments. */
#pragma once

#include "ingest/context.h"

/* *builder is valid until `arena` is freed, and serves one write transaction. */
vidx_status create_remote_builder(const vidx_builder *workers, memory_arena *arena,
                                  segment_builder **builder);
