#include "base/error.h"

#include <stdarg.h>

static thread_local error_message message;

static void set_message(const char *format, va_list arguments, const char *cause) {
    SCOPED_C_LOCALE();
    error_message next;
    int length = vsnprintf(next.text, MESSAGE_BYTES, format, arguments);
    if (cause && length >= 0 && length < MESSAGE_BYTES)
        snprintf(next.text + length, MESSAGE_BYTES - length, ": %s", cause);
    message = next;
}

void error_set(const char *cause, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(format, arguments, cause);
    va_end(arguments);
}

vidx_status set_error_status(vidx_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(format, arguments, nullptr);
    va_end(arguments);
    return status;
}

error_message error_save() {
    return message;
}

void error_restore(const error_message *saved) {
    message = *saved;
}

const char *get_error_message() {
    return message.text;
}
