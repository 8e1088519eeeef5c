/* The worker's side of a distributed add. A batch output is a derived index with one segment, or
 * with none if no source file was readable. Its name records are keyed by the file's index in the
 * batch, not by the item's id. */
#pragma once

#include "base/call.h"

/* Implements vidx_build_batch. */
vidx_status build_batch(vidx_index *index, call_context *call, vidx_batch batch,
                        const char *output_path);
