/* Derived indexes: small indexes in an export directory that have the owner's settings and model,
 * for other machines to read. They are immutable and have no WAL, so they can be read over a
 * network file system. */
#pragma once

#include "write/transaction.h"

/* Creates an empty index, and begins a transaction that commits the owner's backend and schema. The
 * catalog refers to the model, whose file is linked only if `links_model`. `path` must outlive
 * `arena`. */
vidx_status begin_derived_index(const write_transaction *owner, const char *path, bool links_model,
                                memory_arena *arena, write_transaction **result);
