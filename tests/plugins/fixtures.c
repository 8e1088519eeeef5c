/* Small plugins for testing the host: one that trains and can be killed, one whose `open` blocks,
 * an older vtable, a version 0, a chain of wrappers, and an extractor of text. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <vidx/bytes.h>
#include <vidx/defaults.h>
#include <vidx/kernels.h>
#include <vidx/topk.h>

#ifndef FIXTURE_ABI
#define FIXTURE_ABI VIDX_ABI
#endif

static void scan_segment(const vidx_context *context, const vidx_segment *segment,
                         uint32_t segment_index, const float *query, vidx_topk *top_k) {
    vidx_scorer scorer = vidx_scorer_for(context, query);
    for (uint32_t row = 0; row < segment->items->count; row++)
        if (vidx_has_row(segment->allow, row))
            vidx_topk_offer(top_k,
                            vidx_score(&scorer, vidx_vectors(context, segment->items, row, 1)),
                            segment, segment_index, row);
}

/* ---- test-trained: exhaustive, with 8 items per segment. A segment file copies the model. ---- */

constexpr uint32_t SAMPLE_ROW_COUNT = 4;

static vidx_status train_model(const vidx_context *context, vidx_sampler *sampler,
                               vidx_writer *writer) {
    if (sampler->total < SAMPLE_ROW_COUNT)
        return VIDX_OK;
    const vidx_items *sample;
    VIDX_TRY(sampler->draw(sampler, SAMPLE_ROW_COUNT, &sample));
    return writer->write(writer, vidx_vectors(context, sample, 0, SAMPLE_ROW_COUNT),
                         SAMPLE_ROW_COUNT * vidx_unit_bytes(context->schema));
}

static bool is_first_id_in_variable(const vidx_items *items, const char *variable) {
    const char *id = getenv(variable);
    return id && vidx_item_id(items, 0) == strtoll(id, nullptr, 10);
}

static vidx_status build_segment(const vidx_context *, const vidx_items *items, void **built) {
    if (is_first_id_in_variable(items, "VIDX_TEST_KILL_AT_ID"))
        raise(SIGKILL);
    if (is_first_id_in_variable(items, "VIDX_TEST_STOP_AT_ID")) {
        unsetenv("VIDX_TEST_STOP_AT_ID"); /* only once */
        raise(SIGSTOP);
    }
    *built = nullptr;
    return VIDX_OK;
}

static vidx_status serialize_segment(const vidx_context *context, const void *,
                                     vidx_writer *writer) {
    return context->model ? writer->write(writer, context->model->bytes, context->model->length)
                          : VIDX_OK;
}

static vidx_status open_trained(const vidx_context *context, const vidx_items *,
                                const vidx_file *file, void **state) {
    const vidx_file *model = context->model;
    if (model
            ? model->length != file->length || memcmp(model->bytes, file->bytes, file->length) != 0
            : file->length != 0)
        return VIDX_FAIL(context, VIDX_CORRUPT, "segment file differs from the current model");
    *state = malloc(1); /* leaks unless the host calls close */
    return VIDX_OK;
}

static vidx_status query_segments(const vidx_context *context, const vidx_snapshot *snapshot,
                                  const vidx_query *query) {
    vidx_topk top_k;
    vidx_topk_start(&top_k, context, query);
    const char *fatal_value = getenv("VIDX_TEST_KILL_AT_QUERY");
    for (uint32_t row = 0; row < query->items->count; row++) {
        if (fatal_value &&
            *vidx_vectors(context, query->items, row, 1) == strtof(fatal_value, nullptr))
            raise(SIGKILL);
        for (uint32_t i = 0; i < snapshot->segment_count; i++)
            scan_segment(context, snapshot->segments[i], i,
                         vidx_vectors(context, query->items, row, 1), &top_k);
        VIDX_TRY(vidx_topk_emit(&top_k, row));
    }
    return VIDX_OK;
}

static vidx_action plan_retraining(const vidx_context *context, const vidx_statistics *statistics,
                                   bool *selected_segments) {
    if (statistics->segment_count && statistics->live_items >= SAMPLE_ROW_COUNT &&
        statistics->live_items > 4 * statistics->trained_items)
        return VIDX_RETRAIN;
    return vidx_plan_tiers(context, statistics, selected_segments);
}

#define EXHAUSTIVE_CALLBACKS                                                                       \
    .item_type = VIDX_VECTORS, .metrics = {VIDX_L2, VIDX_COSINE}, .segment_items = 8,              \
    .build = build_segment, .serialize = serialize_segment, .query = query_segments,               \
    .verify = vidx_verify_by_rebuilding

#define EXHAUSTIVE(vtable_size, name, number)                                                      \
    .plugin = {vtable_size, FIXTURE_ABI, VIDX_BACKEND, number, name, nullptr, 0},                  \
    EXHAUSTIVE_CALLBACKS

static const vidx_backend trained = {EXHAUSTIVE(sizeof trained, "test-trained", 1),
                                     .open = open_trained, .close = free, .train = train_model,
                                     .plan = plan_retraining};

/* The vtable ends before the optional entries, so the host must not call `train`. */
static const vidx_backend older = {EXHAUSTIVE(offsetof(vidx_backend, open), "test-older", 1),
                                   .train = train_model};

static const vidx_backend development = {EXHAUSTIVE(sizeof development, "test-development", 0)};

/* ---- test-blocking: exhaustive, with an `open` that waits for the test. ---- */

/* If VIDX_TEST_OPEN_SOCKET holds a socket's descriptor, sends one byte on it, and then blocks until
 * the peer closes. */
static vidx_status open_after_release(const vidx_context *, const vidx_items *, const vidx_file *,
                                      void **state) {
    const char *variable = getenv("VIDX_TEST_OPEN_SOCKET");
    int descriptor = variable ? (int)strtol(variable, nullptr, 10) : -1;
    if (variable && send(descriptor, "", 1, MSG_NOSIGNAL) == 1)
        recv(descriptor, &(char){}, 1, 0);
    *state = nullptr;
    return VIDX_OK;
}

static const vidx_backend blocking = {EXHAUSTIVE(sizeof blocking, "test-blocking", 1),
                                      .open = open_after_release};

/* ---- test-wrapper-1 to 8: each names the next as its child. ---- */

#define WRAPPER(number)                                                                            \
    {.plugin = {sizeof(vidx_backend), FIXTURE_ABI, VIDX_BACKEND, 1, "test-wrapper-" #number,       \
                &child_parameters[(number) - 1], 1},                                               \
     EXHAUSTIVE_CALLBACKS}

#define INNER(child) {"inner", VIDX_CHILD, 0, child, 0, 0, nullptr, ""}

static const vidx_parameter child_parameters[] = {INNER("test-wrapper-2"), INNER("test-wrapper-3"),
                                                  INNER("test-wrapper-4"), INNER("test-wrapper-5"),
                                                  INNER("test-wrapper-6"), INNER("test-wrapper-7"),
                                                  INNER("test-wrapper-8"), INNER("flat")};

static const vidx_backend wrappers[] = {WRAPPER(1), WRAPPER(2), WRAPPER(3), WRAPPER(4),
                                        WRAPPER(5), WRAPPER(6), WRAPPER(7), WRAPPER(8)};

/* ---- extract-letters: counts the letters of a text. ---- */

constexpr uint32_t LETTER_COUNT = 26;

static vidx_status open_letters(const vidx_context *, vidx_extraction *extraction) {
    extraction->dimension = LETTER_COUNT;
    return VIDX_OK;
}

static vidx_status count_letters(const vidx_context *context, void *, const void *bytes,
                                 size_t length, vidx_features *features) {
    float *counts;
    VIDX_ALLOCATE(context, counts, LETTER_COUNT);
    memset(counts, 0, LETTER_COUNT * sizeof *counts);
    for (const char *letter = bytes; length--; letter++)
        if (*letter >= 'a' && *letter <= 'z')
            counts[*letter - 'a']++;
    *features = (vidx_features){1, (const uint8_t *)counts, nullptr};
    return VIDX_OK;
}

static const vidx_extractor letters = {
    .plugin = {sizeof letters, FIXTURE_ABI, VIDX_EXTRACTOR, 1, "extract-letters", nullptr, 0},
    .item_type = VIDX_VECTORS,
    .suffixes = "txt",
    .open = open_letters,
    .extract = count_letters,
    .extract_text = count_letters,
};

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    static const vidx_plugin *const plugins[] = {
        &trained.plugin, &older.plugin, &development.plugin, &blocking.plugin, &letters.plugin};
    size_t count = sizeof plugins / sizeof(const vidx_plugin *);
    if (index < count)
        return plugins[index];
    return index - count < sizeof wrappers / sizeof *wrappers ? &wrappers[index - count].plugin
                                                              : nullptr;
}
