#include "plugin/registry.h"

#include "base/directories.h"
#include "base/paths.h"
#include "config/parameter.h"

#include <dlfcn.h>
#include <limits.h>

static char plugin_directory[PATH_MAX];

/* Runs at load time, since libvidx's path may be relative to the working directory. */
[[gnu::constructor]] static void find_plugin_directory() {
    Dl_info library;
    if (!dladdr(plugin_directory, &library) || !realpath(library.dli_fname, plugin_directory))
        return;
    char *name = strrchr(plugin_directory, '/') + 1;
    memcpy(name, "vidx", sizeof "vidx"); /* shorter than the library's own name */
}

const char *get_plugin_directory() {
    return plugin_directory;
}

enum { KIND, VERSION, ABI, LIBRARY, SUMMARY, MANIFEST_KEY_COUNT };

static const vidx_parameter manifest_keys[MANIFEST_KEY_COUNT] = {
    [KIND] = {.name = "kind", .type = VIDX_TEXT},
    [VERSION] = {.name = "version", .type = VIDX_INTEGER, .maximum = INT32_MAX},
    [ABI] = {.name = "abi", .type = VIDX_INTEGER, .maximum = INT32_MAX},
    [LIBRARY] = {.name = "library", .type = VIDX_TEXT},
    [SUMMARY] = {.name = "summary", .type = VIDX_TEXT, .default_value = ""},
};

static vidx_status parse_manifest_key(memory_arena *arena, const settings *file,
                                      const manifest *entry, int key_index, vidx_value *value) {
    const vidx_parameter *parameter = &manifest_keys[key_index];
    const char *key = TRY_PRINTF(arena, "plugin.%s", parameter->name);
    const setting *file_setting = settings_find(file, key);
    const char *string = file_setting ? file_setting->value : parameter->default_value;
    if (!string)
        return fail(VIDX_BAD_CONFIG, "%s: %s is missing", entry->path, key);
    return add_setting_origin(parameter_parse("plugin", parameter, string, value), file_setting);
}

/* Fills in `entry` up to the first invalid key. Unknown keys are ignored, since a manifest for a
 * later ABI may have more. */
static vidx_status parse_manifest(memory_arena *arena, const settings *file, const char *directory,
                                  manifest *entry) {
    vidx_value value;
    TRY(parse_manifest_key(arena, file, entry, KIND, &value));
    if (!*value.text || value.text[strspn(value.text, "abcdefghijklmnopqrstuvwxyz0123456789-_")] ||
        find_choice("index|extract", value.text) >= 0)
        return fail(
            VIDX_BAD_CONFIG,
            "%s: '%s' cannot be a kind: use lower-case letters, digits, - and _, and neither "
            "'index' nor 'extract'",
            entry->path, value.text);
    entry->name = entry->kind = value.text;
    TRY(parse_manifest_key(arena, file, entry, VERSION, &value));
    entry->version = (uint32_t)value.integer;
    entry->name = TRY_PRINTF(arena, "%s/%u", entry->kind, entry->version);
    TRY(parse_manifest_key(arena, file, entry, ABI, &value));
    entry->abi = (uint32_t)value.integer;
    TRY(parse_manifest_key(arena, file, entry, SUMMARY, &value));
    entry->summary = value.text;
    TRY(parse_manifest_key(arena, file, entry, LIBRARY, &value));
    entry->library = value.text;
    if (*entry->library != '/')
        entry->library = TRY_PRINTF(arena, "%s/%s", directory, entry->library);
    return VIDX_OK;
}

/* An unknown version sorts last, since it may be the newest, which a bare kind selects. */
static manifest make_unparsed_manifest(const char *path) {
    return (manifest){
        .kind = "", .name = "", .version = UINT32_MAX, .summary = "", .path = path, .library = ""};
}

/* Records the first failure as entry->error. Only an allocation failure aborts the scan. */
static vidx_status record_error(memory_arena *arena, manifest *entry, vidx_status status) {
    if (status == VIDX_NO_MEMORY)
        return status;
    if (status != VIDX_OK && !entry->error)
        entry->error = TRY_ALLOC(arena_copy_string(arena, get_error_message()));
    return VIDX_OK;
}

static vidx_status register_manifest(memory_arena *arena, registry *plugins, manifest entry) {
    FOR_EACH (other, plugins->manifests, plugins->count)
        if (strcmp(other->path, entry.path) == 0)
            return VIDX_OK; /* its directory is on the path twice */
    for (size_t i = 0; entry.version != UINT32_MAX && i < plugins->count; i++) {
        manifest *other = &plugins->manifests[i];
        if (strcmp(other->name, entry.name) != 0)
            continue;
        vidx_status status = fail(VIDX_BAD_PLUGIN, "two manifests declare %s: %s and %s",
                                  entry.name, other->path, entry.path);
        TRY(record_error(arena, other, status));
        TRY(record_error(arena, &entry, status));
    }
    APPEND(arena, plugins->manifests, plugins->count, entry);
    return VIDX_OK;
}

/* A manifest is an .ini file with a [plugin] section. */
static vidx_status scan_file(memory_arena *arena, registry *plugins, const char *directory,
                             const char *name) {
    settings file;
    const char *path = TRY_PRINTF(arena, "%s/%s", directory, name);
    manifest entry = make_unparsed_manifest(path);
    TRY(record_error(arena, &entry, settings_read_ini(arena, &file, path)));
    /* A file with no readable setting, as in UTF-16, may be a manifest too. */
    bool is_manifest = entry.error && !file.count;
    FOR_EACH (file_setting, file.entries, file.count)
        is_manifest |= is_in_section(file_setting, "plugin");
    if (!is_manifest)
        return VIDX_OK;
    TRY(record_error(arena, &entry, parse_manifest(arena, &file, directory, &entry)));
    return register_manifest(arena, plugins, entry);
}

static vidx_status scan_directory(memory_arena *arena, registry *plugins, const char *path) {
    if (!is_directory(path))
        return VIDX_OK;
    char *directory;
    string_list names;
    TRY(resolve_path(arena, path, &directory));
    manifest unreadable = make_unparsed_manifest(directory);
    TRY(record_error(arena, &unreadable, list_directory(arena, directory, &names)));
    if (unreadable.error)
        return register_manifest(arena, plugins, unreadable);
    FOR_EACH (name, names.strings, names.count)
        if (has_suffix(*name, "ini"))
            TRY(scan_file(arena, plugins, directory, *name));
    return VIDX_OK;
}

static int compare_manifests(const void *left, const void *right) {
    const manifest *a = left, *b = right;
    int order = strcmp(a->kind, b->kind);
    return order ? order : COMPARE(a->version, b->version);
}

vidx_status registry_scan(memory_arena *arena, registry *plugins) {
    *plugins = (registry){};
    const char *variable = secure_getenv("VIDX_PLUGIN_PATH");
    char *rest;
    char *search_path = TRY_ALLOC(arena_copy_string(arena, variable ? variable : ""));
    for (char *directory = strtok_r(search_path, ":", &rest); directory;
         directory = strtok_r(nullptr, ":", &rest))
        TRY(scan_directory(arena, plugins, directory));
    TRY(scan_directory(arena, plugins, plugin_directory));
    if (plugins->count)
        qsort(plugins->manifests, plugins->count, sizeof(manifest), compare_manifests);
    return VIDX_OK;
}

const manifest *registry_lookup(const registry *plugins, const char *name) {
    for (size_t i = plugins->count; *name && i--;) {
        const manifest *entry = &plugins->manifests[i];
        if (equal_ignoring_case(entry->name, name) || equal_ignoring_case(entry->kind, name))
            return entry;
    }
    return nullptr;
}

vidx_role get_manifest_role(const manifest *entry) {
    return strncmp(entry->kind, EXTRACTOR_PREFIX, strlen(EXTRACTOR_PREFIX)) == 0 ? VIDX_EXTRACTOR
                                                                                 : VIDX_BACKEND;
}

vidx_status registry_find(const registry *plugins, const char *name, vidx_role role,
                          const manifest **out_entry) {
    *out_entry = registry_lookup(plugins, name);
    if (*out_entry && get_manifest_role(*out_entry) == role)
        return VIDX_OK;
    const char *role_name = role == VIDX_BACKEND ? "backend" : "extractor";
    suggestion search = {.name = name};
    const char *unidentified_error = nullptr; /* of a manifest that may be the plugin's */
    for (size_t i = 0; i < plugins->count; i++) {
        const manifest *entry = &plugins->manifests[i];
        if (entry->version == UINT32_MAX)
            unidentified_error = entry->error;
        else if (get_manifest_role(entry) == role)
            consider_suggestion(&search, entry->name);
    }
    if (unidentified_error)
        return fail(
            VIDX_BAD_CONFIG,
            "the %s '%s' is not installed, unless by this invalid manifest: %s. Installed: %s",
            role_name, name, unidentified_error, search.candidates);
    if (!search.best)
        return fail(VIDX_BAD_CONFIG,
                    "the %s '%s' is not installed: there is none in %s or in "
                    "VIDX_PLUGIN_PATH",
                    role_name, name, plugin_directory);
    return fail(VIDX_BAD_CONFIG,
                "the %s '%s' is not installed; did you mean '%s'? Installed: %s. "
                "Add other plugin directories to VIDX_PLUGIN_PATH",
                role_name, name, search.best, search.candidates);
}

vidx_status read_installed_default(memory_arena *arena, const char *key, const char **value) {
    settings defaults;
    const char *path = TRY_PRINTF(arena, "%s/defaults.ini", get_plugin_directory());
    TRY(settings_read_ini(arena, &defaults, path));
    *value = settings_get_value(&defaults, key);
    return *value ? VIDX_OK : fail(VIDX_BAD_CONFIG, "%s does not set %s", path, key);
}
