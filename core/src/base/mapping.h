/* File mappings that survive truncation and read errors.
 *
 * The kernel reports those with SIGBUS. For a registered mapping, the handler sets `has_faulted`
 * and then either aborts the enclosing run_guarded, or replaces the missing pages with zeros. So
 * data read from a mapping is valid only if mapping_is_intact is true afterwards. Any other SIGBUS
 * is forwarded to the previously installed handler. */
#pragma once

#include "base/arena.h"

#include <sys/queue.h>

typedef struct mapping {
    uint8_t *bytes;
    size_t length;
    atomic_bool has_faulted;
    /* The last non-zero byte. A truncation within a page raises no signal, but clears this. */
    const volatile uint8_t *canary;
    LIST_ENTRY(mapping) links;
} mapping;

/* Maps `length` bytes as shared memory, which a forked child does not inherit. Sets errno. */
bool mapping_open_shared(mapping *self, int descriptor, uint64_t offset, size_t length,
                         bool writable);
/* `is_inherited` must be true in a forked child, which has nothing to unmap. */
void mapping_close_shared(mapping *self, bool is_inherited);

/* Maps an immutable file until the arena is freed. */
vidx_status file_map(memory_arena *arena, int descriptor, uint64_t length, const uint8_t **bytes);

/* Returns the mapping that contains `address`, or nullptr. */
const mapping *find_mapping(const void *address);

/* Reading the canary may itself fault. */
static inline bool mapping_is_intact(const mapping *self) {
    return !self->has_faulted && (!self->canary || *self->canary) && !self->has_faulted;
}

/* Whether every file that file_map has mapped into `arena` is intact. */
bool mappings_are_intact(const memory_arena *arena);

/* Runs `task`, which must hold no lock and own no resource. A mapping fault aborts it with
 * VIDX_CORRUPT, so it never reads zeros instead of validated offsets. */
vidx_status run_guarded(vidx_task task, void *argument, size_t index, uint32_t worker);

#define MAPPING_FAULT_MESSAGE "the file was truncated or became unreadable while it was mapped"
