/* Settings and parameters. */
#include "config/model_directory.h"
#include "config/parameter.h"

vidx_status vidx_config_new(vidx_config **config) {
    return (*config = ref_counted_new(sizeof **config)) ? VIDX_OK : VIDX_NO_MEMORY;
}

static vidx_status config_put(vidx_config *config, const char *key, const char *value,
                              const char *origin) {
    settings *list = prefix_equal_ignoring_case(key, "llm.", 4) ? &config->llm : &config->settings;
    return settings_put(&config->header.arena, list, key, value, origin);
}

vidx_status vidx_config_load(vidx_config *config, const char *ini_path) {
    SCOPED_ARENA(scope);
    settings file;
    TRY(settings_read_ini(&scope, &file, ini_path));
    FOR_EACH (entry, file.entries, file.count)
        TRY(config_put(config, entry->key, entry->value, entry->origin));
    return VIDX_OK;
}

vidx_status vidx_config_set(vidx_config *config, const char *section_dot_key, const char *value) {
    if (!strchr(section_dot_key, '.'))
        return fail(VIDX_BAD_CONFIG,
                    "key '%s' has no section, expected section.key, as in index.metric",
                    section_dot_key);
    return config_put(config, section_dot_key, value, nullptr);
}

void vidx_config_free(vidx_config *config) {
    release_reference(config);
}

vidx_status vidx_config_read_llm(const vidx_config *config, const vidx_parameter *parameters,
                                 uint32_t count, vidx_value *values) {
    FOR_EACH (entry, config->llm.entries, config->llm.count)
        TRY(parameter_check(&(parameter_table){"llm", parameters, count}, entry));
    for (uint32_t i = 0; i < count; i++) {
        char key[64];
        snprintf(key, sizeof key, "llm.%s", parameters[i].name);
        const char *text = settings_get_value(&config->llm, key);
        TRY(parameter_parse("llm", &parameters[i], text ? text : parameters[i].default_value,
                            &values[i]));
    }
    return VIDX_OK;
}

vidx_status vidx_model_folder(const char *name, char **path) {
    SCOPED_ARENA(scope);
    const char *directory;
    TRY(locate_model_directory(&scope, name, &directory));
    return (*path = strdup(directory)) ? VIDX_OK : fail_no_memory();
}

void vidx_parameter_range(const vidx_parameter *parameter, char *text, size_t size) {
    format_parameter_range(parameter, text, size);
}
