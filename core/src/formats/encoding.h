/* Unicode encodings, through the converters that are built into glibc's iconv. */
#pragma once

#include "base/arena.h"

/* `ucs4` is little-endian, and `length` is in bytes. *out_utf8 is zero-terminated. */
vidx_status convert_ucs4_to_utf8(memory_arena *arena, const char *ucs4, size_t length,
                                 const char **out_utf8, size_t *out_length);

/* Fails with VIDX_BAD_INPUT unless `string` is UTF-8. */
vidx_status check_utf8(const char *string);
