/* Directory locks, which exclude both threads and processes. */
#pragma once

#include "base/arena.h"
#include "base/call.h"
#include "base/fork.h"

/* Acquires the exclusive lock of the directory `path` within context->lock_timeout, and holds it
 * until `arena` is freed. `owner_description` is for the timeout message. */
vidx_status lock_directory(const char *path, const char *owner_description, call_context *context,
                           memory_arena *arena);

/* Opens the directory until `arena` is freed. `flags` are added to those of open(2). Sets errno. */
vidx_status open_lockable_directory(memory_arena *arena, const char *path, int flags,
                                    lock_descriptor **directory);

/* Takes a shared OFD lock that marks `directory` as in use. The lock blocks no other process, and
 * is released when the descriptor is closed. */
void acquire_usage_lock(const lock_descriptor *directory);
bool is_directory_in_use(const lock_descriptor *directory);
