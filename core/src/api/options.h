/* Reading a caller's options struct, whose size may differ from this version's. */
#pragma once

#include "base/error.h"

/* Copies a struct that starts with its size into `copy`, which has `size` bytes. Fields that the
 * caller's header lacks become zero, as do all if `options` is null. An invalid size, or a non-zero
 * field that this version lacks, is VIDX_BAD_CONFIG. */
[[nodiscard]] vidx_status copy_options(const char *type_name, void *copy, size_t size,
                                       const void *options);
