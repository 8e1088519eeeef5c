#include "http/encoding.h"

#include "support/memory.h"

#include <ctype.h>

const char *percent_encode(const char *text, const char *extra_literals) {
    char *encoded = allocate_zeroed(strlen(text) + 1, 3);
    for (char *end = encoded; *text; text++) {
        unsigned char byte = *text;
        bool is_literal = isalnum(byte) || strchr("-._~", byte) || strchr(extra_literals, byte);
        end += snprintf(end, 4, is_literal ? "%c" : "%%%02X", byte);
    }
    return encoded;
}

char *format_hex(const unsigned char *bytes, size_t length, char *hex) {
    for (size_t i = 0; i < length; i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    return hex;
}
