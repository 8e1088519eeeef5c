/* Expands the command line's sides, settings and sweeps into variants. */
#include "compare/compare.h"
#include "support/filesystem.h"

#include <ctype.h>

constexpr int MAX_VARIANTS = 256;
constexpr int MAX_SIDES = 26;

static bool is_ini_file(const char *source) {
    return strchr(source, '.') != nullptr; /* no kind has a dot */
}

vidx_status open_variant(const comparison *self, const variant_state *variant, const char *path,
                         vidx_open_mode mode, vidx_index **index) {
    const invocation *call = self->call;
    SCOPED_CONFIG(config);
    TRY(vidx_config_new(&config));
    if (self->default_metric)
        TRY(vidx_config_set(config, "index.metric", self->default_metric));
    FOR_EACH (config_path, call->config_files.strings, call->config_files.count)
        TRY(vidx_config_load(config, *config_path));
    TRY(is_ini_file(variant->source) ? vidx_config_load(config, variant->source)
                                     : vidx_config_set(config, "index.backend", variant->source));
    FOR_EACH (entry, variant->assignments.strings, variant->assignments.count)
        TRY(apply_assignment(config, *entry));
    if (call->threads)
        TRY(vidx_config_set(config, "index.threads", call->threads));
    return vidx_open(path, mode, config, index);
}

static vidx_status add_library(void *user_data, const vidx_plugin_info *plugin) {
    variant_state *variant = user_data;
    library_info *entry = &variant->libraries[variant->library_count++];
    snprintf(entry->name, sizeof entry->name, "%s/%u", plugin->kind, plugin->version);
    snprintf(entry->hash, sizeof entry->hash, "%s", plugin->library_hash);
    variant->accepts_photos |= plugin->is_extractor || plugin->item_type == VIDX_FEATURE_SETS;
    return VIDX_OK;
}

vidx_status describe_variant(variant_state *variant, vidx_index *index) {
    TRY(read_properties(index, &variant->properties));
    variant->library_count = 0;
    /* A setting that names a plugin is stored as kind/version. Other values match no plugin. */
    FOR_EACH_PROPERTY (name, value, &variant->properties)
        if (strchr(name, '.') && strchr(value, '/') && variant->library_count < MAX_LIBRARIES)
            (void)vidx_plugin_show(value, add_library, variant);
    return VIDX_OK;
}

/* An empty index shows what the settings resolve to. */
static vidx_status resolve_settings(void *argument) {
    const variant_task *task = argument;
    const char *path = format_string("%s/resolved", task->comparison->scratch_directory);
    vidx_index *index;
    remove_directory(path);
    set_activity("being loaded");
    TRY(open_variant(task->comparison, task->variant, path, VIDX_CREATE, &index));
    return describe_variant(task->variant, index);
}

/* An invalid setting stops the comparison. A crash or a load failure is only recorded. */
static vidx_status check_variant(comparison *self, variant_state *variant) {
    vidx_status status = run_isolated(
        resolve_settings, &(variant_task){.comparison = self, .variant = variant}, 0, nullptr);
    if (status == VIDX_BAD_CONFIG && is_ini_file(variant->source) &&
        !strcasestr(variant->source, ".ini"))
        return fail(status,
                    "side %c, %s, is neither a backend nor a valid INI file; each input needs "
                    "its own --data",
                    variant->side, variant->source);
    if (status == VIDX_BAD_CONFIG)
        return fail(status, "side %c: %s", variant->side, take_error_message(status));
    variant->failure =
        status == VIDX_OK ? nullptr : format_string("%s", take_error_message(status));
    return VIDX_OK;
}

typedef struct scoped_setting {
    const char *assignment;
    char side; /* or 0 for every side that has the section */
    bool is_used;
} scoped_setting;

/* "B:ivfpq.nprobe=8" or "2:ivfpq.nprobe=8" is for the second side alone. */
static vidx_status parse_scoped_setting(const char *text, size_t side_count,
                                        scoped_setting *result) {
    size_t length = strcspn(text, ":.=");
    *result = (scoped_setting){text, 0, false};
    if (text[length] == ':') {
        int side_index =
            isdigit((unsigned char)*text) ? *text - '1' : toupper((unsigned char)*text) - 'A';
        if (length != 1 || side_index < 0 || (size_t)side_index >= side_count)
            return fail(VIDX_BAD_CONFIG, "'%s' names no side; the sides are A to %c", text,
                        (int)('A' + side_count - 1));
        *result = (scoped_setting){text + 2, (char)('A' + side_index), false};
    }
    if (!strchr(result->assignment, '=') ||
        strcspn(result->assignment, ".") > strcspn(result->assignment, "="))
        return fail(VIDX_BAD_CONFIG, "expected [SIDE:]section.key=value, not '%s'", text);
    return VIDX_OK;
}

/* Returns whether `setting` applies to `variant`, and marks it as used if so. */
static bool match_setting(scoped_setting *setting, const variant_state *variant) {
    const char *text = setting->assignment;
    size_t length = strcspn(text, ".");
    bool has_section = variant->failure || strncasecmp(text, "index.", 6) == 0 ||
                       strncasecmp(text, "extract.", 8) == 0;
    FOR_EACH (library, variant->libraries, variant->library_count)
        has_section |=
            strncasecmp(text, library->name, length) == 0 && library->name[length] == '/';
    bool is_match = setting->side ? setting->side == variant->side : has_section;
    setting->is_used |= is_match;
    return is_match;
}

/* Copies the list, which other variants may share. */
static void add_assignment(variant_state *variant, const char *assignment) {
    string_list copy = {};
    FOR_EACH (entry, variant->assignments.strings, variant->assignments.count)
        append_string(&copy, *entry);
    append_string(&copy, assignment);
    variant->assignments = copy;
}

/* Adds a variant for each combination of the sweeps' values. */
static vidx_status expand_sweeps(comparison *self, const variant_state *base,
                                 scoped_setting *sweeps, size_t count) {
    if (!count) {
        if (self->variant_count == MAX_VARIANTS)
            return fail(VIDX_BAD_CONFIG, "the sweeps give more than %d variants", MAX_VARIANTS);
        variant_state *variant = &self->variants[self->variant_count++];
        *variant = *base;
        variant->label =
            format_string("%c %s%s", variant->side, variant->source, variant->sweep_point);
        return check_variant(self, variant);
    }
    if (!match_setting(sweeps, base))
        return expand_sweeps(self, base, sweeps + 1, count - 1);
    char *key = format_string("%s", sweeps->assignment), *values = strchr(key, '='), *rest;
    *values++ = '\0';
    if (!values[strspn(values, ", ")])
        return fail(VIDX_BAD_CONFIG, "the sweep of %s has no values", key);
    for (char *value = strtok_r(values, ", ", &rest); value;
         value = strtok_r(nullptr, ", ", &rest)) {
        variant_state *next;
        *ALLOCATE(next, 1) = *base;
        add_assignment(next, format_string("%s=%s", key, value));
        next->sweep_point =
            format_string("%s %s=%s", base->sweep_point, strchr(key, '.') + 1, value);
        TRY(expand_sweeps(self, next, sweeps + 1, count - 1));
    }
    return VIDX_OK;
}

vidx_status list_variants(comparison *self, string_list sides, string_list sweeps) {
    string_list assignments = self->call->assignments;
    scoped_setting *settings;
    variant_state *base;
    if (sides.count > MAX_SIDES)
        return fail(VIDX_BAD_CONFIG, "at most %d sides can be compared, not %zu", MAX_SIDES,
                    sides.count);
    ALLOCATE(settings, assignments.count + sweeps.count);
    for (size_t i = 0; i < assignments.count + sweeps.count; i++)
        TRY(parse_scoped_setting(i < assignments.count ? assignments.strings[i]
                                                       : sweeps.strings[i - assignments.count],
                                 sides.count, &settings[i]));
    ALLOCATE_SHARED(self->variants, MAX_VARIANTS);
    ALLOCATE_SHARED(base, 1);
    for (size_t side = 0; side < sides.count; side++) {
        *base = (variant_state){
            .side = (char)('A' + side), .source = sides.strings[side], .sweep_point = ""};
        /* The [index] settings go first, since they determine the side's other sections. */
        for (int is_general = 1; is_general >= 0; is_general--) {
            FOR_EACH (setting, settings, assignments.count) {
                if ((strncasecmp(setting->assignment, "index.", 6) == 0) != is_general ||
                    !match_setting(setting, base))
                    continue;
                add_assignment(base, setting->assignment);
                if (!is_general)
                    TRY(check_variant(self, base));
            }
            TRY(check_variant(self, base));
        }
        TRY(expand_sweeps(self, base, settings + assignments.count, sweeps.count));
    }
    for (size_t i = 0; i < assignments.count + sweeps.count; i++)
        if (!settings[i].is_used)
            return fail(VIDX_BAD_CONFIG, "no side has the section of '%s'", settings[i].assignment);
    return VIDX_OK;
}
