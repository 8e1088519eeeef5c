/* Deciding which segments to merge, by the backend's plan. */
#pragma once

#include "base/call.h"

/* Executes the backend's merge plan. The caller's change is already durable, so a failure is only a
 * warning. */
void run_merge_policy(vidx_index *index, call_context *call);

/* Merges all but the full segments in a new transaction. Fails if a directory sync failed, since
 * the old files must then be kept. */
vidx_status merge_partial_segments(vidx_index *index, call_context *call);
