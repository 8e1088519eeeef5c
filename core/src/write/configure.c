#include "write/configure.h"

#include "plugin/metrics.h"

config_sources get_config_sources(const write_transaction *transaction) {
    config_sources sources = get_stored_sources(transaction->index, &transaction->base->stored);
    if (!transaction->base->state.schema.item_type)
        sources.precedence = REQUIRE_EQUAL;
    return sources;
}

vidx_status resolve_initial_config(const write_transaction *transaction, config_defaults defaults,
                                   resolved_config *resolved, component **extractor) {
    memory_arena *arena = transaction->arena;
    config_sources config = get_config_sources(transaction);
    const char *default_backend = nullptr, *default_extractor = NO_EXTRACTOR;
    settings user_settings = {}, extractor_settings = {};
    if (defaults.has_extractor)
        TRY(read_installed_default(arena, "defaults.extractor", &default_extractor));
    TRY(resolve_extractor(arena, &config, default_extractor, &extractor_settings, extractor));
    if (!defaults.item_type)
        defaults.item_type =
            *extractor ? (*extractor)->plugin.extractor.item_type : VIDX_FEATURE_SETS;
    /* Settings that were stored without a backend have not been validated against one yet. */
    if (!settings_find(config.stored, "index.backend"))
        TRY(settings_put_all(arena, &user_settings, config.stored));
    TRY(settings_put_all(arena, &user_settings, config.user_settings));
    config.user_settings = &user_settings;
    if (!settings_find(config.stored, "index.backend") &&
        !settings_find(&user_settings, "index.backend"))
        TRY(read_installed_default(arena, get_default_backend_key(defaults.item_type),
                                   &default_backend));
    if (defaults.metric && !settings_find(config.stored, "index.metric") &&
        !settings_find(&user_settings, "index.metric"))
        TRY(settings_put(arena, &user_settings, "index.metric", defaults.metric,
                         "the input's distance"));
    TRY(resolve_config(arena, &config, default_backend, resolved));
    return settings_put_all(arena, &resolved->persisted, &extractor_settings);
}
