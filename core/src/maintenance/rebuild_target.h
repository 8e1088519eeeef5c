/* Resolving a rebuild's settings. The user's settings take precedence. The stored settings of
 * [index] are inherited, as are those of a plugin that stays in use, in any version that has
 * them. */
#pragma once

#include "plugin/extractor.h"
#include "snapshot/snapshot.h"

/* The configuration after the rebuild. */
typedef struct rebuild_target {
    backend_instance instance;
    bool reextracts; /* the source files, with `extractor` */
    extractor_instance extractor;
} rebuild_target;

vidx_status resolve_rebuild_target(vidx_index *index, call_context *call, const snapshot *current,
                                   const settings *user_settings, memory_arena *arena,
                                   rebuild_target *target);

/* For an index without a schema: sets *persisted to its new stored settings. */
vidx_status resolve_empty_index_settings(const vidx_index *index, const snapshot *current,
                                         const settings *user_settings, memory_arena *arena,
                                         settings *persisted);
