/* Output on stderr: messages, and the progress bar on a terminal. */
#pragma once

#include "base/error.h"

enum exit_status { EXIT_OK, EXIT_FAILED, EXIT_USAGE, EXIT_CORRUPT, EXIT_UNSUPPORTED, EXIT_PARTIAL };

/* Writes control characters as \t, \n, \r or \xNN. If `is_field`, also escapes \ and a leading ",
 * so that `text` can be recovered and no TSV parser reads it as a quoted field. */
void print_escaped(FILE *stream, const char *text, bool is_field);

void print_message(const char *format, ...) PRINTF_LIKE(1);

/* Prints the message after "vidx: ", and returns `exit_status`. */
int print_error(int exit_status, const char *format, ...) PRINTF_LIKE(2);
#define print_warning(...) print_error(EXIT_OK, __VA_ARGS__)

/* The command and libvidx have separate error buffers. Returns and clears the message of this
 * thread's latest `fail`; without one, returns libvidx's message, or else the name of `status`. */
const char *take_error_message(vidx_status status);

static inline const char *get_plural_suffix(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* Does nothing unless stderr is a terminal. */
void draw_progress(const char *phase, uint64_t done, uint64_t total);
void clear_progress();
