#include "support/isolate.h"

#include "support/interrupt.h"
#include "support/memory.h"
#include "support/messages.h"

#include <signal.h>
#include <stdarg.h>
#include <stdckdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static struct child_result {
    bool is_finished;
    vidx_status status;
    char message[MESSAGE_BYTES], activity[256];
} *child_result;

void *allocate_shared(size_t count, size_t size) {
    size_t bytes;
    void *memory = ckd_mul(&bytes, count, size) ? MAP_FAILED
                                                : mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                                                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return require_memory(memory == MAP_FAILED ? nullptr : memory);
}

void set_activity(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(child_result->activity, sizeof child_result->activity, format, arguments);
    va_end(arguments);
}

static void run_child(vidx_status (*function)(void *), void *argument, unsigned timeout_seconds) {
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    dup2(STDERR_FILENO, STDOUT_FILENO); /* keeps a plugin's output out of the results */
    alarm(timeout_seconds);
    child_result->status = function(argument);
    if (child_result->status != VIDX_OK)
        snprintf(child_result->message, sizeof child_result->message, "%s",
                 take_error_message(child_result->status));
    child_result->is_finished = true;
    clear_progress();
    _exit(0);
}

vidx_status run_isolated(vidx_status (*function)(void *), void *argument, unsigned timeout_seconds,
                         uint64_t *peak_bytes) {
    if (!child_result)
        ALLOCATE_SHARED(child_result, 1);
    *child_result = (struct child_result){};
    exit_if_interrupted();
    fflush(nullptr);
    pid_t child = fork();
    if (child == 0)
        run_child(function, argument, timeout_seconds);
    int wait_status = 0;
    struct rusage usage = {};
    while (child > 0 && wait4(child, &wait_status, 0, &usage) < 0 && errno == EINTR)
        kill(child, SIGKILL);
    exit_if_interrupted();
    if (child < 0)
        return fail_io("cannot start a process");
    if (peak_bytes && (uint64_t)usage.ru_maxrss * 1024 > *peak_bytes)
        *peak_bytes = (uint64_t)usage.ru_maxrss * 1024;
    if (child_result->is_finished)
        return child_result->status == VIDX_OK
                   ? VIDX_OK
                   : fail(child_result->status, "%s", child_result->message);
    const char *outcome = !WIFSIGNALED(wait_status)
                              ? format_string("exited with status %d", WEXITSTATUS(wait_status))
                          : WTERMSIG(wait_status) == SIGALRM
                              ? format_string("timed out after %u seconds", timeout_seconds)
                              : format_string("crashed (%s)", strsignal(WTERMSIG(wait_status)));
    return fail(VIDX_BAD_PLUGIN, "the plugin %s%s%s", outcome,
                *child_result->activity ? " while " : "", child_result->activity);
}
