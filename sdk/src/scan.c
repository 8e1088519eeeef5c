/* Let q and x decode to Q and X, with |q - Q| <= e and |x - X| <= f. Then
 *
 *   |q - x| >= |Q - X| - e - f     and     q . x <= Q . X + (|Q| + e) f + e |X|.
 *
 * Under cosine both are first normalized, so that |q - x|^2 = 2 - 2 cos. */
#include <float.h>
#include <math.h>
#include <vidx/scan.h>

constexpr int PANEL_ROWS = VIDX_BYTE_PANEL;
static_assert(VIDX_SKETCH_ROWS == PANEL_ROWS, "the host must allocate sketches in full panels");

/* A relative bound on the kernel's five float32 roundings, and on those of the reference score. */
constexpr double TOLERANCE = 0x1p-20;

/* Stored after a panel's codes. A row's *product* with a query is |X|^2 - 2 Q . X, without the
 * first term under the inner product metric. */
typedef struct panel_footer {
    float steps[PANEL_ROWS], biases[PANEL_ROWS], errors[PANEL_ROWS];
    float max_error, max_norm;
} panel_footer;

static size_t get_depth(const vidx_context *context) {
    return vidx_round_up(context->schema->dimension, 4);
}

uint32_t vidx_sketch_bytes(const vidx_context *context) {
    return (uint32_t)(get_depth(context) + vidx_divide_up(sizeof(panel_footer), PANEL_ROWS));
}

static float round_up_to_float(double value) {
    return (float)(value + fabs(value) * TOLERANCE) + FLT_MIN;
}

/* A vector whose float32 products could overflow or underflow decodes to zero. Its error bound is
 * then at least its norm, so it is scored in full whenever it can be a result. */
static vidx_coded_vector quantize_vector(const vidx_scorer *vector, int code_limit, int zero_point,
                                         uint8_t *codes) {
    const vidx_kernels *kernels = vector->kernels;
    double scale = vector->metric == VIDX_COSINE ? 1 / sqrt(vector->squared_norm) : 1;
    float max_magnitude = kernels->largest(vector->query, 1, vector->dimension, 0);
    if (max_magnitude < 0x1p-40f || max_magnitude > 0x1p50f)
        return (vidx_coded_vector){.error = max_magnitude * sqrt(vector->dimension) * scale *
                                            (1 + TOLERANCE)};
    vidx_quantised quantized = kernels->quantise(vector->query, vector->dimension, max_magnitude,
                                                 code_limit, zero_point, codes);
    float step = (float)(quantized.step * scale);
    double norm = step * sqrt(quantized.squares);
    return (vidx_coded_vector){step, quantized.sum, norm,
                               quantized.error * scale + TOLERANCE * norm};
}

vidx_status vidx_sketch(const vidx_context *context, const vidx_items *items, uint32_t first,
                        uint8_t *sketches) {
    size_t depth = get_depth(context), row_bytes = vidx_sketch_bytes(context);
    float *scratch;
    uint8_t *codes;
    VIDX_ALLOCATE(context, scratch, depth);
    VIDX_ALLOCATE(context, codes, depth);
    memset(codes, 0, depth);
    for (uint32_t row = first; row < items->count; row++) {
        uint32_t column = row % PANEL_ROWS;
        uint8_t *panel = sketches + (row - column) * row_bytes;
        panel_footer *footer = (panel_footer *)(panel + PANEL_ROWS * depth);
        if (!column)
            memset(panel, 0, PANEL_ROWS * row_bytes);
        vidx_scorer item =
            vidx_scorer_for(context, vidx_scored_vector(context, items, row, scratch));
        vidx_coded_vector quantized = quantize_vector(&item, INT8_MAX, VIDX_CODE_ZERO, codes);
        vidx_put_byte_column(panel, depth, column, codes, depth);
        footer->steps[column] = -2 * quantized.step;
        footer->biases[column] =
            item.metric == VIDX_IP ? 0 : (float)(quantized.norm * quantized.norm * (1 - TOLERANCE));
        footer->errors[column] = round_up_to_float(quantized.error);
        footer->max_error = fmaxf(footer->max_error, footer->errors[column]);
        footer->max_norm = fmaxf(footer->max_norm, round_up_to_float(quantized.norm));
    }
    return VIDX_OK;
}

vidx_status vidx_scanner_make(const vidx_context *context, const vidx_query *query,
                              vidx_scanner *scanner) {
    size_t depth = get_depth(context),
           query_count = vidx_min(VIDX_SCAN_QUERIES, query->items->count);
    scanner->context = context;
    scanner->query = query;
    VIDX_ALLOCATE(context, scanner->room, depth + query_count * (depth + depth / sizeof(float)));
    float *next_buffer = scanner->room + depth;
    for (vidx_scan_probe *probe = scanner->probes; probe < scanner->probes + query_count; probe++) {
        vidx_topk_start(&probe->best, context, query);
        probe->room = next_buffer;
        probe->codes = memset(next_buffer + depth, 0, depth);
        next_buffer += depth + depth / sizeof(float);
    }
    return VIDX_OK;
}

/* Converts the collector's limit to a distance from the decoded query. */
static void update_threshold(vidx_scan_probe *probe) {
    double limit = probe->best.limit;
    double squared_distance = probe->scorer.metric == VIDX_COSINE ? 2 + 2 * limit + 0x1p-30 : limit;
    probe->reach =
        sqrt(squared_distance > 0 ? squared_distance : 0) * (1 + TOLERANCE) + probe->coded.error;
}

/* Returns the maximum product of a result whose error is at most `error` and whose norm is at most
 * `norm`. */
static float get_product_limit(const vidx_scan_probe *probe, double error, double norm) {
    const vidx_coded_vector *query = &probe->coded;
    double distance = probe->reach + error;
    double limit =
        probe->scorer.metric == VIDX_IP
            ? 2 * (probe->best.limit + (query->norm + query->error) * error + query->error * norm)
            : distance * distance - query->norm * query->norm * (1 - TOLERANCE);
    return isnan(limit) ? INFINITY : round_up_to_float(limit);
}

/* Returns the number of rows that were scored in full. */
static size_t search_panel(const vidx_scanner *scanner, vidx_scan_probe *probe,
                           const vidx_segment *segment, uint32_t segment_index, uint32_t first,
                           const panel_footer *footer, const float *products) {
    uint32_t candidates[PANEL_ROWS + VIDX_SPARE_LANES];
    size_t evaluated_count = 0;
    size_t count = probe->scorer.kernels->places_between(
        products, PANEL_ROWS, -INFINITY,
        get_product_limit(probe, footer->max_error, footer->max_norm), candidates);
    for (const uint32_t *column = candidates; column < candidates + count; column++) {
        uint32_t row = first + *column;
        if (row >= segment->items->count || !vidx_has_row(segment->allow, row) ||
            products[*column] > get_product_limit(probe, footer->errors[*column], footer->max_norm))
            continue;
        const float *vector =
            vidx_scored_vector(scanner->context, segment->items, row, scanner->room);
        double score = vidx_score(&probe->scorer, vector);
        evaluated_count++;
        if (probe->best.sign * score > probe->best.limit)
            continue;
        vidx_scan_admit_waiting(probe);
        vidx_topk_offer(&probe->best, score, segment, segment_index, row);
        update_threshold(probe);
    }
    return evaluated_count;
}

void vidx_scanner_load(vidx_scanner *scanner, size_t group_index) {
    const vidx_items *queries = scanner->query->items;
    scanner->first = (uint32_t)group_index * VIDX_SCAN_QUERIES;
    scanner->count = (uint32_t)vidx_min(VIDX_SCAN_QUERIES, queries->count - scanner->first);
    for (uint32_t i = 0; i < scanner->count; i++) {
        vidx_scan_probe *probe = &scanner->probes[i];
        probe->scorer =
            vidx_scorer_for(scanner->context, vidx_scored_vector(scanner->context, queries,
                                                                 scanner->first + i, probe->room));
        probe->coded =
            quantize_vector(&probe->scorer, VIDX_ROW_CODE_LIMIT, 0, (uint8_t *)probe->codes);
        probe->waiting_count = 0;
    }
}

void vidx_scan(vidx_scanner *scanner, const vidx_segment *segment, uint32_t segment_index,
               const uint8_t *sketches) {
    const vidx_context *context = scanner->context;
    size_t depth = get_depth(context), row_bytes = vidx_sketch_bytes(context), evaluated_count = 0,
           query_count = scanner->count;
    vidx_byte_row rows[VIDX_SCAN_QUERIES];
    for (size_t i = 0; i < query_count; i++) {
        vidx_scan_probe *probe = &scanner->probes[i];
        rows[i] =
            (vidx_byte_row){probe->codes, probe->coded.step, vidx_code_offset(probe->coded.sum)};
        update_threshold(probe);
    }
    for (uint32_t first = 0; first < segment->items->count; first += PANEL_ROWS) {
        if (segment->allow && !segment->allow[first / PANEL_ROWS])
            continue;
        const uint8_t *codes = sketches + first * row_bytes;
        const panel_footer *footer = (const panel_footer *)(codes + PANEL_ROWS * depth);
        vidx_byte_columns panel = {codes, footer->steps, footer->biases, PANEL_ROWS,
                                   (uint32_t)depth};
        float products[VIDX_SCAN_QUERIES][PANEL_ROWS];
        vidx_kernels_at(context->simd)->byte_products(&panel, rows, query_count, products[0]);
        for (size_t i = 0; i < query_count; i++)
            evaluated_count += search_panel(scanner, &scanner->probes[i], segment, segment_index,
                                            first, footer, products[i]);
    }
    context->host->count(context, segment->allowed * query_count, evaluated_count);
}
