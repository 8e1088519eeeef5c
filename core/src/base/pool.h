/* The process-wide thread pool. Threads start on demand, and again in a forked child. */
#pragma once

#include "base/error.h"

constexpr uint32_t MAX_THREADS = 256;

/* Runs `task` for each index below `count`, starting them in index order. The caller is worker 0,
 * so the loop completes even if no pool thread is available. On failure, returns the status and
 * message of the lowest failed index. */
vidx_status pool_run(uint32_t threads, size_t count, vidx_task task, void *argument);

/* Runs tasks 0 and 1 concurrently. Unlike in pool_run, their nested loops are parallel too. */
vidx_status pool_run_pair(uint32_t threads, vidx_task task, void *argument);

uint32_t count_available_processors();
