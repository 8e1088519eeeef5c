#include "snapshot/selection.h"

#include "base/unicode.h"
#include "catalog/name_lookup.h"
#include "snapshot/handle.h"

vidx_status resolve_group_name(const snapshot *current, const char **group) {
    if (!*group || is_ascii(*group))
        return VIDX_OK;
    SCOPED_ARENA(scope);
    const char *requested, *match = nullptr, *previous = nullptr;
    bool is_ambiguous = false;
    TRY(normalize_string(&scope, *group, &requested));
    FOR_EACH (segment, current->entries, current->entry_count) {
        for (const row_range *range = segment->ranges;
             range < segment->ranges + segment->range_count; previous = range++->group) {
            if (!range->group || is_same_string(range->group, previous) || is_ascii(range->group))
                continue;
            if (is_same_string(range->group, *group))
                return VIDX_OK;
            const char *normalized;
            TRY(normalize_string(&scope, range->group, &normalized));
            if (strcmp(normalized, requested) != 0)
                continue;
            is_ambiguous |= match && !is_same_string(match, range->group);
            match = range->group;
        }
    }
    if (is_ambiguous)
        return reject_ambiguous("group", *group);
    *group = match ? match : *group;
    return VIDX_OK;
}

static vidx_status list_group_ids(const snapshot *current, const char *group, memory_arena *arena,
                                  id_list *list) {
    TRY(resolve_group_name(current, &group));
    NEW(arena, list->ids, current->live_count);
    FOR_EACH (segment, current->entries, current->entry_count) {
        FOR_EACH (range, segment->ranges, segment->range_count) {
            if (group && !is_same_string(range->group, group))
                continue;
            for (uint32_t row = range->first_row; row < range->first_row + range->row_count; row++)
                if (vidx_has_row(segment->live, row))
                    list->ids[list->count++] = vidx_item_id(segment->view.items, row);
        }
    }
    sort_ids(*list);
    return VIDX_OK;
}

static vidx_status validate_selection(const vidx_selection *selection) {
    int field_count = !!selection->ids + !!selection->names + !!selection->group;
    if (field_count > 1 || (!field_count && selection->count))
        return fail(VIDX_BAD_CONFIG, "vidx_selection sets %d of ids, names and group, expected 1",
                    field_count);
    return VIDX_OK;
}

vidx_status resolve_selection(vidx_index *index, const snapshot *current,
                              const vidx_selection *selection, memory_arena *arena, id_list *list) {
    *list = (id_list){};
    if (selection)
        TRY(validate_selection(selection));
    if (!selection || selection->group)
        return list_group_ids(current, selection ? selection->group : nullptr, arena, list);
    list->count = selection->count;
    if (selection->ids) {
        list->ids = TRY_ALLOC(arena_copy(arena, selection->ids, list->count * sizeof *list->ids));
        return check_ids(list->ids, list->count);
    }
    NEW(arena, list->ids, list->count);
    catalog_begin(index->reader, false);
    vidx_status status = VIDX_OK;
    for (size_t i = 0; i < list->count && status == VIDX_OK; i++)
        status = resolve_item_name(index->reader, selection->names[i], &list->ids[i]);
    return catalog_end(index->reader, status);
}
