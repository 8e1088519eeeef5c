/* The maintenance operations that only the API calls. Each has a source file of its own. */
#pragma once

#include "base/call.h"
#include "config/settings.h"

/* Implements vidx_backup. */
vidx_status back_up_index(vidx_index *index, call_context *call, const char *destination,
                          vidx_backup_report *report);

/* Implements vidx_compact. */
vidx_status compact_index(vidx_index *index, call_context *call);

/* Implements vidx_copy_items. */
vidx_status copy_items(vidx_index *index, call_context *call, vidx_index *source);

/* Implements vidx_try_damage. */
vidx_status test_corruption(vidx_index *index, call_context *call, bool in_model,
                            vidx_damager corrupt, void *user_data, vidx_damage_outcome *outcome);

/* Implements vidx_rebuild. */
vidx_status rebuild_index(vidx_index *index, call_context *call, const settings *user_settings);

/* Implements vidx_remove_damaged. */
vidx_status remove_corrupt_items(vidx_index *index, call_context *call, uint64_t *removed_count);

/* Implements vidx_set_root. */
vidx_status set_root(vidx_index *index, call_context *call, const char *directory);
