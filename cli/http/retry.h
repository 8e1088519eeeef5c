/* When and after how long a failed request is repeated. */
#pragma once

#include "http/http.h"

typedef struct retry_budget {
    unsigned max_retry_count, retry_count;
    double remaining_seconds; /* for all delays together */
} retry_budget;

/* Whether the connection broke, or the status is one of timeout, rate limit or overload. */
bool is_transient_failure(const http_call *call);

/* Describes a failed call, with the delay that the server asked for. */
const char *describe_http_failure(const http_call *call);

/* Sleeps for the delay that the server asked for, or else with exponential backoff. Returns false
 * at once if the budget does not cover it. */
bool wait_before_retry(const http_call *call, retry_budget *budget);
