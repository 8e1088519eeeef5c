#include "search/filter.h"

#include "base/bitmap.h"
#include "base/string_list.h"

/* A filter's bitmaps for one snapshot. */
typedef struct prepared_filter {
    ref_counted header;
    uint64_t serial;
    vidx_segment *views;
} prepared_filter;

struct vidx_filter {
    ref_counted header;
    id_list list;
    _Atomic(prepared_filter *) prepared; /* a search swaps in null until it has retained this */
};

static void release_prepared(void *filter) {
    release_reference(((vidx_filter *)filter)->prepared);
}

vidx_status create_filter(id_list list, vidx_filter **filter) {
    vidx_filter *self = TRY_ALLOC(ref_counted_new(sizeof *self));
    self->list = (id_list){arena_copy(&self->header.arena, list.ids, list.count * sizeof *list.ids),
                           list.count};
    if (!self->list.ids || arena_defer(&self->header.arena, release_prepared, self) != VIDX_OK) {
        release_reference(self);
        return VIDX_NO_MEMORY;
    }
    *filter = self;
    return VIDX_OK;
}

static vidx_status prepare_filter(const snapshot *source, const id_list *list,
                                  prepared_filter *self) {
    SCOPED_ARENA(scope);
    memory_arena *arena = &self->header.arena;
    bool has_id_lists = false;
    NEW(arena, self->views, source->entry_count);
    uint64_t **bitmaps = TRY_NEW(arena, uint64_t *, source->entry_count);
    for (size_t i = 0; i < source->entry_count; i++) {
        NEW(arena, bitmaps[i], count_bitmap_words(source->entries[i].item_file.count));
        self->views[i] = source->entries[i].view;
        self->views[i].allow = bitmaps[i];
        self->views[i].allowed = 0;
        has_id_lists |= i < source->segment_count && source->entries[i].view.items->ids;
    }
    int64_t *ids = list->ids;
    if (has_id_lists) { /* consecutive binary searches then share cache lines */
        ids = TRY_ALLOC(arena_copy(&scope, ids, list->count * sizeof *ids));
        sort_ids((id_list){ids, list->count});
    }
    for (size_t i = 0; i < list->count; i++) {
        item_location location;
        if (!snapshot_find(source, ids[i], &location))
            continue;
        self->views[location.entry].allowed += !vidx_has_row(bitmaps[location.entry], location.row);
        bitmaps[location.entry][location.row / 64] |= UINT64_C(1) << location.row % 64;
    }
    self->serial = source->serial;
    return VIDX_OK;
}

static vidx_status get_filtered_views(const snapshot *source, vidx_filter *filter,
                                      memory_arena *arena, const vidx_segment **views) {
    prepared_filter *self = atomic_exchange(&filter->prepared, nullptr);
    if (!self || self->serial != source->serial) {
        release_reference(self);
        self = TRY_ALLOC(ref_counted_new(sizeof *self));
    }
    TRY(arena_defer(arena, release_reference, self));
    if (!self->serial)
        TRY(prepare_filter(source, &filter->list, self));
    release_reference(atomic_exchange(&filter->prepared, retain_reference(self)));
    *views = self->views;
    return VIDX_OK;
}

static void clear_rows(uint64_t *bitmap, uint64_t row, uint64_t end) {
    while (row < end) {
        uint64_t bit_count = vidx_min(64 - row % 64, end - row);
        bitmap[row / 64] &= ~(UINT64_MAX >> (64 - bit_count) << row % 64);
        row += bit_count;
    }
}

static bool matches_group(const search_filter *filters, const char *group) {
    if (filters->group && !is_same_string(group, filters->group))
        return false;
    return filters->scope == VIDX_ANY_GROUP ||
           is_same_string(group, filters->query_group) == (filters->scope == VIDX_SAME_GROUP);
}

static vidx_status apply_group_filter(const segment_entry *segment, const search_filter *filters,
                                      memory_arena *arena, vidx_segment *view) {
    uint64_t *bitmap = nullptr;
    FOR_EACH (range, segment->ranges, segment->range_count) {
        if (matches_group(filters, range->group))
            continue;
        if (!bitmap)
            bitmap = TRY_ALLOC(bitmap_copy(arena, view->allow, segment->item_file.count));
        clear_rows(bitmap, range->first_row, range->first_row + (uint64_t)range->row_count);
    }
    if (bitmap) {
        view->allow = bitmap;
        view->allowed = count_set_bits(bitmap, segment->item_file.count);
    }
    return VIDX_OK;
}

vidx_status apply_search_filter(const snapshot *source, const search_filter *filters,
                                memory_arena *arena, const vidx_snapshot **view,
                                uint64_t *allowed_count) {
    *view = &source->view;
    *allowed_count = source->live_count;
    if (!filters->filter && !filters->group && filters->scope == VIDX_ANY_GROUP)
        return VIDX_OK;
    const vidx_segment *filtered = nullptr;
    if (filters->filter)
        TRY(get_filtered_views(source, filters->filter, arena, &filtered));
    vidx_segment *views = TRY_NEW(arena, vidx_segment, source->entry_count);
    const vidx_segment **pointers = TRY_NEW(arena, const vidx_segment *, source->entry_count + 1);
    vidx_snapshot *filtered_view = TRY_NEW(arena, vidx_snapshot, 1);
    *allowed_count = 0;
    for (size_t i = 0; i < source->entry_count; i++) {
        views[i] = filtered ? filtered[i] : source->entries[i].view;
        TRY(apply_group_filter(&source->entries[i], filters, arena, &views[i]));
        pointers[i] = &views[i];
        *allowed_count += views[i].allowed;
    }
    *filtered_view = source->view;
    filtered_view->segments = pointers;
    filtered_view->tail = pointers[source->segment_count];
    *view = filtered_view;
    return VIDX_OK;
}
