/* Settings as strings, each with the file and line that defined it. */
#pragma once

#include "base/arena.h"

typedef struct setting {
    const char *key; /* "section.key", in lower case */
    const char *value;
    const char *origin; /* "file:line", or null if it did not come from a file */
} setting;

typedef struct settings {
    setting *entries;
    size_t count;
} settings;

struct vidx_config {
    ref_counted header;
    settings settings, llm;
};

const setting *settings_find(const settings *list, const char *key);
const char *settings_get_value(const settings *list, const char *key); /* or null */

/* Copies the strings into `arena`, and replaces any existing entry for `key`. */
vidx_status settings_put(memory_arena *arena, settings *list, const char *key, const char *value,
                         const char *origin);
vidx_status settings_put_all(memory_arena *arena, settings *list, const settings *source);

/* After a syntax error, `list` still holds the settings that could be parsed. */
vidx_status settings_read_ini(memory_arena *arena, settings *list, const char *path);

bool has_extract_settings(const settings *list);
bool is_in_section(const setting *entry, const char *section);

/* Prefixes the current error message with the origin of `entry`, which may be null. */
static inline vidx_status add_setting_origin(vidx_status status, const setting *entry) {
    return entry && entry->origin ? add_error_context(status, "%s", entry->origin) : status;
}

/* Finds the candidate with the lowest edit distance from the misspelled `name`. */
typedef struct suggestion {
    const char *name;
    const char *best;
    size_t distance;
    char candidates[512]; /* all the candidates, for the message */
} suggestion;

void consider_suggestion(suggestion *search, const char *candidate);
