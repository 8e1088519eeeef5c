/* Searches a batch: votes and matches for each query, then does the same for its best neighbors,
 * the expansion photos. A photo that overlaps the same region of an expansion photo probably
 * overlaps the query too, even if its own matches are too few to exceed chance in a large index. An
 * expansion photo is usually another query of the batch, and then costs nothing. */
#include "v2.h"

#include <math.h>
#include <stdlib.h>
#include <vidx/workers.h>

constexpr int MAX_EXPANSIONS = 4;
constexpr int EXPANSION_SHORTLIST = 20;

/* A propagated score is the lower of the two links' scores, times BASE_WEIGHT + OVERLAP_WEIGHT * f.
 * f is the overlap coefficient of the cells that the two links match in the expansion photo. */
constexpr double BASE_WEIGHT = 0.1;
constexpr double OVERLAP_WEIGHT = 0.3;

/* A query or an expansion photo. */
typedef struct graph_node {
    lsh2_photo photo;
    uint32_t link_count; /* before voting, the maximum */
    lsh2_link *links;    /* in order of votes */
    const lsh2_link *expansions[MAX_EXPANSIONS + 1];
    uint32_t expansion_count;
} graph_node;

typedef struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
    const uint32_t *first_photo;
    vidx_query vote_query, merged_vote_query;
    uint32_t expansion_link_count; /* an expansion photo's leading links that propagate scores */
    vidx_workers workers;
    graph_node *nodes, *voting_nodes;
    graph_node **node_of_photo; /* for each photo, or null */
} search_context;

typedef struct workspace {
    lsh2_vote_accumulator *accumulator;
    vidx_topk unique_hits, copy_hits, merged_votes, best;
    lsh2_matcher matcher;
} workspace;

typedef struct propagated_hits {
    vidx_hit hits[MAX_EXPANSIONS * EXPANSION_SHORTLIST];
    size_t count;
} propagated_hits;

static vidx_status init_workspace(void *argument, void *worker_state) {
    const search_context *self = argument;
    workspace *state = worker_state;
    vidx_topk_start(&state->unique_hits, self->context, &self->vote_query);
    vidx_topk_start(&state->copy_hits, self->context, &self->vote_query);
    vidx_topk_start(&state->merged_votes, self->context, &self->merged_vote_query);
    vidx_topk_start(&state->best, self->context, self->query);
    lsh2_init_matcher(&state->matcher, self->context);
    return lsh2_create_vote_accumulator(self->context, self->snapshot, self->first_photo,
                                        &state->accumulator);
}

static vidx_features get_hit_features(const search_context *self, vidx_hit hit) {
    return vidx_feature_set(self->context, self->snapshot->segments[hit.segment]->items, hit.row);
}

static vidx_status store_links(const vidx_query *query, uint32_t row, const vidx_hit *hits,
                               size_t count) {
    const search_context *self = query->receiver;
    const vidx_context *context = self->context;
    graph_node *node = &self->voting_nodes[row];
    node->link_count = (uint32_t)vidx_min(count, node->link_count);
    VIDX_ALLOCATE(context, node->links, node->link_count);
    for (size_t i = 0; i < node->link_count; i++) {
        lsh2_link *link = &node->links[i];
        *link = (lsh2_link){.hit = hits[i], .source = &node->photo};
        link->target.number = self->first_photo[hits[i].segment] + hits[i].row;
        link->target.features = get_hit_features(self, hits[i]);
        link->order = lsh2_compare_features(context, node->photo.features, link->target.features);
        /* An indexed query takes its number in the index, so that each pair is matched once. */
        if (!link->order)
            node->photo.number = link->target.number;
    }
    return VIDX_OK;
}

static void move_hits(vidx_topk *destination, vidx_topk *source) {
    vidx_topk_settle(source);
    vidx_topk_merge(destination, source);
    vidx_topk_clear(source);
}

/* Photos with many copies have a separate shortlist, so that they displace no other photo. */
static vidx_status build_shortlist(void *argument, size_t row, void *worker_state) {
    const search_context *self = argument;
    workspace *state = worker_state;
    lsh2_collect_votes(state->accumulator, self->voting_nodes[row].photo.features,
                       &state->unique_hits, &state->copy_hits);
    move_hits(&state->merged_votes, &state->unique_hits);
    move_hits(&state->merged_votes, &state->copy_hits);
    return vidx_topk_emit(&state->merged_votes, (uint32_t)row);
}

static vidx_status link_nodes(search_context *self, graph_node *first, graph_node *end) {
    bool is_query = first == self->nodes;
    self->voting_nodes = first;
    VIDX_TRY(vidx_workers_run(&self->workers, (size_t)(end - first), build_shortlist));
    size_t total = 0;
    for (const graph_node *node = first; node < end; node++)
        total += node->link_count;
    lsh2_link **links;
    VIDX_ALLOCATE(self->context, links, total);
    total = 0;
    for (graph_node *node = first; node < end; node++) {
        self->node_of_photo[node->photo.number] = node;
        for (uint32_t i = 0; i < node->link_count; i++)
            if (is_query || node->links[i].order) /* no score propagates to a copy */
                links[total++] = &node->links[i];
    }
    return lsh2_match_links(self->context, links, total);
}

static void select_expansions(graph_node *query) {
    for (const lsh2_link *link = query->links; link < query->links + query->link_count; link++) {
        if (!link->order || link->hit.evidence < MIN_SIGNIFICANT_MATCHES)
            continue;
        uint32_t index = query->expansion_count;
        for (; index && query->expansions[index - 1]->hit.score < link->hit.score; index--)
            query->expansions[index] = query->expansions[index - 1];
        query->expansions[index] = link;
        query->expansion_count += query->expansion_count < MAX_EXPANSIONS;
    }
}

static vidx_hit *find_propagated_hit(propagated_hits *propagated, int64_t id) {
    for (vidx_hit *hit = propagated->hits; hit < propagated->hits + propagated->count; hit++)
        if (hit->id == id)
            return hit;
    return nullptr;
}

/* A photo keeps the largest of its propagated scores. */
static void propagate_score(const lsh2_link *first_hop, const lsh2_link *second_hop,
                            propagated_hits *propagated) {
    uint64_t min_cell_count = vidx_min(__builtin_popcountll(first_hop->target_cells),
                                       __builtin_popcountll(second_hop->source_cells));
    double shared_fraction =
        __builtin_popcountll(first_hop->target_cells & second_hop->source_cells) /
        (double)vidx_max(min_cell_count, 1);
    vidx_hit *propagated_hit = find_propagated_hit(propagated, second_hop->hit.id);
    if (!propagated_hit) {
        propagated_hit = &propagated->hits[propagated->count++];
        *propagated_hit =
            (vidx_hit){0, second_hop->hit.id, second_hop->hit.segment, second_hop->hit.row, 0, 0};
    }
    propagated_hit->score =
        fmax(propagated_hit->score, fmin(first_hop->hit.score, second_hop->hit.score) *
                                        (BASE_WEIGHT + OVERLAP_WEIGHT * shared_fraction));
}

static void offer_hit(const search_context *self, workspace *state, vidx_hit hit) {
    hit.evidence += !hit.evidence; /* votes or propagation alone count as 1 */
    if (hit.evidence >= self->query->min_evidence)
        vidx_topk_push(&state->best, hit);
}

static int compare_scores_descending(const void *left, const void *right) {
    double a = ((const vidx_hit *)left)->score, b = ((const vidx_hit *)right)->score;
    return (a < b) - (a > b);
}

/* Offers the photos that only expansion found. Those that can be results are matched for their
 * evidence; their scores stay, so that the ranking does not depend on which ones were matched. */
static void offer_unmatched_hits(const search_context *self, workspace *state,
                                 const graph_node *query, vidx_hit *hits, size_t count) {
    qsort(hits, count, sizeof *hits, compare_scores_descending);
    for (size_t i = 0; i < count; i++) {
        vidx_topk_settle(&state->best);
        if (state->best.sign * hits[i].score > state->best.limit)
            return;
        hits[i].evidence = lsh2_count_evidence(
            self->context, &state->matcher, query->photo.features, get_hit_features(self, hits[i]));
        offer_hit(self, state, hits[i]);
    }
}

static vidx_status emit_results(void *argument, size_t row, void *worker_state) {
    const search_context *self = argument;
    workspace *state = worker_state;
    const graph_node *query = &self->nodes[row];
    propagated_hits propagated = {.count = 0};
    for (size_t i = 0; i < query->expansion_count; i++) {
        const graph_node *expansion = self->node_of_photo[query->expansions[i]->target.number];
        for (size_t j = 0; j < vidx_min(expansion->link_count, self->expansion_link_count); j++)
            if (expansion->links[j].order)
                propagate_score(query->expansions[i], &expansion->links[j], &propagated);
    }
    for (size_t i = 0; i < query->link_count; i++) {
        vidx_hit hit = query->links[i].hit,
                 *propagated_hit = find_propagated_hit(&propagated, hit.id);
        if (propagated_hit) {
            hit.score += propagated_hit->score;
            *propagated_hit = propagated.hits[--propagated.count];
        }
        offer_hit(self, state, hit);
    }
    offer_unmatched_hits(self, state, query, propagated.hits, propagated.count);
    return vidx_topk_emit(&state->best, (uint32_t)row);
}

/* Appends a node at *end for each expansion photo of `query` that has none. */
static void add_expansion_nodes(search_context *self, graph_node *query, graph_node **end) {
    select_expansions(query);
    for (size_t i = 0; i < query->expansion_count; i++) {
        lsh2_photo expansion = query->expansions[i]->target;
        if (!self->node_of_photo[expansion.number]) {
            **end = (graph_node){expansion, .link_count = self->expansion_link_count};
            self->node_of_photo[expansion.number] = (*end)++;
        }
    }
}

vidx_status lsh2_query(const vidx_context *context, const vidx_snapshot *snapshot,
                       const vidx_query *query) {
    uint32_t *first_photo, query_count = query->items->count;
    uint64_t shortlist_size = vidx_max(context->values[SHORTLIST].integer, query->k);
    VIDX_ALLOCATE(context, first_photo, snapshot->segment_count + 1);
    first_photo[0] = 0;
    for (uint32_t i = 0; i < snapshot->segment_count; i++)
        first_photo[i + 1] = first_photo[i] + snapshot->segments[i]->items->count;
    uint32_t photo_count = first_photo[snapshot->segment_count];
    search_context self = {context,
                           snapshot,
                           query,
                           first_photo,
                           .vote_query = {.k = shortlist_size, .radius = -INFINITY},
                           .merged_vote_query = {.k = 2 * shortlist_size,
                                                 .radius = -INFINITY,
                                                 .emit = store_links,
                                                 .receiver = &self},
                           .expansion_link_count = (uint32_t)vidx_min(
                               context->values[SHORTLIST].integer, EXPANSION_SHORTLIST),
                           .workers = {context, sizeof(workspace), init_workspace, &self, nullptr}};
    VIDX_ALLOCATE(context, self.nodes, (size_t)query_count * (1 + MAX_EXPANSIONS));
    VIDX_ALLOCATE(context, self.node_of_photo, (size_t)photo_count + query_count);
    memset(self.node_of_photo, 0, ((size_t)photo_count + query_count) * sizeof(graph_node *));
    for (uint32_t row = 0; row < query_count; row++)
        self.nodes[row] =
            (graph_node){{vidx_feature_set(context, query->items, row), photo_count + row},
                         .link_count = photo_count};
    graph_node *expansions = self.nodes + query_count, *end = expansions;
    VIDX_TRY(link_nodes(&self, self.nodes, expansions));
    for (graph_node *node = self.nodes; node < expansions; node++)
        add_expansion_nodes(&self, node, &end);
    VIDX_TRY(link_nodes(&self, expansions, end));
    return vidx_workers_run(&self.workers, query_count, emit_results);
}
