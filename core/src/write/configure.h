/* Choosing the plugins and settings of an index that has none yet. */
#pragma once

#include "write/transaction.h"

/* The stored settings and the handle's, with the precedence that applies to a write. */
config_sources get_config_sources(const write_transaction *transaction);

/* The defaults for settings that are neither stored nor supplied by the user. */
typedef struct config_defaults {
    vidx_item_type item_type; /* selects the default backend; 0 for the extractor's item type */
    bool has_extractor;       /* selects the default extractor */
    const char *metric;       /* or null, for the backend's first */
} config_defaults;

/* Sets *extractor to null if the index has no extractor. */
vidx_status resolve_initial_config(const write_transaction *transaction, config_defaults defaults,
                                   resolved_config *resolved, component **extractor);
