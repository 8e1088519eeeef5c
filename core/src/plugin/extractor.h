/* Calling an extractor plugin. */
#pragma once

#include "base/call.h"
#include "plugin/component.h"

typedef struct extractor_instance {
    const component *component; /* null for precomputed feature sets */
    const char *name;           /* as in extract.kind */
    const memory_arena *arena;  /* owns the plugin's mapped files */
    vidx_schema schema;         /* precomputed sets get their dimension from the first file */
    void *state;
    size_t prepared_bytes;
} extractor_instance;

/* Opens the extractor until `arena` is freed. `plugin_component` is null for precomputed sets. */
vidx_status extractor_open(memory_arena *arena, call_context *call,
                           const component *plugin_component, extractor_instance *self);

/* Rejects an input whose item type, extractor or dimension differs from the index's. */
vidx_status check_same_schema(const vidx_schema *index, const char *index_extractor,
                              const vidx_schema *input, const char *input_extractor);
/* The same for the output of the extractor that the index names. */
vidx_status check_extractor_schema(const extractor_instance *self, const vidx_schema *index);

/* Runs the plugin's first stage, which fills `prepared`, or its only stage, which sets *item. */
vidx_status begin_item(memory_arena *arena, call_context *call, const extractor_instance *self,
                       byte_span file, uint8_t *prepared, byte_span *item);
/* Runs the second stage, if the plugin has one, on `count` prepared inputs. */
vidx_status finish_items(memory_arena *arena, call_context *call, const extractor_instance *self,
                         const uint8_t *prepared, byte_span **items, size_t count);

vidx_status extract_bytes(memory_arena *arena, call_context *call, const extractor_instance *self,
                          byte_span file, byte_span *item);
vidx_status extract_text(memory_arena *arena, call_context *call, const extractor_instance *self,
                         const char *text, byte_span *item);
