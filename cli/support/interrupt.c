#include "support/interrupt.h"

#include "base/directories.h"
#include "support/memory.h"
#include "support/messages.h"

#include <signal.h>
#include <unistd.h>

static const char *scratch_directory;
static pid_t scratch_owner;
static volatile sig_atomic_t pending_signal;

static void remove_scratch_directory() {
    if (getpid() == scratch_owner)
        remove_directory(scratch_directory);
}

static void record_signal(int signal_number) {
    pending_signal = signal_number;
}

void defer_interruption() {
    struct sigaction action;
    if (sigaction(SIGINT, nullptr, &action) != 0 || action.sa_handler == SIG_IGN)
        return;
    action = (struct sigaction){.sa_handler = record_signal, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, nullptr);
}

vidx_status create_scratch_directory(const char **path) {
    const char *parent = getenv("TMPDIR");
    char *pattern = format_string("%s/vidx-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(pattern))
        return fail(VIDX_IO_ERROR, "cannot create %s: %s", pattern, strerror(errno));
    *path = scratch_directory = pattern;
    scratch_owner = getpid();
    atexit(remove_scratch_directory);
    struct sigaction action = {.sa_handler = record_signal};
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    return VIDX_OK;
}

void exit_if_interrupted() {
    if (!pending_signal)
        return;
    clear_progress();
    remove_scratch_directory();
    signal(pending_signal, SIG_DFL);
    raise(pending_signal);
}

static bool on_progress(void *, const char *phase, uint64_t done, uint64_t total) {
    draw_progress(phase, done, total);
    return !pending_signal;
}

static void on_warning(void *, const char *message) {
    print_warning("%s", message);
}

const vidx_observer terminal_observer = {on_progress, on_warning, nullptr};
