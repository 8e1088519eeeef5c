/* Runs a plugin's code in a child process, so that a crash can be reported. */
#pragma once

#include "base/error.h"

/* Returns zeroed memory that is shared with child processes. */
void *allocate_shared(size_t count, size_t size);
#define ALLOCATE_SHARED(pointer, count)                                                            \
    ((pointer) = allocate_shared(count, sizeof(typeof(*(pointer)))))

/* Returns the status of function(argument), with its error message, or VIDX_BAD_PLUGIN after a
 * crash or timeout. A `timeout_seconds` of 0 is no timeout. Raises *peak_bytes, unless the pointer
 * is null, to the child's peak resident size. */
vidx_status run_isolated(vidx_status (*function)(void *), void *argument, unsigned timeout_seconds,
                         uint64_t *peak_bytes);

/* Called in the child. A crash is then reported as "crashed while <activity>". */
void set_activity(const char *format, ...) PRINTF_LIKE(1);
