#include "compare/compare.h"
#include "commands/commands.h"
#include "support/filesystem.h"

#include <math.h>
#include <unistd.h>

enum { DATA, QUERIES, TRUTH, MIN_INLIERS, K, SWEEP, ROUNDS, FAIL_BELOW, HTML, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    [DATA] = {"data", "INPUT",
              "a vector file, or a directory of those or of photos; may be repeated"},
    [QUERIES] = {"queries", "INPUT", "a vector file; by default, some of the data is held out"},
    [TRUTH] = {"truth", "FILE",
               ".ivecs, .npy or HDF5; for photos, an overlap table or COLMAP database"},
    [MIN_INLIERS] = {"min-inliers", "N",
                     "for a true pair of photos: 30 in a table, any in a database"},
    [K] = {"k", "N", "results for each query; the default is 10"},
    [SWEEP] = {"sweep", "section.key=a,b,c", "measure each value; may be repeated"},
    [ROUNDS] = {"rounds", "N", "timed runs of each side; the default is 10"},
    [FAIL_BELOW] = {"fail-below", "GATE",
                    "exit 1 below recall=R (or just R), qps=N or speed=RATIO; may be repeated"},
    [HTML] = {"html", "FILE", "also write the report as one page, with plots"},
};

typedef struct threshold {
    enum { MIN_RECALL, MIN_QPS, MIN_SPEED } kind;
    double value;
} threshold;

static const char *const threshold_names[] = {"recall", "qps", "speed"};

static vidx_status parse_threshold(const char *text, threshold *parsed) {
    const char *equals = strchr(text, '='), *number = equals ? equals + 1 : text;
    const char *name = equals ? format_string("%.*s", (int)(equals - text), text) : "recall";
    int kind = find_choice("recall|qps|speed", name);
    char *end;
    *parsed = (threshold){kind, strtod(number, &end)};
    if (kind < 0 || end == number || *end || !(parsed->value >= 0))
        return fail(VIDX_BAD_CONFIG, "--fail-below takes recall=R, qps=N or speed=RATIO, not '%s'",
                    text);
    return VIDX_OK;
}

/* A speed ratio fails only if its entire confidence interval is below the minimum, so that noise
 * cannot fail it. */
static bool meets_threshold(const variant_state *variant, threshold minimum) {
    const paired_difference *speed = &variant->differences[SPEED];
    double value = minimum.kind == MIN_RECALL ? variant->values[RECALL]
                   : minimum.kind == MIN_QPS  ? variant->values[SPEED]
                   : speed->is_known          ? speed->high
                                              : INFINITY;
    if (value >= minimum.value - 1e-12)
        return true;
    print_error(EXIT_FAILED, "%s has %s %.4g, below %g", variant->label,
                threshold_names[minimum.kind], minimum.kind == MIN_SPEED ? speed->estimate : value,
                minimum.value);
    return false;
}

static vidx_status require_valid_variant(const comparison *self) {
    if (get_baseline(self))
        return VIDX_OK;
    for (size_t i = 1; i < self->variant_count; i++)
        if (strcmp(self->variants[i].failure, self->variants[0].failure) != 0)
            print_error(EXIT_FAILED, "%s: %s", self->variants[i].label, self->variants[i].failure);
    return fail(VIDX_BAD_INPUT, "no side could be measured. %s: %s", self->variants[0].label,
                self->variants[0].failure);
}

/* Replaces directories of shards with their files. Any failure recurs when the data is read. */
static void expand_shards(string_list *data) {
    char **files;
    size_t count;
    if (data->count && is_directory(data->strings[0]) &&
        vidx_list_vector_files(data->strings, data->count, &files, &count) == VIDX_OK) {
        adopt_allocation(files);
        *data = count ? (string_list){(const char **)files, count} : *data;
    }
}

static vidx_status run_comparison(comparison *self) {
    TRY(create_scratch_directory(&self->scratch_directory));
    detect_benchmark_file(self);
    TRY(list_variants(self, self->call->arguments, self->call->options[SWEEP]));
    TRY(require_valid_variant(self));
    self->has_photos = is_directory(self->data.strings[0]) || get_baseline(self)->accepts_photos;
    TRY(self->has_photos ? prepare_photos(self) : prepare_vectors(self));
    TRY(require_valid_variant(self));
    build_variants(self);
    time_variants(self);
    TRY(require_valid_variant(self));
    return score_variants(self);
}

static vidx_status save_html_report(const comparison *self, const char *path) {
    FILE *page = fopen(path, "w");
    vidx_status status = page ? write_html(self, page) : VIDX_OK;
    if (!page || (ferror(page) != 0) + (fclose(page) != 0))
        return fail(VIDX_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    return status;
}

/* Rejects invalid arguments before the measurements start. */
static vidx_status check_arguments(const invocation *call, threshold *thresholds) {
    const char *html = get_option(call, HTML), *truth = get_option(call, TRUTH);
    if (!call->options[DATA].count || call->backend)
        return fail(VIDX_BAD_CONFIG, "expected the backends as arguments instead of -b, and "
                                     "--data; see `vidx help compare`");
    for (size_t i = 0; i < call->options[FAIL_BELOW].count; i++) {
        TRY(parse_threshold(call->options[FAIL_BELOW].strings[i], &thresholds[i]));
        if (thresholds[i].kind == MIN_RECALL && !truth &&
            is_directory(call->options[DATA].strings[0]))
            return fail(VIDX_BAD_CONFIG, "--fail-below on the recall of photos needs --truth");
    }
    if (truth && access(truth, R_OK) != 0)
        return fail_errno(VIDX_NOT_FOUND, "%s", truth);
    if (html && access(get_parent_directory(html), W_OK) != 0)
        return fail_io("cannot write %s", html);
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    expand_shards(&call->options[DATA]);
    comparison self = {.call = call,
                       .data = call->options[DATA],
                       .queries_path = get_option(call, QUERIES),
                       .truth_path = get_option(call, TRUTH),
                       .round_count = 10};
    uint64_t k = 10, min_inliers = 0;
    TRY(parse_integer_option(call, K, 1, 10000, &k));
    TRY(parse_integer_option(call, ROUNDS, 2, MAX_ROUNDS, &self.round_count));
    TRY(parse_integer_option(call, MIN_INLIERS, 1, UINT32_MAX, &min_inliers));
    self.k = (uint32_t)k;
    self.min_inliers = (uint32_t)min_inliers;
    size_t threshold_count = call->options[FAIL_BELOW].count;
    threshold *thresholds;
    TRY(check_arguments(call, ALLOCATE(thresholds, threshold_count)));
    TRY(run_comparison(&self));
    TRY(print_report(&self));
    if (get_option(call, HTML))
        TRY(save_html_report(&self, get_option(call, HTML)));
    exit_if_interrupted();
    fflush(stdout);
    bool is_partial = false, is_below_threshold = false;
    FOR_EACH (variant, self.variants, self.variant_count) {
        if (variant->failure)
            print_error(EXIT_FAILED, "%s failed: %s", variant->label, variant->failure);
        is_partial |= variant->failure || variant->skipped_count;
        FOR_EACH (minimum, thresholds, threshold_count)
            is_below_threshold |= variant->failure || !meets_threshold(variant, *minimum);
    }
    call->exit_status = is_below_threshold ? EXIT_FAILED : is_partial ? EXIT_PARTIAL : EXIT_OK;
    return VIDX_OK;
}

const command_spec compare_command = {
    .name = "compare",
    .usage = "A B... --data INPUT [OPTIONS]",
    .summary = "Measure backends side by side on the same data",
    .details =
        "Each side is a backend or an INI file. The sides are lettered from A. A letter before a\n"
        "setting or a sweep restricts it to that side: -s B:hnsw.m=32. Otherwise it applies to\n"
        "every side that has its section. If a side crashes, the rest finish, with exit status 5.",
    .examples =
        "  vidx compare flat hn-exact --data embeddings.npy -s index.metric=cosine\n"
        "  vidx compare hn-exact hnsw --data sift.hdf5 --sweep hnsw.ef=16,64,256 --html "
        "report.html\n"
        "  vidx compare old.ini new.ini --data photos/ --truth database.db --fail-below 0.9\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, SIZE_MAX},
    .applies_settings_itself = true,
    .run = run,
};
