#include "support/messages.h"

#include "base/clock.h"

#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool is_bar_visible;

void clear_progress() {
    if (is_bar_visible)
        fputs("\r\033[K", stderr);
    is_bar_visible = false;
}

void print_escaped(FILE *stream, const char *text, bool is_field) {
    if (is_field && *text == '"')
        putc('\\', stream);
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        const char *escape = *byte == '\t'               ? "\\t"
                             : *byte == '\n'             ? "\\n"
                             : *byte == '\r'             ? "\\r"
                             : *byte == '\\' && is_field ? "\\\\"
                                                         : nullptr;
        if (escape)
            fputs(escape, stream);
        else if (*byte < ' ' || *byte == 0x7f)
            fprintf(stream, "\\x%02x", *byte);
        else
            putc_unlocked(*byte, stream);
    }
}

/* Messages quote item names, whose control characters must not reach the terminal. */
static void print_line(const char *prefix, const char *format, va_list arguments) {
    char text[4096];
    vsnprintf(text, sizeof text, format, arguments);
    clear_progress();
    fputs(prefix, stderr);
    print_escaped(stderr, text, false);
    fputc('\n', stderr);
}

void print_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

int print_error(int exit_status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("vidx: ", format, arguments);
    va_end(arguments);
    return exit_status;
}

const char *take_error_message(vidx_status status) {
    static thread_local error_message message;
    message = error_save();
    error_restore(&(error_message){});
    const char *text = *message.text ? message.text : vidx_last_error();
    return *text ? text : vidx_status_name(status);
}

void draw_progress(const char *phase, uint64_t done, uint64_t total) {
    static struct {
        const char *phase;
        double seconds;
        uint64_t done;
    } start;
    struct winsize terminal;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) != 0)
        return;
    if (phase != start.phase || done < start.done) {
        start.phase = phase;
        start.seconds = get_monotonic_seconds();
        start.done = done;
    }
    static const char full_bar[] = "########################";
    constexpr int BAR_WIDTH = sizeof full_bar - 1;
    char line[160];
    int length = snprintf(line, sizeof line, "%s", phase);
    if (total && done <= total)
        length += snprintf(line + length, sizeof line - length, " [%-*.*s] %" PRIu64 "/%" PRIu64,
                           BAR_WIDTH, (int)(BAR_WIDTH * (double)done / (double)total), full_bar,
                           done, total);
    if (done > start.done && done <= total) {
        long eta_seconds = (long)((get_monotonic_seconds() - start.seconds) *
                                  (double)(total - done) / (double)(done - start.done));
        snprintf(line + length, sizeof line - length, "  ETA %ld:%02ld", eta_seconds / 60,
                 eta_seconds % 60);
    }
    fprintf(stderr, "\r%.*s\033[K", terminal.ws_col ? terminal.ws_col - 1 : 79, line);
    is_bar_visible = true;
}
