/* JSON conversion, parsing and printing, on top of Jansson. */
#pragma once

#include "support/command.h"

#include <jansson.h>

/* Returns JSON null for a null `text`. JSON cannot represent a file name that is not UTF-8, so its
 * non-ASCII bytes are then written as \xNN. */
json_t *make_json_string(const char *text);

/* Returns a decimal string for an id of 2^53 or more, which JavaScript would round. */
json_t *make_json_id(int64_t id);

/* json_loadb, except that an escaped lone surrogate is read as U+FFFD. JSON's grammar allows one,
 * and JavaScript writes one when it truncates a string within a character. */
json_t *parse_json(const char *text, size_t length, size_t flags);

/* Prints `document` and a newline on stdout. A null `document` is VIDX_NO_MEMORY. */
vidx_status print_json_document(const json_t *document, size_t flags);

static inline const char *get_json_string(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}
