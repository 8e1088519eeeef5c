/* Text encodings for URLs and headers. */
#pragma once

#include <stddef.h>

/* Encodes all but the unreserved characters of RFC 3986 and those in `extra_literals`. The result
 * is in process_arena. */
const char *percent_encode(const char *text, const char *extra_literals);

/* `hex` needs 2 * length + 1 bytes. Returns `hex`. */
char *format_hex(const unsigned char *bytes, size_t length, char *hex);
