/* Errors, and the macros and standard headers that nearly every file uses. An error is a
 * vidx_status plus a thread-local message. */
#pragma once

#include "base/c_locale.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vidx.h>
#include <vidx/bytes.h>

constexpr int MESSAGE_BYTES = 2048;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TRY VIDX_TRY
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Evaluates to -1, 0 or 1, as a qsort comparator returns. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Declares `element` as a pointer to each element of `array` in turn. */
#define FOR_EACH(element, array, count)                                                            \
    for (typeof(*(array)) *(element) = (array); (element) != (array) + (count); (element)++)

/* Sets the message, and appends ": `cause`" unless `cause` is null. Any argument may point to the
 * current message. */
void error_set(const char *cause, const char *format, ...) PRINTF_LIKE(2);

/* Returns the message of this thread's last error. */
const char *get_error_message();

/* These are macros so that static analysis sees which status they evaluate to. */
#define FAIL_WITH(status, sets_message, cause, ...)                                                \
    __extension__({                                                                                \
        vidx_status failure_status = (status);                                                     \
        if (sets_message)                                                                          \
            error_set(cause, __VA_ARGS__);                                                         \
        failure_status;                                                                            \
    })

#define fail(status, ...) FAIL_WITH(status, true, nullptr, __VA_ARGS__)

#define fail_no_memory() fail(VIDX_NO_MEMORY, "out of memory")

/* As fail, and appends the description of errno. */
#define fail_errno(status, ...)                                                                    \
    FAIL_WITH(errno == ENOMEM ? VIDX_NO_MEMORY : (status), true, describe_errno(errno), __VA_ARGS__)

#define fail_io(...) fail_errno(VIDX_IO_ERROR, __VA_ARGS__)

/* Prefixes the current message with "context: ", unless `status` is VIDX_OK or VIDX_CANCELLED. */
#define add_error_context(status, ...)                                                             \
    FAIL_WITH(status, failure_status != VIDX_OK && failure_status != VIDX_CANCELLED,               \
              get_error_message(), __VA_ARGS__)

typedef struct error_message {
    char text[MESSAGE_BYTES];
} error_message;

error_message error_save();
void error_restore(const error_message *saved);

/* Restores the message at the end of the block, so that errors during cleanup do not replace it. */
#define SCOPED_ERROR_MESSAGE                                                                       \
    [[gnu::cleanup(error_restore)]] const error_message saved_message = error_save()

/* `fail` as a function, for plugins. */
vidx_status set_error_status(vidx_status status, const char *format, ...) PRINTF_LIKE(2);
