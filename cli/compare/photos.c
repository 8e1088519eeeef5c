/* Extracts the photos once for each extractor setting, and reads their ground truth. */
#include "compare/compare.h"
#include "support/filesystem.h"

#include <vidx/topk.h>

/* Sets variant->source_ordinal to the source index that has the variant's extractor settings, and
 * creates that index if there is none. */
static vidx_status find_or_extract(void *argument) {
    const variant_task *task = argument;
    const comparison *self = task->comparison;
    variant_state *variant = task->variant;
    vidx_index *index;
    for (variant->source_ordinal = 0; variant->source_ordinal < self->source_count;
         variant->source_ordinal++) {
        vidx_index *source;
        const char *path = format_string("%s/trial", self->scratch_directory);
        remove_directory(path);
        set_activity("building");
        TRY(vidx_open(get_source_path(self, variant->source_ordinal), VIDX_READ, nullptr, &source));
        TRY(open_variant(self, variant, path, VIDX_WRITE_OR_CREATE, &index));
        vidx_status status = vidx_copy_items(index, source);
        if (status != VIDX_BAD_CONFIG)
            return status;
    }
    remove_directory(get_source_path(self, variant->source_ordinal));
    set_activity("adding the photos");
    TRY(open_variant(self, variant, get_source_path(self, variant->source_ordinal),
                     VIDX_WRITE_OR_CREATE, &index));
    vidx_observe(index, &terminal_observer);
    vidx_add_report report;
    TRY(vidx_add_files(index, self->data.strings, self->data.count, nullptr, &report));
    variant->skipped_count = report.skipped;
    uint64_t item_count;
    TRY(vidx_count(index, &item_count));
    vidx_close(index);
    if (self->source_count && item_count != self->item_count)
        return fail(VIDX_BAD_INPUT,
                    "the extractor read %" PRIu64 " photos, and the first side's read %" PRIu64,
                    item_count, self->item_count);
    return item_count ? VIDX_OK : fail(VIDX_BAD_INPUT, "none of the photos could be read");
}

typedef struct overlap_list {
    uint64_t *pairs; /* in both orders, as a << 32 | b */
    size_t count, unknown_count;
} overlap_list;

static vidx_status append_overlap(void *user_data, int64_t a, int64_t b) {
    overlap_list *overlaps = user_data;
    overlaps->unknown_count += a < 0 || b < 0;
    if (a < 0 || b < 0 || a == b)
        return VIDX_OK;
    APPEND(&process_arena, overlaps->pairs, overlaps->count, (uint64_t)a << 32 | (uint64_t)b);
    APPEND(&process_arena, overlaps->pairs, overlaps->count, (uint64_t)b << 32 | (uint64_t)a);
    return VIDX_OK;
}

static vidx_status read_photo_truth(comparison *self, vidx_index *index) {
    overlap_list overlaps = {};
    TRY(vidx_read_overlaps(index, self->truth_path, self->min_inliers, append_overlap, &overlaps));
    if (!overlaps.count)
        return fail(
            VIDX_BAD_INPUT,
            "%s has no overlapping pair of these photos; its names must be paths under --data",
            self->truth_path);
    if (overlaps.unknown_count)
        print_message("%s: skipping %zu pair%s with a photo that is not in the data.",
                      self->truth_path, overlaps.unknown_count,
                      get_plural_suffix(overlaps.unknown_count));
    qsort(overlaps.pairs, overlaps.count, sizeof *overlaps.pairs, vidx_compare_ids);
    ALLOCATE(self->truth_offsets, self->query_count + 1);
    ALLOCATE(self->truth, overlaps.count);
    for (size_t query = 0, i = 0, truth_count = 0; query < self->query_count;
         self->truth_offsets[++query] = truth_count)
        for (; i < overlaps.count && overlaps.pairs[i] >> 32 == query; i++)
            if (!i || overlaps.pairs[i] != overlaps.pairs[i - 1])
                self->truth[truth_count++] = (uint32_t)overlaps.pairs[i];
    self->truth_origin = format_string("from %s", self->truth_path);
    return VIDX_OK;
}

/* Every photo is a query, and its id is its query index. */
static vidx_status list_photos(comparison *self) {
    SCOPED_INDEX(index);
    TRY(vidx_open(get_source_path(self, 0), VIDX_READ, nullptr, &index));
    TRY(vidx_count(index, &self->item_count));
    self->query_count = self->item_count;
    ALLOCATE(self->query_ids, self->query_count);
    for (size_t i = 0; i < self->query_count; i++)
        self->query_ids[i] = (int64_t)i;
    return self->truth_path ? read_photo_truth(self, index) : VIDX_OK;
}

static bool includes_extractor_settings(const variant_state *variant, const variant_state *other) {
    FOR_EACH_PROPERTY (name, value, &other->properties) {
        if (strncmp(name, "extract.", 8) == 0 &&
            !is_same_string(get_property(&variant->properties, name), value))
            return false;
    }
    return true;
}

/* Returns an earlier variant with the same extractor settings, which saves a build, or null. */
static const variant_state *find_equivalent_variant(const comparison *self,
                                                    const variant_state *variant) {
    for (const variant_state *other = self->variants; other < variant; other++)
        if (!other->failure && other->accepts_photos == variant->accepts_photos &&
            includes_extractor_settings(variant, other) &&
            includes_extractor_settings(other, variant))
            return other;
    return nullptr;
}

vidx_status prepare_photos(comparison *self) {
    if (self->queries_path)
        return fail(VIDX_BAD_CONFIG, "--queries is for vectors; with photos, each one is a query");
    FOR_EACH (variant, self->variants, self->variant_count) {
        const variant_state *equivalent = find_equivalent_variant(self, variant);
        if (equivalent)
            variant->source_ordinal = equivalent->source_ordinal;
        else
            run_variant_task(&(variant_task){.comparison = self, .variant = variant},
                             find_or_extract, nullptr);
        if (!variant->failure && variant->source_ordinal == self->source_count &&
            self->source_count++ == 0)
            TRY(list_photos(self));
    }
    return VIDX_OK;
}
