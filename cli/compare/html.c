/* The report as one self-contained HTML page, without scripts. */
#include "compare/compare.h"

#include <math.h>
#include <openssl/evp.h>

/* ccache 4.7 misses changes to embedded files unless the source mentions __TIME__. */
static const unsigned char report_css[] = {
#embed "report.css" suffix(, 0)
};

constexpr int SHOWN_QUERIES = 6;
constexpr int SHOWN_HITS = 10;
constexpr int THUMBNAIL_SIDE = 160;

constexpr int WIDTH = 560;
constexpr int HEIGHT = 340;
constexpr int LEFT = 70;
constexpr int RIGHT = 36;
constexpr int TOP = 20;
constexpr int BOTTOM = 44;

typedef struct html_page {
    const comparison *comparison;
    FILE *file;
    vidx_index *source;
    int8_t *thumbnail_states; /* for each photo: 0 not tried, 1 embedded, -1 unavailable */
} html_page;

static void print_html_text(FILE *file, const char *text) {
    for (; *text; text++) {
        if (strchr("&<>\"'", *text))
            fprintf(file, "&#%d;", *text);
        else
            putc(*text, file);
    }
}

static void print_element(FILE *file, const char *tag, const char *text) {
    fprintf(file, "<%s>", tag);
    print_html_text(file, text);
    fprintf(file, "</%.*s>\n", (int)strcspn(tag, " "), tag);
}

static const char *get_color(const variant_state *variant) {
    static const char *const colors[] = {"#2f7ed8", "#e8710a", "#1e9e6a",
                                         "#c2479e", "#8463d9", "#a08300"};
    return colors[(size_t)(variant->side - 'A') % COUNT_OF(colors)];
}

static void print_table(const html_page *self, bool shows_differences) {
    const comparison *data = self->comparison;
    size_t columns = shows_differences ? DIFFERENCE_COLUMN_COUNT : RESULT_COLUMN_COUNT;
    fputs("<div class=wide><table><tr>", self->file);
    for (size_t i = 0; i < columns; i++)
        print_element(self->file, "th",
                      (shows_differences ? difference_headings : result_headings)[i]);
    FOR_EACH (variant, data->variants, data->variant_count) {
        const char *texts[RESULT_COLUMN_COUNT];
        if (shows_differences && !variant->differences[SPEED].is_known)
            continue;
        (shows_differences ? format_difference_row : format_result_row)(variant, texts);
        fputs("<tr>", self->file);
        for (size_t i = 0; i < columns; i++)
            print_element(self->file, "td", texts[i]);
    }
    fputs("</table></div>\n", self->file);
}

/* Recall is on the x axis, and the measurement on a logarithmic y axis. */
typedef struct plot_scale {
    measurement kind;
    double unit, min_recall, recall_step, low, high;
} plot_scale;

static plot_scale fit_axes(const comparison *data, measurement kind) {
    plot_scale scale = {kind, kind == SPEED ? 1 : 1e6, 1, 0, INFINITY, -INFINITY};
    FOR_EACH (variant, data->variants, data->variant_count) {
        if (variant->failure)
            continue;
        scale.min_recall = fmin(scale.min_recall, variant->values[RECALL]);
        scale.low = fmin(scale.low, log10(variant->values[kind] * scale.unit) - 0.2);
        scale.high = fmax(scale.high, log10(variant->values[kind] * scale.unit) + 0.2);
    }
    static const double steps[] = {0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2};
    for (size_t i = 0; i < COUNT_OF(steps) && 1 - 5 * scale.recall_step >= scale.min_recall; i++)
        scale.recall_step = steps[i];
    scale.min_recall = 1 - 5 * scale.recall_step;
    return scale;
}

static double map_x(const plot_scale *scale, double recall) {
    return LEFT + (recall - scale->min_recall) / (1 - scale->min_recall) * (WIDTH - LEFT - RIGHT);
}

static double map_y(const plot_scale *scale, double value) {
    return HEIGHT - BOTTOM -
           (log10(value) - scale->low) / (scale->high - scale->low) * (HEIGHT - TOP - BOTTOM);
}

static void print_grid(FILE *file, const plot_scale *scale, const char *title) {
    for (int tick = 0; tick <= 5; tick++) {
        double recall = scale->min_recall + tick * scale->recall_step, x = map_x(scale, recall);
        fprintf(
            file,
            "<path class=grid d='M%.1f %dV%d'/><text x=%.1f y=%d text-anchor=middle>%.3g</text>\n",
            x, TOP, HEIGHT - BOTTOM, x, HEIGHT - BOTTOM + 16, fabs(recall) < 1e-9 ? 0 : recall);
    }
    static const double mantissas[] = {1, 2, 5};
    for (int tick = 3 * (int)floor(scale->low); tick < 3 * ceil(scale->high); tick++) {
        double value = mantissas[(tick % 3 + 3) % 3] * pow(10, floor(tick / 3.0)),
               y = map_y(scale, value);
        if (y >= TOP && y <= HEIGHT - BOTTOM)
            fprintf(file,
                    "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f "
                    "text-anchor=end>%.10g</text>\n",
                    LEFT, y, WIDTH - RIGHT, LEFT - 6, y + 4, value);
    }
    fprintf(file, "<text x=%d y=%d text-anchor=middle>recall</text><text x=%d y=12>%s</text>\n",
            (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6, LEFT, title);
}

static void print_plot(const html_page *self, measurement kind, const char *title) {
    const comparison *data = self->comparison;
    FILE *file = self->file;
    plot_scale scale = fit_axes(data, kind);
    fprintf(file, "<svg viewBox='0 0 %d %d' role=img aria-label='%s against recall'>\n", WIDTH,
            HEIGHT, title);
    print_grid(file, &scale, title);
    for (const variant_state *variant = data->variants, *previous = nullptr;
         variant < data->variants + data->variant_count; variant++) {
        if (variant->failure)
            continue;
        double x = map_x(&scale, variant->values[RECALL]),
               y = map_y(&scale, variant->values[kind] * scale.unit);
        if (previous && previous->side == variant->side)
            fprintf(file, "<path stroke='%s' stroke-width=2 d='M%.1f %.1fL%.1f %.1f'/>",
                    get_color(variant), map_x(&scale, previous->values[RECALL]),
                    map_y(&scale, previous->values[kind] * scale.unit), x, y);
        fprintf(file, "<circle cx=%.1f cy=%.1f r=4.5 fill='%s'>", x, y, get_color(variant));
        print_element(file, "title", variant->label);
        fputs("</circle>", file);
        const char *value = strrchr(variant->sweep_point, '=');
        print_element(file, format_string("text class=point x=%.1f y=%.1f", x + 7, y - 4),
                      format_string("%c %s", variant->side, value ? value + 1 : ""));
        previous = variant;
    }
    fputs("</svg>\n", file);
}

static void print_legend(const html_page *self) {
    const comparison *data = self->comparison;
    fputs("<p class=key>", self->file);
    FOR_EACH (variant, data->variants, data->variant_count)
        if (variant == data->variants || variant->side != variant[-1].side)
            print_element(self->file, format_string("span style='color:%s'", get_color(variant)),
                          format_string("\xe2\x97\x8f %c %s", variant->side, variant->source));
    fputs("</p>\n", self->file);
}

/* Embeds each thumbnail once, as a CSS class. Returns false if it is unavailable. */
static bool embed_thumbnail(const html_page *self, int64_t id) {
    if ((uint64_t)id >= self->comparison->item_count)
        return false;
    void *jpeg;
    size_t length;
    if (!self->thumbnail_states[id] &&
        vidx_thumbnail(self->source, id, THUMBNAIL_SIDE, &jpeg, &length) == VIDX_OK) {
        unsigned char *encoded;
        EVP_EncodeBlock(ALLOCATE(encoded, 4 * vidx_divide_up(length, 3) + 1),
                        adopt_allocation(jpeg), (int)length);
        fprintf(self->file,
                "<style>.p%" PRId64 "{background-image:url(data:image/jpeg;base64,%s)}</style>", id,
                encoded);
        self->thumbnail_states[id] = 1;
    }
    self->thumbnail_states[id] = self->thumbnail_states[id] ? self->thumbnail_states[id] : -1;
    return self->thumbnail_states[id] > 0;
}

static const char *get_item_name(const html_page *self, int64_t id) {
    char **names;
    bool has_name = self->comparison->has_photos &&
                    vidx_names(self->source, &id, 1, &names) == VIDX_OK &&
                    *(char **)adopt_allocation(names);
    return has_name ? *names : format_string("%" PRId64, id);
}

static void print_item(const html_page *self, int64_t id, const char *css_class) {
    if (!self->comparison->has_photos || !embed_thumbnail(self, id)) {
        print_element(self->file, format_string("span class='%s'", css_class),
                      get_item_name(self, id));
        return;
    }
    fprintf(self->file, "<span class='photo p%" PRId64 " %s' role=img title='", id, css_class);
    print_html_text(self->file, get_item_name(self, id));
    fputs("'></span>", self->file);
}

/* Scores a query by the largest gap in recall from the baseline, then by the count of hits that
 * differ. */
static double measure_disagreement(const comparison *data, size_t query, id_set *hits) {
    const variant_state *first = get_baseline(data);
    const int64_t *expected = first->runs[0].ids + query * data->k;
    double max_disagreement = 0;
    for (const variant_state *variant = first + 1; variant < data->variants + data->variant_count;
         variant++) {
        if (variant->failure)
            continue;
        size_t shared_count = 0,
               counts[] = {first->runs[0].counts[query], variant->runs[0].counts[query]};
        id_set_fill(hits, variant->runs[0].ids + query * data->k, counts[1]);
        for (size_t i = 0; i < counts[0]; i++)
            shared_count += id_set_take(hits, expected[i]);
        double gap = fabs(variant->recalls[query] - first->recalls[query]);
        max_disagreement = fmax(max_disagreement, (isnan(gap) ? 0 : gap * 1e6) +
                                                      (double)vidx_max(counts[0], counts[1]) -
                                                      (double)shared_count);
    }
    return max_disagreement;
}

static void print_query(const html_page *self, size_t query) {
    const comparison *data = self->comparison;
    fputs("<h3>", self->file);
    if (data->has_photos && embed_thumbnail(self, (int64_t)query))
        print_item(self, (int64_t)query, "");
    print_html_text(self->file,
                    format_string(" %s %s",
                                  data->has_photos  ? ""
                                  : data->query_ids ? "Held-out row"
                                                    : "Query",
                                  get_item_name(self, data->query_ids ? data->query_ids[query]
                                                                      : (int64_t)query)));
    fputs("</h3><div class=wide><table class=hits>\n", self->file);
    for (size_t index = 0; index < data->variant_count; index++) {
        const variant_state *variant = &data->variants[index];
        if (variant->failure)
            continue;
        bool has_truth = !isnan(variant->recalls[query]);
        fputs("<tr>", self->file);
        print_element(self->file, "td", variant->label);
        print_element(self->file, "td",
                      has_truth ? format_string("%.2f", variant->recalls[query]) : "");
        fputs("<td>", self->file);
        for (size_t i = 0, offset = query * data->k;
             i < vidx_min(SHOWN_HITS, variant->runs[0].counts[query]); i++, offset++)
            print_item(self, variant->runs[0].ids[offset],
                       !has_truth                        ? ""
                       : data->is_correct[index][offset] ? "right"
                                                         : "wrong");
        fputs("</td>\n", self->file);
    }
    fputs("</table></div>\n", self->file);
}

static void print_disagreements(const html_page *self) {
    const comparison *data = self->comparison;
    id_set hits = create_id_set(data->k);
    double *disagreements = allocate_zeroed(data->query_count, sizeof *disagreements);
    for (size_t query = 0; query < data->query_count; query++)
        disagreements[query] = measure_disagreement(data, query, &hits);
    print_element(self->file, "h2", "Where they disagree most");
    for (int shown_count = 0; shown_count < SHOWN_QUERIES; shown_count++) {
        size_t top_query = 0;
        for (size_t query = 1; query < data->query_count; query++)
            top_query = disagreements[query] > disagreements[top_query] ? query : top_query;
        if (shown_count == 0)
            print_element(self->file, "p class=note",
                          disagreements[top_query] <= 0
                              ? "Nowhere: they return the same items for every query."
                          : data->truth ? "Each row has its recall, then its first results. Wrong "
                                          "ones are red, and dashed or struck out."
                                        : "Each row has its first results.");
        if (disagreements[top_query] <= 0)
            return;
        disagreements[top_query] = 0;
        print_query(self, top_query);
    }
}

static void print_configurations(const html_page *self) {
    const comparison *data = self->comparison;
    print_element(self->file, "h2", "Configurations");
    FOR_EACH (variant, data->variants, data->variant_count) {
        fputs("<details>", self->file);
        print_element(self->file, "summary", variant->label);
        fputs("<pre>", self->file);
        FOR_EACH_PROPERTY (name, value, &variant->properties)
            if (strchr(name, '.'))
                print_html_text(self->file, format_string("%s = %s\n", name, value));
        FOR_EACH (library, variant->libraries, variant->library_count)
            print_html_text(self->file, format_string("library of %s: SHA-256 %s\n", library->name,
                                                      library->hash));
        fputs("</pre></details>\n", self->file);
    }
}

vidx_status write_html(const comparison *data, FILE *file) {
    html_page self = {data, file, nullptr, nullptr};
    TRY(vidx_open(get_source_path(data, 0), VIDX_READ, nullptr, &self.source));
    ALLOCATE(self.thumbnail_states, data->has_photos ? data->item_count : 0);
    fprintf(file,
            "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport "
            "content='width=device-width'>\n"
            "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
            "'unsafe-inline'; img-src data:\">\n"
            "<title>vidx compare</title>\n<style>\n%s</style>\n<h1>vidx compare</h1>\n",
            report_css);
    print_element(file, "p", format_data_summary(data));
    print_element(file, "p", format_conclusion(data));
    print_table(&self, false);
    FOR_EACH (variant, data->variants, data->variant_count)
        if (variant->failure)
            print_element(file, "p",
                          format_string("%s failed: %s", variant->label, variant->failure));
    if (data->truth) {
        print_element(file, "h2", "Recall against speed");
        print_legend(&self);
        print_plot(&self, SPEED, "queries a second, in batches");
        print_plot(&self, P50, "median latency of one query, microseconds");
    }
    if (data->variant_count > 1) {
        print_element(file, "h2", format_string("Against %s", get_baseline(data)->label));
        print_element(file, "p class=note",
                      "With 99% intervals from paired runs. * is more than noise.");
        print_table(&self, true);
        print_disagreements(&self);
    }
    print_configurations(&self);
    vidx_close(self.source);
    return VIDX_OK;
}
