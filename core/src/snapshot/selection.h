/* Resolving a vidx_selection or a group name against a snapshot. */
#pragma once

#include "base/ids.h"
#include "snapshot/snapshot.h"

/* Replaces *group, which may be null, with the spelling that the snapshot stores, if it has one.
 * See name_lookup.h. */
vidx_status resolve_group_name(const snapshot *current, const char **group);

/* Lists the selected ids, with NO_ID for an unknown name. A null `selection` means all items. For a
 * group or all items, the ids ascend and LOAD_ITEMS is needed. */
vidx_status resolve_selection(vidx_index *index, const snapshot *current,
                              const vidx_selection *selection, memory_arena *arena, id_list *list);
