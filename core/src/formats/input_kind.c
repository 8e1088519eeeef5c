#include "formats/input_kind.h"

#include "formats/array_file.h"

#define FEATURE_SET_SUFFIX "npy"

/* Returns a mask of input_kind. */
static unsigned get_accepted_kinds(const config_sources *config, vidx_item_type item_type,
                                   bool is_query) {
    const char *extractor = settings_get_value(config->stored, "extract.kind");
    extractor = extractor ? extractor : settings_get_value(config->user_settings, "extract.kind");
    if (extractor && !equal_ignoring_case(extractor, NO_EXTRACTOR))
        return INPUT_SOURCE_FILES |
               (is_query && item_type == VIDX_VECTORS ? INPUT_VECTOR_FILES : 0);
    if (item_type == VIDX_VECTORS)
        return INPUT_VECTOR_FILES;
    return INPUT_FEATURE_SETS | (extractor ? 0 : INPUT_SOURCE_FILES) |
           (item_type ? 0 : INPUT_VECTOR_FILES);
}

/* Returns the first file that has one of `suffixes`, or null. */
static const input_file *find_by_suffix(const input_files *inputs, const char *suffixes,
                                        bool must_be_argument) {
    FOR_EACH (file, inputs->files, inputs->count)
        if ((file->is_argument || !must_be_argument) && has_input_suffix(file->path, suffixes))
            return file;
    return nullptr;
}

static bool are_all_vector_files(const input_files *inputs) {
    FOR_EACH (file, inputs->files, inputs->count)
        if (!has_input_suffix(file->path, VECTOR_SUFFIXES))
            return false;
    return true;
}

/* Leaves *suffixes empty if the index has no extractor and the default one is not installed. */
static vidx_status get_extractor_suffixes(memory_arena *arena, const config_sources *config,
                                          unsigned accepted, const char **suffixes) {
    const char *default_kind;
    component *extractor;
    TRY(read_installed_default(arena, "defaults.extractor", &default_kind));
    const char *plugin_name = TRY_PRINTF(arena, EXTRACTOR_PREFIX "%s", default_kind);
    if (accepted & INPUT_FEATURE_SETS && !registry_lookup(config->plugins, plugin_name))
        return VIDX_OK;
    /* The user's settings are validated later, once the extractor is selected. */
    config_sources kind_only = {config->plugins, config->stored, &(settings){}, PREFER_STORED};
    const char *user_kind = settings_get_value(config->user_settings, "extract.kind");
    TRY(resolve_extractor(arena, user_kind ? config : &kind_only, default_kind, &(settings){},
                          &extractor));
    *suffixes = extractor->plugin.extractor.suffixes;
    return VIDX_OK;
}

/* ORB, BRIEF and other binary descriptors have 256 bits per row. */
static bool holds_binary_descriptors(const char *path) {
    constexpr uint64_t DESCRIPTOR_BYTES = 32;
    SCOPED_ARENA(scope);
    array_file file;
    return has_input_suffix(path, FEATURE_SET_SUFFIX) &&
           array_open(&scope, path, nullptr, &file) == VIDX_OK &&
           file.element.kind == KIND_UNSIGNED && file.element.bytes == 1 &&
           file.columns == DESCRIPTOR_BYTES && !file.one_dimensional;
}

/* Sets the error for a file that has none of the `accepted` kinds. */
static vidx_status reject_file(const char *path, unsigned accepted, const char *source_suffixes) {
    if (accepted == INPUT_FEATURE_SETS)
        return fail(VIDX_BAD_INPUT,
                    "%s: the index holds precomputed feature sets, and expects .npy files", path);
    if (has_input_suffix(path, VECTOR_SUFFIXES))
        return fail(VIDX_BAD_INPUT, "%s is a vector file, but the index holds photos", path);
    if (!(accepted & INPUT_VECTOR_FILES))
        return fail(VIDX_BAD_INPUT, "%s: unsupported file type, expected one of %s", path,
                    *source_suffixes ? source_suffixes : FEATURE_SET_SUFFIX);
    return fail(VIDX_BAD_INPUT,
                "%s: unsupported file type, expected a vector file (" VECTOR_SUFFIXES ")%s", path,
                *source_suffixes ? " or a photo"
                : accepted & INPUT_SOURCE_FILES
                    ? "; this vidx was built without photo support"
                    : "; the index holds vectors, and has no extractor");
}

static vidx_status select_kind(const input_files *inputs, unsigned accepted,
                               const char *source_suffixes, input_kind *kind) {
    const input_file *source = find_by_suffix(inputs, source_suffixes, false);
    const input_file *vectors = find_by_suffix(inputs, VECTOR_SUFFIXES, false);
    const input_file *vector_argument = find_by_suffix(inputs, VECTOR_SUFFIXES, true);
    if (source && vector_argument && accepted & INPUT_VECTOR_FILES &&
        !has_input_suffix(vector_argument->path, source_suffixes))
        return fail(VIDX_BAD_INPUT,
                    "%s is a vector file and %s is a photo; pass one kind of input at a time",
                    vector_argument->path, source->path);
    if (source)
        *kind = INPUT_SOURCE_FILES;
    else if (vectors && accepted & INPUT_VECTOR_FILES &&
             (vector_argument || !(accepted & INPUT_FEATURE_SETS) ||
              !holds_binary_descriptors(vectors->path)))
        *kind = INPUT_VECTOR_FILES;
    else if (accepted & INPUT_FEATURE_SETS && find_by_suffix(inputs, FEATURE_SET_SUFFIX, false))
        *kind = INPUT_FEATURE_SETS;
    else
        return reject_file((vectors ? vectors : inputs->files)->path, accepted, source_suffixes);
    return VIDX_OK;
}

static vidx_status ignore_file(memory_arena *arena, const char *path, input_files *inputs) {
    const char *dot = strrchr(basename(path), '.');
    const char *category = TRY_ALLOC(arena_copy_lowercase(arena, dot ? dot : "without a suffix"));
    APPEND(arena, inputs->ignored_files.strings, inputs->ignored_files.count, category);
    return VIDX_OK;
}

/* Rows get ids in file order, so part-2 must come before part-10. */
static int compare_shards(const void *left, const void *right) {
    const input_file *a = left, *b = right;
    return a->argument_index != b->argument_index ? COMPARE(a->argument_index, b->argument_index)
                                                  : strverscmp(a->path, b->path);
}

static vidx_status sort_shards(input_files *inputs) {
    /* Without the shards of an unreadable directory, later rows would get other ids and names. */
    if (inputs->skipped_count)
        return fail(VIDX_IO_ERROR, "a directory of vector files could not be read");
    qsort(inputs->files, inputs->count, sizeof *inputs->files, compare_shards);
    for (const input_file *file = inputs->files + 1; file < inputs->files + inputs->count; file++)
        if (file[-1].argument_index == file->argument_index &&
            !equal_ignoring_case(strrchr(file[-1].path, '.'), strrchr(file->path, '.')))
            return fail(VIDX_BAD_INPUT,
                        "%s and %s have different formats, so their directory may not be the "
                        "shards of one data set; pass the files as arguments",
                        file[-1].path, file->path);
    return VIDX_OK;
}

vidx_status select_input_files(memory_arena *arena, const call_context *context,
                               const config_sources *config, vidx_item_type item_type,
                               bool is_query, input_files *inputs, input_kind *kind) {
    unsigned accepted = get_accepted_kinds(config, item_type, is_query);
    const char *source_suffixes = "";
    /* Loading an extractor's libraries takes longer than a small add of vectors. */
    if (accepted == INPUT_SOURCE_FILES ||
        (accepted & INPUT_SOURCE_FILES && !are_all_vector_files(inputs)))
        TRY(get_extractor_suffixes(arena, config, accepted, &source_suffixes));
    TRY(select_kind(inputs, accepted, source_suffixes, kind));
    const char *suffixes = *kind == INPUT_SOURCE_FILES   ? source_suffixes
                           : *kind == INPUT_FEATURE_SETS ? FEATURE_SET_SUFFIX
                                                         : VECTOR_SUFFIXES;
    size_t selected_count = 0;
    FOR_EACH (file, inputs->files, inputs->count) {
        if (has_input_suffix(file->path, suffixes)) {
            inputs->files[selected_count++] = *file;
        } else if (!file->is_argument) {
            TRY(ignore_file(arena, file->path, inputs));
        } else if (*kind == INPUT_VECTOR_FILES) {
            return reject_file(file->path, accepted, source_suffixes);
        } else {
            reject_file(file->path, *kind, source_suffixes);
            call_warn(context, "skipped %s", get_error_message());
            inputs->skipped_count++;
        }
    }
    inputs->count = selected_count;
    if (*kind == INPUT_VECTOR_FILES)
        TRY(sort_shards(inputs));
    NEW(arena, inputs->paths, inputs->count);
    for (size_t i = 0; i < inputs->count; i++)
        inputs->paths[i] = inputs->files[i].path;
    return VIDX_OK;
}
