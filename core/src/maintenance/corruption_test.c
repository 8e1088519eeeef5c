/* Testing a backend on corrupt files, bypassing the hash check. */
#include "maintenance/operations.h"

#include "plugin/metrics.h"
#include "snapshot/refresh.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

constexpr uint32_t QUERY_COUNT = 16;
constexpr uint32_t HIT_COUNT = 10;
constexpr size_t ALIGNMENT = 64;

/* Catches any 32-bit index into an array of 16-byte elements. It reserves only address space. */
constexpr uint64_t GUARD_BYTES = UINT64_C(1) << 36;

typedef struct guarded_region {
    uint8_t *start;
    size_t length;
} guarded_region;

static void unmap_region(void *resource) {
    const guarded_region *region = resource;
    munmap(region->start, region->length);
}

static vidx_status make_corrupt_copy(memory_arena *arena, const vidx_file *file,
                                     vidx_damager corrupt, void *user_data, vidx_file *copy) {
    size_t length = file->length;
    uint8_t *bytes = TRY_ALLOC(arena_copy(arena, file->bytes, length));
    corrupt(user_data, bytes, &length);
    guarded_region *region = TRY_NEW(arena, guarded_region, 1);
    size_t readable_size = vidx_round_up(length, (uint64_t)sysconf(_SC_PAGESIZE));
    region->length = readable_size + GUARD_BYTES;
    region->start = mmap(nullptr, region->length, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region->start == MAP_FAILED)
        return fail_errno(VIDX_NO_MEMORY, "cannot reserve a guard region");
    TRY(arena_defer(arena, unmap_region, region));
    if (mprotect(region->start, readable_size, PROT_READ | PROT_WRITE) != 0)
        return fail_errno(VIDX_NO_MEMORY, "cannot map %zu bytes for a copy of the file",
                          readable_size);
    uint8_t *start = region->start + readable_size - vidx_round_up(length, ALIGNMENT);
    *copy = (vidx_file){sizeof *copy, memcpy(start, bytes, length), length, nullptr};
    return VIDX_OK;
}

static vidx_status hash_hits(const vidx_query *query, uint32_t row, const vidx_hit *hits,
                             size_t count) {
    hasher state = hash_start();
    FOR_EACH (hit, hits, count)
        hash_add(&state, hit, offsetof(vidx_hit, segment));
    ((digest *)query->receiver)[row % QUERY_COUNT] = hash_finish(&state);
    return VIDX_OK;
}

/* Searches one segment, with its first items as the queries, and hashes each result. */
static vidx_status search_segment(const vidx_context *context, const vidx_segment *segment,
                                  digest *hashes) {
    vidx_items queries = *segment->items;
    queries.count = (uint32_t)vidx_min(QUERY_COUNT, queries.count);
    vidx_query query = {sizeof query,
                        1,
                        &queries,
                        vidx_min(HIT_COUNT, segment->allowed),
                        -get_score_sign(context->schema->metric) * INFINITY,
                        hash_hits,
                        hashes};
    return context->backend->query(
        context, &(vidx_snapshot){sizeof(vidx_snapshot), 1, &segment, nullptr}, &query);
}

vidx_status test_corruption(vidx_index *index, call_context *call, bool in_model,
                            vidx_damager corrupt, void *user_data, vidx_damage_outcome *outcome) {
    SCOPED_ARENA(scope);
    snapshot *current;
    TRY(acquire_snapshot(index, call, LOAD_SEGMENTS, &scope, &current));
    *outcome = VIDX_NOTHING_TO_DAMAGE;
    if (!current->segment_count || !current->entries[0].live_count ||
        (in_model ? !current->shared->model : !current->entries[0].segment_file.length))
        return VIDX_OK;
    vidx_context *context = MAKE_BACKEND_CONTEXT(call, &scope, &current->shared->instance);
    const vidx_backend *backend = context->backend;
    vidx_segment segment = current->entries[0].view;
    digest expected[QUERY_COUNT] = {}, actual[QUERY_COUNT] = {};
    TRY(search_segment(context, &segment, expected));

    vidx_file model, file = *segment.file;
    TRY(make_corrupt_copy(&scope, in_model ? context->model : segment.file, corrupt, user_data,
                          in_model ? &model : &file));
    *outcome = VIDX_REFUSED_BY_OPEN;
    if (in_model) {
        context->model = nullptr;
        if (backend->open_model && backend->open_model(context, &model, &model.state) != VIDX_OK)
            return VIDX_OK;
        context->model = &model;
    }
    if (backend->open && backend->open(context, segment.items, &file, &file.state) != VIDX_OK)
        return VIDX_OK;
    segment.file = &file;
    bool has_results = search_segment(context, &segment, actual) == VIDX_OK;
    *outcome = backend->verify(context, &segment) != VIDX_OK ? VIDX_REFUSED_BY_VERIFY
               : has_results && memcmp(expected, actual, sizeof expected) == 0
                   ? VIDX_ACCEPTED_UNCHANGED
                   : VIDX_ACCEPTED_WRONGLY;
    if (backend->open && backend->close)
        backend->close(file.state);
    return VIDX_OK;
}
