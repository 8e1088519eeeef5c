/* The report as a table, TSV or JSON. */
#include "compare/compare.h"

#include <math.h>

const char *const result_headings[RESULT_COLUMN_COUNT] = {
    "side", "recall", "queries/s", "p50", "p99", "build", "on disk", "memory", "rerun"};
const char *const difference_headings[DIFFERENCE_COLUMN_COUNT] = {"side", "recall", "queries/s",
                                                                  "p50",  "p99",    "build"};
static const char *const measurement_names[MEASUREMENT_COUNT] = {
    "recall", "queries_per_second", "p50_seconds", "p99_seconds", "build_seconds"};

static const char *format_duration(double seconds) {
    return seconds >= 0.9995      ? format_string("%.3g s", seconds)
           : seconds >= 0.9995e-3 ? format_string("%.3g ms", seconds * 1e3)
                                  : format_string("%.3g us", seconds * 1e6);
}

static const char *format_megabytes(uint64_t bytes) {
    return format_string("%.*f MB", bytes < 10000000 ? 1 : 0, (double)bytes / 1e6);
}

void format_result_row(const variant_state *variant, const char *texts[RESULT_COLUMN_COUNT]) {
    const double *values = variant->values;
    const char *row[RESULT_COLUMN_COUNT] = {
        variant->label,
        isnan(values[RECALL]) ? "-" : format_string("%.4f", values[RECALL]),
        format_string("%.0f", values[SPEED]),
        format_duration(values[P50]),
        format_duration(values[P99]),
        format_duration(values[BUILD_TIME]),
        format_megabytes(variant->disk_bytes),
        format_megabytes(variant->query_memory),
        variant->is_identical ? "identical" : "DIFFERS"};
    for (size_t i = 0; i < RESULT_COLUMN_COUNT; i++)
        texts[i] = !variant->failure || i == 0 ? row[i] : i == 1 ? "FAILED" : "";
}

void format_difference_row(const variant_state *variant,
                           const char *texts[DIFFERENCE_COLUMN_COUNT]) {
    texts[0] = variant->label;
    for (measurement kind = RECALL; kind < MEASUREMENT_COUNT; kind++) {
        const paired_difference *difference = &variant->differences[kind];
        const char *mark = difference->direction ? "*" : "";
        texts[1 + kind] = !difference->is_known ? "-"
                          : kind == RECALL
                              ? format_string("%+.4f%s (%+.4f, %+.4f)", difference->estimate, mark,
                                              difference->low, difference->high)
                              : format_string("%.3gx%s (%.3g, %.3g)", difference->estimate, mark,
                                              difference->low, difference->high);
    }
}

const char *format_data_summary(const comparison *self) {
    const char *truth = self->truth_origin ? format_string("truth %s", self->truth_origin)
                                           : "no truth, so no recall";
    if (self->has_photos)
        return format_string("%" PRIu64 " photos, each a query; k = %u; %s.", self->item_count,
                             self->k, truth);
    return format_string("%" PRIu64 " vectors of dimension %u, %s; %zu %squeries; k = %u; %s.",
                         self->item_count, self->dimension, self->metric, self->query_count,
                         self->query_ids ? "held-out " : "", self->k, truth);
}

const char *format_conclusion(const comparison *self) {
    if (self->winner)
        return format_string(
            "Winner: %c %s, which is better in recall or speed and worse in neither.",
            self->winner->side, self->winner->source);
    return self->truth ? "No winner: no side is shown to be better in recall or speed without "
                         "being worse in the other."
                       : "No winner: without truth, the quality of the results is unknown.";
}

static vidx_status print_text_table(const comparison *self, bool shows_differences) {
    row_writer writer = {.format = TABLE,
                         .columns = shows_differences ? difference_headings : result_headings,
                         .column_count =
                             shows_differences ? DIFFERENCE_COLUMN_COUNT : RESULT_COLUMN_COUNT};
    vidx_status status = VIDX_OK;
    for (const variant_state *variant = self->variants;
         variant < self->variants + self->variant_count && status == VIDX_OK; variant++) {
        const char *texts[RESULT_COLUMN_COUNT];
        cell cells[RESULT_COLUMN_COUNT];
        if (shows_differences && !variant->differences[SPEED].is_known)
            continue;
        (shows_differences ? format_difference_row : format_result_row)(variant, texts);
        for (size_t i = 0; i < writer.column_count; i++)
            cells[i] = make_text_cell(texts[i]);
        status = write_row(&writer, cells);
    }
    return finish_rows(&writer, status);
}

static void print_line(const char *text) {
    print_escaped(stdout, text, false);
    putchar('\n');
}

static vidx_status print_tables(const comparison *self) {
    print_line(format_data_summary(self));
    putchar('\n');
    TRY(print_text_table(self, false));
    size_t measured_count = 0;
    FOR_EACH (variant, self->variants, self->variant_count)
        measured_count += !variant->failure;
    if (measured_count > 1) {
        putchar('\n');
        print_line(format_string("Against %s, with 99%% intervals; * is more than noise:",
                                 get_baseline(self)->label));
        TRY(print_text_table(self, true));
    }
    putchar('\n');
    print_line(format_conclusion(self));
    return VIDX_OK;
}

/* TSV and JSON have the same named fields. */

typedef struct field_list {
    const char *names[MAX_COLUMNS];
    cell cells[MAX_COLUMNS];
    size_t count;
} field_list;

static void add_field(field_list *row, const char *name, cell value, bool is_known) {
    row->names[row->count] = name;
    row->cells[row->count++] =
        is_known && (value.type != REAL || isfinite(value.real)) ? value : make_text_cell(nullptr);
}

static field_list get_variant_fields(const variant_state *variant) {
    field_list row = {};
    bool has_run = !variant->failure;
    add_field(&row, "side", make_text_cell(format_string("%c", variant->side)), true);
    add_field(&row, "label", make_text_cell(variant->label + 2), true);
    add_field(&row, "backend", make_text_cell(get_property(&variant->properties, "backend")), true);
    add_field(&row, "error", make_text_cell(variant->failure), true);
    for (measurement kind = RECALL; kind < MEASUREMENT_COUNT; kind++)
        add_field(&row, measurement_names[kind], make_real_cell(variant->values[kind]), has_run);
    add_field(&row, "disk_bytes", make_integer_cell(variant->disk_bytes), has_run);
    add_field(&row, "peak_memory_bytes", make_integer_cell(variant->query_memory), has_run);
    add_field(&row, "build_memory_bytes", make_integer_cell(variant->build_memory), has_run);
    add_field(&row, "rerun_identical", (cell){.type = BOOLEAN, .integer = variant->is_identical},
              has_run);
    return row;
}

static void add_difference(field_list *row, const char *prefix, measurement kind,
                           const paired_difference *difference) {
    add_field(row, format_string("%s%s", prefix, kind == RECALL ? "difference" : "ratio"),
              make_real_cell(difference->estimate), difference->is_known);
    add_field(row, format_string("%slow", prefix), make_real_cell(difference->low),
              difference->is_known);
    add_field(row, format_string("%shigh", prefix), make_real_cell(difference->high),
              difference->is_known);
}

static vidx_status print_tsv(const comparison *self) {
    field_list row;
    row_writer writer = {.format = TSV, .columns = row.names};
    FOR_EACH (variant, self->variants, self->variant_count) {
        row = get_variant_fields(variant);
        for (measurement kind = RECALL; kind < MEASUREMENT_COUNT; kind++)
            add_difference(&row, format_string("%s_", measurement_names[kind]), kind,
                           &variant->differences[kind]);
        writer.column_count = row.count;
        TRY(write_row(&writer, row.cells));
    }
    return finish_rows(&writer, VIDX_OK);
}

static void print_member(const char *separator, const char *name, cell value) {
    fputs(separator, stdout);
    print_json(make_text_cell(name));
    fputs(": ", stdout);
    print_json(value);
}

static void print_members(const field_list *row, const char *separator) {
    for (size_t i = 0; i < row->count; i++)
        print_member(i ? separator : "", row->names[i], row->cells[i]);
}

static void print_json_variant(const variant_state *variant) {
    field_list row = get_variant_fields(variant);
    print_members(&row, ",\n      ");
    fputs(",\n      \"config\": {", stdout);
    const char *separator = "";
    FOR_EACH_PROPERTY (name, value, &variant->properties) {
        if (!strchr(name, '.'))
            continue;
        print_member(separator, name, make_text_cell(value));
        separator = ", ";
    }
    fputs("},\n      \"library_hashes\": {", stdout);
    for (size_t i = 0; i < variant->library_count; i++)
        print_member(i ? ", " : "", variant->libraries[i].name,
                     make_text_cell(variant->libraries[i].hash));
    fputs("},\n      \"against_first\": {", stdout);
    separator = "";
    for (measurement kind = RECALL; kind < MEASUREMENT_COUNT; kind++) {
        const paired_difference *difference = &variant->differences[kind];
        if (!difference->is_known)
            continue;
        row = (field_list){};
        add_difference(&row, "", kind, difference);
        add_field(&row, "verdict",
                  make_text_cell(difference->direction > 0   ? "better"
                                 : difference->direction < 0 ? "worse"
                                                             : "no difference shown"),
                  true);
        printf("%s\n        \"%s\": {", separator, measurement_names[kind]);
        print_members(&row, ", ");
        putchar('}');
        separator = ",";
    }
    putchar('}');
}

static vidx_status print_json_report(const comparison *self) {
    field_list summary = {};
    add_field(&summary, "items", make_integer_cell(self->item_count), true);
    add_field(&summary, "queries", make_integer_cell(self->query_count), true);
    add_field(&summary, "k", make_integer_cell(self->k), true);
    add_field(&summary, "metric", make_text_cell(self->metric), true);
    add_field(&summary, "truth", make_text_cell(self->truth_origin), true);
    add_field(&summary, "rounds", make_integer_cell(self->round_count), true);
    add_field(&summary, "confidence", make_real_cell(0.99), true);
    add_field(&summary, "winner",
              make_text_cell(self->winner ? format_string("%c", self->winner->side) : nullptr),
              true);
    fputs("{\n  ", stdout);
    print_members(&summary, ",\n  ");
    fputs(",\n  \"results\": [", stdout);
    for (size_t i = 0; i < self->variant_count; i++) {
        printf("%s\n    {\n      ", i ? "," : "");
        print_json_variant(&self->variants[i]);
        fputs("\n    }", stdout);
    }
    puts("\n  ]\n}");
    return VIDX_OK;
}

vidx_status print_report(const comparison *self) {
    clear_progress();
    output_format format = self->call->format;
    return format == TABLE ? print_tables(self)
           : format == TSV ? print_tsv(self)
                           : print_json_report(self);
}
