#include "llm/expand.h"

#include "llm/chat.h"

/* The usual constant of reciprocal rank fusion. Lists are at least this deep, so that an item just
 * outside the best k of every list can still win. */
constexpr int RANK_OFFSET = 60;

static const char *const car_examples[] = {"a red automobile", "a crimson vehicle on a road",
                                           "a parked scarlet sedan", "a shiny red sports car",
                                           nullptr};
static const char *const children_examples[] = {"children at play", "boys and girls playing a game",
                                                "young kids having fun", "children on a playground",
                                                nullptr};

static const char *join_examples(const char *const *lines, size_t count) {
    const char *text = *lines;
    for (size_t i = 1; i < count && lines[i]; i++)
        text = format_string("%s\n%s", text, lines[i]);
    return text;
}

static vidx_status request_expansions(chat_endpoint *model, const char *text, size_t count,
                                      json_t *texts) {
    const char *instructions = format_string(
        "You reword queries for a photo search. Reply with %zu different short descriptions of "
        "photos that match the user's query, one on each line, and with nothing else.",
        count);
    json_auto_t *request = json_pack("{sf}", "temperature", 0.7), *message = nullptr;
    /* Small models follow examples far better than instructions. */
    const char *turns[] = {instructions,
                           "a red car",
                           join_examples(car_examples, count),
                           "kids playing",
                           join_examples(children_examples, count),
                           text,
                           nullptr};
    TRY(request_chat_completion(model, turns, request, &message));
    read_expansions(message, count + 1, texts);
    return json_array_size(texts) > 1 ? VIDX_OK
                                      : fail(VIDX_BAD_INPUT, "the model gave no paraphrase%s",
                                             describe_incomplete_message(message));
}

typedef struct rank_fusion {
    vidx_hit *hits;
    size_t count;
} rank_fusion;

static vidx_status add_ranks(void *user_data, const vidx_answer *result) {
    rank_fusion *self = user_data;
    for (size_t i = 0; i < result->count; i++) {
        vidx_hit hit = {.score = 1 / (double)(RANK_OFFSET + i + 1), .id = result->hits[i].id};
        APPEND(&process_arena, self->hits, self->count, hit);
    }
    return VIDX_OK;
}

static int compare_by_score(const void *left, const void *right) {
    const vidx_hit *a = left, *b = right;
    return a->score != b->score ? COMPARE(b->score, a->score) : COMPARE(a->id, b->id);
}

/* An item's terms are summed in order of size, so that equal ranks give equal sums. */
static int compare_by_id(const void *left, const void *right) {
    const vidx_hit *a = left, *b = right;
    return a->id != b->id ? COMPARE(a->id, b->id) : compare_by_score(a, b);
}

static void fuse_ranks(rank_fusion *self) {
    size_t distinct_count = 0;
    if (!self->count)
        return;
    qsort(self->hits, self->count, sizeof *self->hits, compare_by_id);
    for (size_t i = 0; i < self->count; i++) {
        if (distinct_count && self->hits[distinct_count - 1].id == self->hits[i].id)
            self->hits[distinct_count - 1].score += self->hits[i].score;
        else
            self->hits[distinct_count++] = self->hits[i];
    }
    qsort(self->hits, self->count = distinct_count, sizeof *self->hits, compare_by_score);
}

static vidx_status search_fused(vidx_index *index, const json_t *query_texts,
                                vidx_search_options options, rank_fusion *fusion,
                                vidx_search_report *report) {
    const char *texts[MAX_EXPANSIONS + 1];
    vidx_queries queries = {sizeof queries, .texts = texts, .count = json_array_size(query_texts)};
    for (size_t i = 0; i < queries.count; i++) {
        texts[i] = json_string_value(json_array_get(query_texts, i));
        if (i)
            print_message("Also searching for: %s", texts[i]);
    }
    uint64_t k = options.k ? options.k : options.has_radius ? INT64_MAX : VIDX_DEFAULT_K;
    options.k = k > RANK_OFFSET ? k : RANK_OFFSET;
    TRY(vidx_search(index, &queries, &options, add_ranks, fusion, report));
    fuse_ranks(fusion);
    fusion->count = fusion->count < k ? fusion->count : k;
    return VIDX_OK;
}

static vidx_status ignore_result(void *, const vidx_answer *) {
    return VIDX_OK;
}

vidx_status search_expanded(const invocation *call, string_list texts, size_t expansion_count,
                            const vidx_search_options *options, vidx_receiver callback,
                            void *user_data, vidx_search_report *report) {
    chat_endpoint model;
    TRY(load_chat_endpoint(call, &model));
    for (size_t i = 0; i < texts.count; i++) {
        vidx_queries original_query = {sizeof original_query, .texts = &texts.strings[i],
                                       .count = 1};
        json_auto_t *query_texts = json_pack("[o]", make_json_string(texts.strings[i]));
        rank_fusion fusion = {};
        /* Validates first, so that no text is sent to the model for an invalid search. */
        if (i == 0)
            TRY(vidx_search(call->index, &original_query, options, ignore_result, nullptr,
                            nullptr));
        vidx_status status =
            request_expansions(&model, texts.strings[i], expansion_count, query_texts);
        if (status != VIDX_OK) {
            print_warning("searching with the original text alone, as %s",
                          take_error_message(status));
            TRY(vidx_search(call->index, &original_query, options, callback, user_data, report));
            continue;
        }
        TRY(search_fused(call->index, query_texts, *options, &fusion, report));
        TRY(callback(user_data, &(vidx_answer){i, texts.strings[i], fusion.hits, fusion.count}));
    }
    return VIDX_OK;
}
