/* The key-value properties that vidx_info reports, with numbers as decimal strings. */
#pragma once

#include "support/command.h"

typedef struct index_properties {
    size_t length;
    char buffer[16384]; /* alternating names and values, each null-terminated */
} index_properties;

vidx_status read_properties(vidx_index *index, index_properties *properties);
const char *get_property(const index_properties *properties, const char *name); /* null if absent */

/* Advances *name and *value to the next property, or returns false at the end. *name must be null
 * before the first call. */
bool next_property(const index_properties *properties, const char **name, const char **value);

#define FOR_EACH_PROPERTY(name, value, properties)                                                 \
    for (const char *(name) = nullptr, *(value) = nullptr;                                         \
         next_property(properties, &(name), &(value));)
