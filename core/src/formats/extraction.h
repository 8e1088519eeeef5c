/* Converting files to items: through an extractor plugin, or from precomputed .npy feature sets. */
#pragma once

#include "plugin/extractor.h"

typedef struct extraction_result {
    byte_span data;
    digest source;
    const char *error_message; /* why the file was unreadable, or null */
} extraction_result;

/* Validates the headers of precomputed sets, and sets the schema's dimension from them. Does
 * nothing if `self` has a plugin. */
vidx_status inspect_feature_sets(extractor_instance *self, const char *const *paths, size_t count);

/* Extracts in parallel. An unreadable file causes a warning with `may_skip`, and otherwise
 * VIDX_BAD_INPUT. */
vidx_status extract_files(memory_arena *arena, call_context *context,
                          const extractor_instance *self, const char *const *paths, size_t count,
                          bool may_skip, extraction_result *results);

/* Warns if the file has no features, since it can then match nothing. */
void warn_if_featureless(const call_context *context, const char *path,
                         const extraction_result *result);
