/* hnsw: a graph index that wraps hnswlib. It builds against the installed SDK alone.
 *
 * The segment file holds only the links. hnswlib stores each vector next to its links, so opening a
 * segment copies the host's stored vectors into a new graph. */
#include <hnswlib/hnswlib.h>

#include <cmath>
#include <memory>
#include <vidx/defaults.h>
#include <vidx/kernels.h>
#include <vidx/topk.h>

namespace {

constexpr char magic[] = "VIDXHNSW";
constexpr uint32_t format_version = 1;
constexpr uint32_t max_level = 64;

enum { M, EF_CONSTRUCTION, EF };

const vidx_parameter parameters[] = {
    {"m", VIDX_INTEGER, 0, "16", 2, 256, nullptr,
     "Links of a node on the upper levels; the lowest has twice as many"},
    {"ef_construction", VIDX_INTEGER, 0, "200", 1, 1e5, nullptr, "Candidates kept while inserting"},
    {"ef", VIDX_INTEGER, VIDX_QUERY_TIME, "64", 1, 1e6, nullptr,
     "Candidates kept while searching; more is slower and raises recall"},
};

/* hnswlib's own kernels are selected at compile time, and round differently at each vector width.
 * This function is selected at run time, and always adds in the same order. */
#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
float compute_cost(const float *a, const float *b, size_t dimension, bool is_inner_product) {
    constexpr size_t lane_count = 32;
    float sums[lane_count] = {};
    const auto term = [&](size_t i) {
        return is_inner_product ? -a[i] * b[i] : (a[i] - b[i]) * (a[i] - b[i]);
    };
    size_t i = 0;
    for (; i + lane_count <= dimension; i += lane_count)
        for (size_t lane = 0; lane < lane_count; lane++)
            sums[lane] += term(i + lane);
    float remainder_sum = 0;
    for (; i < dimension; i++)
        remainder_sum += term(i);
    for (size_t half = lane_count / 2; half; half /= 2)
        for (size_t lane = 0; lane < half; lane++)
            sums[lane] += sums[lane + half];
    return sums[0] + remainder_sum;
}

struct metric_space final : hnswlib::SpaceInterface<float> {
    const vidx_kernels *kernels;
    size_t dimension;
    vidx_metric metric;

    explicit metric_space(const vidx_context *context)
        : kernels(vidx_kernels_at(context->simd)), dimension(context->schema->dimension),
          metric(context->schema->metric) {}

    static float compute_distance(const void *left, const void *right, const void *parameter) {
        const auto *self = static_cast<const metric_space *>(parameter);
        return compute_cost(static_cast<const float *>(left), static_cast<const float *>(right),
                            self->dimension, self->metric == VIDX_IP);
    }

    /* Under cosine, the graph holds unit vectors. */
    void transform_vector(const float *vector, void *out) const {
        const double factor =
            metric == VIDX_COSINE ? 1 / std::sqrt(kernels->dot(vector, vector, dimension)) : 1;
        for (size_t i = 0; i < dimension; i++)
            static_cast<float *>(out)[i] = static_cast<float>(vector[i] * factor);
    }

    size_t get_data_size() override {
        return dimension * sizeof(float);
    }
    hnswlib::DISTFUNC<float> get_dist_func() override {
        return compute_distance;
    }
    void *get_dist_func_param() override {
        return this;
    }
};

struct segment_graph {
    metric_space space;
    hnswlib::HierarchicalNSW<float> nodes;

    segment_graph(const vidx_context *context, uint32_t row_count)
        : space(context), nodes(&space, row_count, context->values[M].integer,
                                context->values[EF_CONSTRUCTION].integer) {
        nodes.setEf(1); /* each search passes its own ef, so concurrent searches can differ */
    }

    size_t get_max_links(uint32_t level) const {
        return level ? nodes.maxM_ : nodes.maxM0_;
    }
};

/* Converts exceptions to a status, because none may propagate into the host. */
template <typename Function>
vidx_status catch_exceptions(const vidx_context *context, const Function &function) try {
    return function();
} catch (const std::exception &error) {
    return VIDX_FAIL(context, VIDX_NO_MEMORY, "hnswlib: %s", error.what());
}

/* The file is one section of u32: the entry node; then for each node its level, and for each of its
 * levels a count and that many links. */
vidx_status build_segment(const vidx_context *context, const vidx_items *items, void **built) {
    return catch_exceptions(context, [&] {
        segment_graph graph(context, items->count);
        std::vector<float> vector(graph.space.dimension);
        /* One thread, since the graph depends on the order of insertion. */
        for (uint32_t row = 0; row < items->count; row++) {
            graph.space.transform_vector(vidx_vectors(context, items, row, 1), vector.data());
            graph.nodes.addPoint(vector.data(), row);
            VIDX_TRY(context->host->progress(context, row, items->count));
        }
        std::vector<uint32_t> words = {graph.nodes.enterpoint_node_};
        for (uint32_t row = 0; row < items->count; row++) {
            words.push_back(graph.nodes.element_levels_[row]);
            for (int level = 0; level <= graph.nodes.element_levels_[row]; level++) {
                uint32_t *list = graph.nodes.get_linklist_at_level(row, level);
                words.insert(words.end(), list, list + 1 + graph.nodes.getListCount(list));
            }
        }
        /* *built has no destructor, so it must be in host memory. */
        vidx_section *section;
        uint32_t *host_words;
        VIDX_ALLOCATE(context, section, 1);
        VIDX_ALLOCATE(context, host_words, words.size());
        std::copy(words.begin(), words.end(), host_words);
        *section = {host_words, words.size() * sizeof *host_words};
        *built = section;
        return VIDX_OK;
    });
}

vidx_status serialize_segment(const vidx_context *, const void *built, vidx_writer *writer) {
    return vidx_write_sections(writer, magic, format_version,
                               static_cast<const vidx_section *>(built), 1);
}

bool read_links(const uint32_t *word, const uint32_t *end, uint32_t row_count,
                segment_graph &graph) {
    auto &nodes = graph.nodes;
    if (word == end || (nodes.enterpoint_node_ = *word++) >= row_count)
        return false;
    for (uint32_t row = 0; row < row_count; row++) {
        if (word == end || *word > max_level)
            return false;
        const uint32_t top_level = *word++;
        /* hnswlib frees these. It also prefetches from the word after a list. */
        if (top_level && !(nodes.linkLists_[row] = static_cast<char *>(calloc(
                               top_level * nodes.size_links_per_element_ + sizeof *word, 1))))
            throw std::bad_alloc();
        nodes.element_levels_[row] = static_cast<int>(top_level);
        nodes.cur_element_count++;
        for (uint32_t level = 0; level <= top_level; word += 1 + *word, level++) {
            if (word == end || *word > graph.get_max_links(level) || *word >= end - word)
                return false;
            uint32_t *list = nodes.get_linklist_at_level(row, static_cast<int>(level));
            std::fill(std::copy(word, word + 1 + *word, list),
                      list + 1 + graph.get_max_links(level), 0);
        }
    }
    nodes.maxlevel_ = nodes.element_levels_[nodes.enterpoint_node_];
    return word == end;
}

bool has_valid_links(segment_graph &graph) {
    auto &nodes = graph.nodes;
    for (uint32_t row = 0; row < nodes.cur_element_count; row++) {
        for (int level = 0; level <= nodes.element_levels_[row]; level++) {
            const uint32_t *list = nodes.get_linklist_at_level(row, level);
            for (uint32_t i = 1; i <= *list; i++)
                if (list[i] >= nodes.cur_element_count || nodes.element_levels_[list[i]] < level)
                    return false;
        }
    }
    return true;
}

vidx_status open_segment(const vidx_context *context, const vidx_items *items,
                         const vidx_file *file, void **state) {
    vidx_section section;
    VIDX_TRY(vidx_read_sections(context, file, magic, format_version, &section, 1));
    return catch_exceptions(context, [&] {
        auto graph = std::make_unique<segment_graph>(context, items->count);
        const auto *words = static_cast<const uint32_t *>(section.bytes);
        // NOLINTNEXTLINE(bugprone-sizeof-expression): section.length is in bytes
        if (!read_links(words, words + section.length / sizeof *words, items->count, *graph) ||
            !has_valid_links(*graph))
            return VIDX_FAIL(context, VIDX_CORRUPT,
                             "graph has a link, level or link count that is invalid for %u nodes",
                             items->count);
        for (uint32_t row = 0; row < items->count; row++) {
            graph->space.transform_vector(vidx_vectors(context, items, row, 1),
                                          graph->nodes.getDataByInternalId(row));
            graph->nodes.setExternalLabel(row, row);
        }
        *state = graph.release();
        return VIDX_OK;
    });
}

void close_segment(void *state) {
    delete static_cast<segment_graph *>(state);
}

/* Returns the best k allowed rows that a graph search finds. This version of hnswlib cannot filter,
 * so ef is multiplied by row_count / allowed. Returns all allowed rows if that would cost more than
 * a scan, or if the search finds fewer than k. */
std::vector<uint32_t> find_candidates(const vidx_context *context, const vidx_segment *segment,
                                      const float *query, size_t k) {
    const auto &graph = *static_cast<const segment_graph *>(segment->file->state);
    const size_t row_count = segment->items->count;
    std::vector<uint32_t> candidates;
    const size_t ef = vidx_max(k, context->values[EF].integer) * row_count / segment->allowed;
    if (ef < segment->allowed) {
        std::vector<float> transformed_query(graph.space.dimension);
        graph.space.transform_vector(query, transformed_query.data());
        for (auto nearest = graph.nodes.searchKnn(transformed_query.data(), ef); !nearest.empty();
             nearest.pop())
            if (vidx_has_row(segment->allow, nearest.top().second))
                candidates.push_back(nearest.top().second);
    }
    if (candidates.size() >= k) {
        candidates.erase(candidates.begin(),
                         candidates.end() - static_cast<ptrdiff_t>(k)); /* ordered farthest first */
        return candidates;
    }
    candidates.clear();
    for (uint32_t row = 0; row < row_count; row++)
        if (vidx_has_row(segment->allow, row))
            candidates.push_back(row);
    return candidates;
}

struct search_context {
    const vidx_context *context;
    const vidx_snapshot *snapshot;
    const vidx_query *query;
};

vidx_status search_one_query(void *argument, size_t row, uint32_t) {
    const search_context &self = *static_cast<const search_context *>(argument);
    const vidx_context *context = self.context;
    const vidx_scorer scorer =
        vidx_scorer_for(context, vidx_vectors(context, self.query->items, row, 1));
    vidx_topk topk;
    vidx_topk_start(&topk, context, self.query);
    return catch_exceptions(context, [&] {
        for (uint32_t segment_index = 0; segment_index < self.snapshot->segment_count;
             segment_index++) {
            const vidx_segment *segment = self.snapshot->segments[segment_index];
            if (!segment->allowed)
                continue;
            for (const uint32_t candidate_row :
                 find_candidates(context, segment, scorer.query, self.query->k))
                vidx_topk_offer(
                    &topk,
                    vidx_score(&scorer, vidx_vectors(context, segment->items, candidate_row, 1)),
                    segment, segment_index, candidate_row);
        }
        return vidx_topk_emit(&topk, row);
    });
}

vidx_status search_snapshot(const vidx_context *context, const vidx_snapshot *snapshot,
                            const vidx_query *query) {
    search_context self = {context, snapshot, query};
    return vidx_parallel_for(context, query->items->count, search_one_query, &self);
}

const vidx_backend backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 1, "hnsw", parameters,
               std::size(parameters)},
    .item_type = VIDX_VECTORS,
    .metrics = {VIDX_L2, VIDX_IP, VIDX_COSINE},
    .segment_items = 1 << 22,
    .build = build_segment,
    .serialize = serialize_segment,
    .query = search_snapshot,
    .verify = vidx_verify_by_rebuilding,
    .open = open_segment,
    .close = close_segment,
};

} // namespace

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &backend.plugin : nullptr;
}
