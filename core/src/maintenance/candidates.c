#include "maintenance/candidates.h"

#include "base/bitmap.h"
#include "catalog/salvage.h"
#include "maintenance/corrupt_items.h"
#include "plugin/backend.h"
#include "snapshot/inner_index.h"
#include "snapshot/refresh.h"
#include "storage/garbage.h"

#include <vidx/topk.h>

/* A source's segment or write buffer, or an unknown item file: one that no source refers to. */
typedef struct row_store {
    segment_entry segment; /* its items are nullptr if the file is unreadable */
    uint32_t rank;         /* of the rows with one id, the lowest wins */
    bool is_unknown, has_conflict;
    /* A bitmap of the selected rows, and the range of each: */
    uint64_t *selected_rows;
    const row_range **ranges;
} row_store;

typedef struct candidate {
    int64_t id;
    uint32_t row;
    row_store *store;
    bool is_readable;
} candidate;

typedef struct candidate_search {
    repair_context *repair;
    recovered_items *result;
    memory_arena *arena;
    digest_list known_files;
    row_store **stores;
    size_t store_count;
    candidate *candidates;
    size_t candidate_count;
    bool is_source_outdated; /* so unknown files are newer than the sources' rows */
} candidate_search;

static vidx_status add_redundant_file(repair_context *repair, const asset *file) {
    APPEND(repair->arena, repair->redundant_files, repair->redundant_count, *file);
    return VIDX_OK;
}

static vidx_status add_store(candidate_search *self, const segment_entry *segment,
                             row_store **store) {
    NEW(self->arena, *store, 1);
    (*store)->segment = *segment;
    (*store)->rank = (uint32_t)self->store_count;
    NEW(self->arena, (*store)->selected_rows, count_bitmap_words(segment->item_file.count));
    NEW(self->arena, (*store)->ranges, segment->item_file.count);
    APPEND(self->arena, self->stores, self->store_count, *store);
    return VIDX_OK;
}

static vidx_status open_items(const candidate_search *self, segment_entry *segment) {
    item_table *table = TRY_NEW(self->arena, item_table, 1);
    vidx_status status =
        item_file_open(self->arena, self->repair->index->path, &self->result->base->state.schema,
                       &segment->item_file, table);
    segment->view.items = status == VIDX_OK ? &table->items : nullptr;
    return status == VIDX_CORRUPT ? VIDX_OK : status;
}

static vidx_status get_candidate_data(const candidate_search *self, const candidate *row,
                                      byte_span *data) {
    return get_item_data(&self->result->base->state.schema, row->store->segment.view.items,
                         row->row, 1, data);
}

/* Rows of a known file that are unreadable are listed by find_corrupt_items instead. */
static vidx_status add_rows(candidate_search *self, row_store *store) {
    const segment_entry *segment = &store->segment;
    for (uint32_t row = 0; segment->view.items && row < segment->item_file.count; row++) {
        candidate next = {vidx_item_id(segment->view.items, row), row, store, false};
        if (!vidx_has_row(segment->live, row))
            continue;
        next.is_readable = get_candidate_data(self, &next, &(byte_span){}) == VIDX_OK;
        if (next.is_readable || store->is_unknown)
            APPEND(self->arena, self->candidates, self->candidate_count, next);
    }
    return call_poll(&self->repair->call);
}

/* ---- The sources ---- */

static vidx_status find_file_schema(const candidate_search *self, vidx_schema *schema) {
    SCOPED_ARENA(scope);
    const char *path = self->repair->index->path;
    digest_list hashes;
    struct timespec newest = {};
    TRY(list_unknown_assets(&scope, path, (digest_list){}, true, &hashes));
    FOR_EACH (hash, hashes.digests, hashes.count) {
        item_file_record record;
        vidx_schema file_schema;
        struct timespec modified;
        TRY(asset_stat(path, hash, &record.file, &modified));
        vidx_status status = item_file_identify(path, &record, &file_schema);
        if (status == VIDX_OK && modified.tv_sec >= newest.tv_sec) {
            *schema = file_schema;
            newest = modified;
        }
        TRY(status == VIDX_CORRUPT ? VIDX_OK : status);
    }
    return VIDX_OK;
}

static vidx_status salvage_rows(const candidate_search *self, size_t source_index,
                                const vidx_schema *schema, catalog *scratch) {
    const repair_context *repair = self->repair;
    unsigned *incomplete = source_index ? &(unsigned){} : &self->result->incomplete_scopes;
    for (size_t i = source_index; i < repair->source_count; i++)
        TRY(catalog_salvage(repair->sources[i].catalog, scratch, SALVAGE_SETTINGS, &(unsigned){}));
    TRY(catalog_salvage(repair->sources[source_index].catalog, scratch, SALVAGE_ITEMS, incomplete));
    catalog_reconcile(scratch, schema);
    return VIDX_OK;
}

static vidx_status add_source_rows(candidate_search *self, vidx_index *scratch,
                                   const snapshot *current) {
    size_t first_store = self->store_count;
    corrupt_items lost;
    sort_digests(self->known_files);
    const digest_list earlier_files = self->known_files;
    TRY(find_corrupt_items(scratch, &self->repair->call, current, true, self->arena, &lost));
    self->is_source_outdated |= lost.count && current == self->result->base;
    for (size_t i = 0; i < current->entry_count; i++) {
        row_store *store;
        TRY(add_store(self, &current->entries[i], &store));
        store->rank = (uint32_t)(first_store + current->entry_count - 1 - i); /* the newest first */
        segment_entry *segment = &store->segment;
        /* The first source that has a file determines which of its rows are removed. */
        if (segment->id && has_digest(earlier_files, &segment->item_file.file.hash)) {
            segment->view.items = nullptr;
        } else if (segment->id) {
            TRY(open_items(self, segment));
            TRY(add_redundant_file(self->repair, &segment->item_file.file));
            APPEND(self->arena, self->known_files.digests, self->known_files.count,
                   segment->item_file.file.hash);
        }
        TRY(add_rows(self, store));
    }
    FOR_EACH (item, lost.items, lost.count) {
        size_t index = first_store + item->location.entry;
        candidate next = {item->id, item->location.row, self->stores[index], false};
        APPEND(self->arena, self->candidates, self->candidate_count, next);
    }
    return VIDX_OK;
}

static vidx_status add_source(candidate_search *self, size_t source_index,
                              const vidx_schema *schema) {
    SCOPED_ARENA(scope);
    recovered_items *result = self->result;
    vidx_index *scratch;
    snapshot *current;
    TRY(index_open_scratch(self->repair->index, ".salvage.db", &scope, &scratch));
    TRY(WRITE_TRANSACTION(scratch->writer,
                          salvage_rows(self, source_index, schema, scratch->writer)));
    TRY(acquire_snapshot(scratch, &self->repair->call, LOAD_CATALOG, self->arena, &current));
    if (!result->base)
        result->base = current;
    if (current->state.highest_id > result->highest_id)
        result->highest_id = current->state.highest_id;
    return have_same_items(&current->state.schema, &result->base->state.schema)
               ? add_source_rows(self, scratch, current)
               : VIDX_OK;
}

/* ---- Unknown files ---- */

static vidx_status report_unusable_file(const candidate_search *self, const digest *hash,
                                        const char *cause) {
    report_loss(self->repair, "recovered nothing from %s: %s", get_asset_name(hash).text, cause);
    return VIDX_OK;
}

typedef struct unknown_file {
    segment_entry segment;
    struct timespec modified;
} unknown_file;

/* Leaves the items null unless `hash` names a usable item file. Any other file that matches its
 * hash is a backend's, and is rebuilt. */
static vidx_status open_unknown_file(const candidate_search *self, const digest *hash,
                                     unknown_file *file) {
    const char *path = self->repair->index->path;
    item_file_record *record = &file->segment.item_file;
    vidx_schema schema;
    *file = (unknown_file){.segment.id = 1};
    TRY(asset_stat(path, hash, &record->file, &file->modified));
    vidx_status status = item_file_identify(path, record, &schema);
    if (status == VIDX_CORRUPT && (status = asset_check(path, &record->file)) == VIDX_OK)
        return add_redundant_file(self->repair, &record->file);
    if (status == VIDX_CORRUPT)
        return report_unusable_file(self, hash, "the file is corrupt");
    TRY(status);
    if (!have_same_items(&schema, &self->result->base->state.schema))
        return report_unusable_file(self, hash, "its items have another dimension or extractor");
    return open_items(self, &file->segment);
}

static int compare_newest_first(const void *left, const void *right) {
    const struct timespec *a = &((const unknown_file *)left)->modified,
                          *b = &((const unknown_file *)right)->modified;
    return a->tv_sec != b->tv_sec ? COMPARE(b->tv_sec, a->tv_sec) : COMPARE(b->tv_nsec, a->tv_nsec);
}

/* An item is replaced in a later file, so the newest file that has an id has its latest value. */
static vidx_status add_unknown_files(candidate_search *self) {
    digest_list hashes;
    sort_digests(self->known_files);
    TRY(list_unknown_assets(self->arena, self->repair->index->path, self->known_files,
                            !has_complete_source(self->repair), &hashes));
    unknown_file *files = TRY_NEW(self->arena, unknown_file, hashes.count);
    for (size_t i = 0; i < hashes.count; i++)
        TRY(open_unknown_file(self, &hashes.digests[i], &files[i]));
    qsort(files, hashes.count, sizeof *files, compare_newest_first);
    FOR_EACH (file, files, hashes.count) {
        row_store *store;
        if (!file->segment.view.items)
            continue;
        TRY(add_store(self, &file->segment, &store));
        store->is_unknown = true;
        TRY(add_rows(self, store));
    }
    return VIDX_OK;
}

/* ---- Selection ---- */

static int compare_candidates(const void *left, const void *right, void *is_source_outdated) {
    const candidate *a = left, *b = right;
    int order = vidx_compare_ids(&a->id, &b->id);
    if (!order && *(const bool *)is_source_outdated)
        order = b->store->is_unknown - a->store->is_unknown;
    return order ? order : COMPARE(a->store->rank, b->store->rank);
}

/* Selects among the candidates [first, end), which have one id. The item keeps the group that a
 * source records for that id. */
static vidx_status select_row(candidate_search *self, const candidate *first,
                              const candidate *end) {
    static const row_range no_group;
    recovered_items *result = self->result;
    const candidate *best = nullptr, *known = nullptr;
    for (const candidate *row = end; row-- > first;) {
        best = row->is_readable ? row : best;
        known = row->store->is_unknown ? known : row;
    }
    if (first->id > result->highest_id)
        result->highest_id = first->id;
    id_list *list = best ? &result->ids : &result->lost_ids;
    APPEND(self->arena, list->ids, list->count, first->id);
    if (!best)
        return VIDX_OK;
    row_store *store = best->store;
    store->selected_rows[best->row / 64] |= UINT64_C(1) << best->row % 64;
    store->ranges[best->row] =
        known ? find_row_range(&known->store->segment, known->row) : &no_group;
    result->unknown_item_count += store->is_unknown;
    for (const candidate *row = best + 1; !self->is_source_outdated && row < end; row++) {
        byte_span selected, other;
        row->store->has_conflict |= row->store->is_unknown && row->is_readable &&
                                    get_candidate_data(self, best, &selected) == VIDX_OK &&
                                    get_candidate_data(self, row, &other) == VIDX_OK &&
                                    (selected.length != other.length ||
                                     memcmp(selected.bytes, other.bytes, other.length) != 0);
    }
    return VIDX_OK;
}

static vidx_status add_selected_rows(const candidate_search *self, const row_store *store) {
    segment_entry segment = store->segment;
    segment.live_count = count_set_bits(store->selected_rows, segment.item_file.count);
    segment.live = segment.live_count < segment.item_file.count ? store->selected_rows : nullptr;
    segment.ranges = nullptr;
    segment.range_count = 0;
    const row_range *previous = nullptr;
    for (uint32_t row = 0; row < segment.item_file.count; row++) {
        const row_range *origin = store->ranges[row];
        if (origin && origin != previous) {
            row_range next = {segment.range_count ? row : 0, segment.range_count ? 0 : row,
                              origin->group, origin->task_id};
            APPEND(self->arena, segment.ranges, segment.range_count, next);
            previous = origin;
        }
        if (previous)
            segment.ranges[segment.range_count - 1].row_count++;
    }
    if (store->has_conflict) {
        report_loss(self->repair,
                    "%s has other values for ids that the index has, which were not recovered",
                    get_asset_name(&segment.item_file.file.hash).text);
    } else if (store->is_unknown) {
        TRY(add_redundant_file(self->repair, &segment.item_file.file));
    }
    return merge_source_add(self->arena, &self->result->items, &segment);
}

static vidx_status has_unknown_files(const repair_context *repair, bool *has_any) {
    SCOPED_ARENA(scope);
    digest_list referenced, unknown;
    TRY(snapshot_list_hashes(repair->sources->snapshot, &scope, &referenced));
    TRY(list_unknown_assets(&scope, repair->index->path, referenced, false, &unknown));
    *has_any = unknown.count != 0;
    return VIDX_OK;
}

vidx_status select_recovered_items(repair_context *repair, recovered_items *result) {
    candidate_search self = {repair, result, repair->arena,
                             .is_source_outdated =
                                 repair->sources->sequence < repair->mark.sequence};
    *result = (recovered_items){.highest_id = repair->mark.revision ? repair->mark.highest_id : -1};
    bool has_work = true;
    if (has_complete_source(repair))
        TRY(has_unknown_files(repair, &has_work));
    if (!has_work)
        return VIDX_OK;
    vidx_schema schema = {};
    TRY(find_file_schema(&self, &schema));
    for (size_t i = 0; i < repair->item_source_count; i++)
        TRY(add_source(&self, i, &schema));
    TRY(add_unknown_files(&self));
    if (self.candidate_count)
        qsort_r(self.candidates, self.candidate_count, sizeof(candidate), compare_candidates,
                &self.is_source_outdated);
    for (size_t first = 0, end = 0; first < self.candidate_count; first = end) {
        while (end < self.candidate_count && self.candidates[end].id == self.candidates[first].id)
            end++;
        TRY(select_row(&self, self.candidates + first, self.candidates + end));
    }
    result->items = (merge_source){.schema = &result->base->state.schema, .keeps_tasks = true};
    FOR_EACH (store, self.stores, self.store_count)
        TRY(add_selected_rows(&self, *store));
    return VIDX_OK;
}
