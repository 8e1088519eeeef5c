#include "plugin_check/run.h"

#include "output/output.h"
#include "plugin_check/check.h"
#include "support/filesystem.h"

#include <sys/stat.h>
#include <unistd.h>

constexpr int RULE_TIMEOUT_SECONDS = 300;

typedef struct check_context {
    tested_backend *backend; /* shared with the children */
    const char *manifest;
    const rule *rule;
    const char *metric;
} check_context;

static vidx_status match_manifest(void *user_data, const vidx_plugin_info *plugin) {
    const check_context *self = user_data;
    if (strcmp(plugin->manifest_path, self->manifest) != 0)
        return VIDX_OK;
    if (plugin->error)
        return fail(VIDX_BAD_PLUGIN, "%s", plugin->error);
    snprintf(self->backend->name, sizeof self->backend->name, "%s/%u", plugin->kind,
             plugin->version);
    return VIDX_OK;
}

static vidx_status read_backend_info(void *user_data, const vidx_plugin_info *plugin) {
    tested_backend *backend = user_data;
    if (plugin->is_extractor)
        return fail(VIDX_BAD_CONFIG, "%s is an extractor, and the rules are for backends",
                    plugin->kind);
    snprintf(backend->metrics, sizeof backend->metrics, "%s", plugin->metrics);
    backend->item_type = plugin->item_type;
    backend->max_k = plugin->max_k;
    backend->is_exact = plugin->exact;
    return VIDX_OK;
}

/* Also creates an empty index, so that an invalid setting is one error instead of a failure of
 * every rule. */
static vidx_status load_backend(void *argument) {
    const check_context *self = argument;
    tested_backend *backend = self->backend;
    set_activity("being loaded");
    TRY(vidx_plugin_list(match_manifest, argument));
    if (!*backend->name)
        return fail(VIDX_BAD_CONFIG,
                    "%s is not a manifest: expected an .ini file with a [plugin] section",
                    self->manifest);
    TRY(vidx_plugin_show(backend->name, read_backend_info, backend));
    fixture_spec spec =
        get_default_spec(backend, strtok(format_string("%s", backend->metrics), ","));
    fixture data;
    spec.add_count = 0;
    return create_fixture(backend, spec, &data);
}

static vidx_status apply_rule(void *argument) {
    const check_context *self = argument;
    return self->rule->check(self->backend, self->metric);
}

static vidx_status run_rule(check_context *self, row_writer *writer, size_t *failure_count) {
    vidx_status status = VIDX_OK;
    char *rest, *metrics = format_string("%s", self->backend->metrics);
    for (self->metric = strtok_r(metrics, ", ", &rest); self->metric;
         self->metric = strtok_r(nullptr, ", ", &rest)) {
        remove_directory(self->backend->scratch_directory);
        mkdir(self->backend->scratch_directory, 0777);
        terminal_observer.progress(nullptr, "checking", (uint64_t)(self->rule - rules), rule_count);
        if ((status = run_isolated(apply_rule, self, RULE_TIMEOUT_SECONDS, nullptr)) != VIDX_OK)
            break;
    }
    bool has_failed = status != VIDX_OK && status != NOT_APPLICABLE;
    const char *detail =
        has_failed ? format_string("under %s, %s", self->metric, take_error_message(status))
        : status == VIDX_OK ? self->rule->description
                            : take_error_message(status);
    *failure_count += has_failed;
    return write_row(writer, (cell[]){make_text_cell(self->rule->name),
                                      make_text_cell(has_failed          ? "FAIL"
                                                     : status == VIDX_OK ? "pass"
                                                                         : "skip"),
                                      make_text_cell(detail)});
}

static vidx_status prepare_check(const invocation *call, const char *manifest,
                                 check_context *self) {
    const char *slash = strrchr(manifest, '/'), *scratch_directory,
               *search_path = getenv("VIDX_PLUGIN_PATH");
    char *directory;
    if (access(manifest, R_OK) != 0)
        return fail_errno(VIDX_NOT_FOUND, "%s", manifest);
    TRY(resolve_path(&process_arena, get_parent_directory(manifest), &directory));
    self->manifest = format_string("%s/%s", directory, slash ? slash + 1 : manifest);
    setenv("VIDX_PLUGIN_PATH", format_string("%s:%s", directory, search_path ? search_path : ""),
           1);
    TRY(create_scratch_directory(&scratch_directory));
    ALLOCATE_SHARED(self->backend, 1);
    self->backend->call = call;
    self->backend->scratch_directory = format_string("%s/indexes", scratch_directory);
    mkdir(self->backend->scratch_directory, 0777);
    return run_isolated(load_backend, self, RULE_TIMEOUT_SECONDS, nullptr);
}

vidx_status check_plugin(const invocation *call, const char *manifest) {
    row_writer writer = ROW_WRITER(call->format, "rule", "result", "detail");
    check_context self = {};
    size_t failure_count = 0;
    vidx_status status = prepare_check(call, manifest, &self);
    for (self.rule = rules; status == VIDX_OK && self.rule < rules + rule_count; self.rule++)
        status = run_rule(&self, &writer, &failure_count);
    TRY(finish_rows(&writer, status));
    fflush(stdout);
    if (failure_count)
        return fail(VIDX_BAD_PLUGIN, "%s fails %zu of %zu rules", self.backend->name, failure_count,
                    rule_count);
    print_message("%s conforms.", self.backend->name);
    return VIDX_OK;
}
