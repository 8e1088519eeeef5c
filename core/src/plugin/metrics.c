#include "plugin/metrics.h"

static const struct {
    const char *name;
    double score_sign;
} metrics[] = {[VIDX_L2] = {"l2", -1},
               [VIDX_IP] = {"ip", 1},
               [VIDX_COSINE] = {"cosine", 1},
               [VIDX_EVIDENCE] = {"evidence", 1}};

static const struct {
    const char *name, *default_backend_key;
} item_types[] = {[VIDX_VECTORS] = {"vectors", "defaults.vectors"},
                  [VIDX_FEATURE_SETS] = {"feature sets", "defaults.photos"}};

const char *get_metric_name(vidx_metric metric) {
    return (size_t)metric < COUNT_OF(metrics) ? metrics[metric].name : nullptr;
}

double get_score_sign(vidx_metric metric) {
    return metrics[metric].score_sign;
}

void format_metric_list(const vidx_backend *backend, char *buffer, size_t size) {
    *buffer = '\0';
    for (size_t i = 0; backend->metrics[i]; i++) {
        size_t length = strlen(buffer);
        snprintf(buffer + length, size - length, "%s%s", i ? ", " : "",
                 get_metric_name(backend->metrics[i]));
    }
}

const char *get_item_type_name(vidx_item_type type) {
    return item_types[type].name;
}

const char *get_default_backend_key(vidx_item_type type) {
    return item_types[type].default_backend_key;
}
