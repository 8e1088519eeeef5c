/* Planning an add, for each kind of input. */
#pragma once

#include "formats/input_kind.h"
#include "ingest/context.h"

vidx_status add_paths(add_context *add, const char *const *arguments, size_t count);

vidx_status add_source_files(add_context *add, const char *const *arguments, size_t count,
                             input_kind kind, input_files *inputs);

vidx_status add_vector_inputs(add_context *add, const vector_input *inputs, size_t count);
