/* Canonical equivalence: "é" as one code point (NFC) and as two (NFD) is the same text. */
#pragma once

#include "base/arena.h"
#include "base/string_list.h"

bool is_ascii(const char *string);

/* Sets *normalized to the NFC form, or to `string` itself if that is not valid UTF-8. */
vidx_status normalize_string(memory_arena *arena, const char *string, const char **normalized);

/* Consumes the first grapheme cluster of *string, and lists its distinct encodings: unchanged, NFC,
 * NFD, and with one combining mark composed, as Vietnamese keyboards produce. */
vidx_status list_cluster_spellings(memory_arena *arena, const char **string,
                                   string_list *spellings);
