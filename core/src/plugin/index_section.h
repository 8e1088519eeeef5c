/* The parameters of the section [index]. */
#pragma once

#include "config/settings.h"

enum {
    INDEX_BACKEND,
    INDEX_METRIC,
    INDEX_MAINTENANCE,
    INDEX_THREADS,
    INDEX_LOCK_TIMEOUT,
    INDEX_KEY_COUNT
};

extern const vidx_parameter index_keys[INDEX_KEY_COUNT];

/* Settings that apply to a handle or a call, and are never persisted. */
typedef struct runtime_options {
    uint32_t threads;
    double lock_timeout;
} runtime_options;

vidx_status resolve_runtime_options(const settings *user_settings, runtime_options *options);
