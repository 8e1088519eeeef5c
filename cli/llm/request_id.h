/* Finds the id of a JSON-RPC request in constant memory, so that a message that is too large, too
 * deep or otherwise unparsable is still answered under its own id. */
#pragma once

#include <stddef.h>

constexpr size_t MAX_ID_BYTES = 1024;

/* Starts zeroed, for each message. */
typedef struct id_scanner {
    size_t depth;
    bool is_in_string, is_escaped, is_id_value;
    size_t token_length; /* of the current key or value of the outermost object */
    char token[MAX_ID_BYTES + 1], id[MAX_ID_BYTES + 1];
} id_scanner;

void scan_request_byte(id_scanner *self, char byte);

/* Returns the id's JSON text, or null unless it is a string or a number. */
const char *get_request_id(const id_scanner *self);
