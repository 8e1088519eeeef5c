#include "plugin/index_section.h"

#include "base/pool.h"
#include "config/parameter.h"
#include "plugin/metrics.h"

const vidx_parameter index_keys[INDEX_KEY_COUNT] = {
    [INDEX_BACKEND] = {.name = "backend", .type = VIDX_CHILD},
    [INDEX_METRIC] = {.name = "metric", .type = VIDX_CHOICE, .choices = METRIC_NAMES},
    [INDEX_MAINTENANCE] = {"maintenance", VIDX_CHOICE, VIDX_QUERY_TIME, "auto",
                           .choices = "auto|manual"},
    [INDEX_THREADS] = {"threads", VIDX_INTEGER, VIDX_ALLOW_AUTO, "auto", 1, .maximum = MAX_THREADS},
    [INDEX_LOCK_TIMEOUT] = {"lock_timeout", VIDX_REAL, 0, "600", .maximum = 1e9},
};

static vidx_status parse_runtime_option(const settings *user_settings, const char *key,
                                        const vidx_parameter *parameter, vidx_value *value) {
    const setting *entry = settings_find(user_settings, key);
    const char *string = entry ? entry->value : parameter->default_value;
    return add_setting_origin(parameter_parse("index", parameter, string, value), entry);
}

vidx_status resolve_runtime_options(const settings *user_settings, runtime_options *options) {
    vidx_value threads, timeout;
    TRY(parse_runtime_option(user_settings, "index.threads", &index_keys[INDEX_THREADS], &threads));
    TRY(parse_runtime_option(user_settings, "index.lock_timeout", &index_keys[INDEX_LOCK_TIMEOUT],
                             &timeout));
    options->threads = threads.automatic ? count_available_processors() : (uint32_t)threads.integer;
    options->lock_timeout = timeout.real;
    return VIDX_OK;
}
