/* Deferred handling of SIGINT and SIGTERM. */
#pragma once

#include <vidx.h>

/* Makes the first SIGINT cancel the running libvidx call instead of terminating the process, so
 * that a committed write is reported as a success. If the call fails, report_status terminates. */
void defer_interruption();

/* Creates a directory under $TMPDIR that is removed at exit, and defers SIGINT and SIGTERM so that
 * it is removed then too. */
vidx_status create_scratch_directory(const char **path);

/* Raises a deferred signal, if one has arrived. */
void exit_if_interrupted();

/* Prints progress and warnings, and cancels the call once a deferred signal has arrived. */
extern const vidx_observer terminal_observer;
