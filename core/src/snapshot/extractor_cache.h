/* A handle caches its last extractor, since loading a model can take a second. */
#pragma once

#include "config/settings.h"
#include "plugin/extractor.h"

/* As extractor_open, but reuses the handle's cached instance if `config` has the same values. */
vidx_status acquire_extractor(vidx_index *index, memory_arena *arena, call_context *call,
                              const component *config, extractor_instance *self);

/* Resolves the extractor named by the `stored` settings. Sets *config to null if there is none. */
vidx_status resolve_stored_extractor(const vidx_index *index, memory_arena *arena,
                                     const settings *stored, component **config);
