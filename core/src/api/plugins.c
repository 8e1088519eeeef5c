/* Describing the installed plugins. */
#include "plugin/loader.h"
#include "plugin/metrics.h"

static vidx_plugin_info describe_manifest(const manifest *entry) {
    return (vidx_plugin_info){.kind = entry->kind,
                              .version = entry->version,
                              .is_extractor = get_manifest_role(entry) == VIDX_EXTRACTOR,
                              .summary = entry->summary,
                              .manifest_path = entry->path,
                              .library_path = entry->library,
                              .error = entry->error};
}

vidx_status vidx_plugin_list(vidx_plugin_visitor visitor, void *user_data) {
    SCOPED_ARENA(scope);
    registry plugins;
    TRY(registry_scan(&scope, &plugins));
    FOR_EACH (entry, plugins.manifests, plugins.count) {
        vidx_plugin_info info = describe_manifest(entry);
        TRY(visitor(user_data, &info));
    }
    return VIDX_OK;
}

vidx_status vidx_plugin_show(const char *name, vidx_plugin_visitor visitor, void *user_data) {
    SCOPED_ARENA(scope);
    registry plugins;
    TRY(registry_scan(&scope, &plugins));
    const char *extractor_name = TRY_PRINTF(&scope, EXTRACTOR_PREFIX "%s", name);
    const manifest *entry = registry_lookup(&plugins, name);
    if (!entry)
        entry = registry_lookup(&plugins, extractor_name);
    if (!entry)
        TRY(registry_find(&plugins, name, VIDX_BACKEND, &entry));
    plugin loaded;
    TRY(plugin_load(entry, &loaded));
    digest library;
    TRY(hash_file(entry->library, &library));
    hex_digest library_hash = format_digest(&library);
    char metrics[128];
    vidx_plugin_info info = describe_manifest(entry);
    info.library_hash = library_hash.text;
    info.parameters = loaded.header.parameters;
    info.parameter_count = loaded.header.parameter_count;
    info.section = info.is_extractor ? "extract" : entry->kind;
    info.item_type = info.is_extractor ? loaded.extractor.item_type : loaded.backend.item_type;
    if (!info.is_extractor) {
        format_metric_list(&loaded.backend, metrics, sizeof metrics);
        info.metrics = metrics;
        info.segment_items = loaded.backend.segment_items;
        info.capacity = loaded.backend.capacity;
        info.max_k = loaded.backend.max_k;
        info.exact = loaded.backend.exact;
    }
    return visitor(user_data, &info);
}
