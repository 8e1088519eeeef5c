#include "http/retry.h"

#include "support/command.h"

#include <math.h>
#include <time.h>

constexpr double FIRST_DELAY_SECONDS = 0.25;
constexpr double MAX_BACKOFF_SECONDS = 8;
/* Shorter delays are not announced. */
constexpr double NOTICEABLE_DELAY_SECONDS = 2;

bool is_transient_failure(const http_call *call) {
    if (call->outcome != HTTP_COMPLETE)
        return call->outcome == HTTP_INTERRUPTED;
    return call->status == 408 || call->status == 429 ||
           (call->status >= 500 && call->status != 501 && call->status != 505);
}

const char *describe_http_failure(const http_call *call) {
    if (call->outcome != HTTP_COMPLETE)
        return call->failure;
    return call->retry_after_seconds > 0 ? format_string("HTTP status %ld (retry after %g s)",
                                                         call->status, call->retry_after_seconds)
                                         : format_string("HTTP status %ld", call->status);
}

bool wait_before_retry(const http_call *call, retry_budget *budget) {
    double seconds =
        call->retry_after_seconds >= 0
            ? call->retry_after_seconds
            : fmin(ldexp(FIRST_DELAY_SECONDS, (int)budget->retry_count), MAX_BACKOFF_SECONDS);
    if (budget->retry_count == budget->max_retry_count || seconds > budget->remaining_seconds)
        return false;
    budget->retry_count++;
    budget->remaining_seconds -= seconds;
    if (seconds >= NOTICEABLE_DELAY_SECONDS)
        print_message("Retrying in %g s: %s", seconds, describe_http_failure(call));
    struct timespec delay = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    return nanosleep(&delay, nullptr) == 0;
}
