/* The names and ids by which COLMAP, hloc and OpenMVG refer to photos. */
#include "pairs/pairs.h"
#include "support/properties.h"

#include <vidx/topk.h>
#if HAVE_JSON
#include <jansson.h>
#endif

vidx_status read_item_table(vidx_index *index, const char *group, item_table *items) {
    char **names;
    index_properties *properties;
    int64_t *missing_ids;
    size_t listed_count;
    TRY(vidx_list_group_ids(index, group, &items->ids, &listed_count));
    adopt_allocation(items->ids);
    /* vidx_find_pairs gives the same warnings. */
    vidx_observe(index, nullptr);
    vidx_status status = vidx_list_missing(index, &missing_ids, &items->missing_count);
    vidx_observe(index, &terminal_observer);
    TRY(status);
    adopt_allocation(missing_ids);
    items->count = 0;
    FOR_EACH (id, items->ids, listed_count)
        if (!bsearch(id, missing_ids, items->missing_count, sizeof(int64_t), vidx_compare_ids))
            items->ids[items->count++] = *id;
    items->missing_count = listed_count - items->count;
    TRY(vidx_names(index, items->ids, items->count, &names));
    items->labels = items->names = adopt_allocation(names);
    for (size_t i = 0; i < items->count; i++)
        items->names[i] = names[i] ? names[i] : format_string("%" PRId64, items->ids[i]);
    TRY(read_properties(index, ALLOCATE(properties, 1)));
    items->root = get_property(properties, "root");
    items->are_photos = items->root && strcmp(get_property(properties, "extractor"), "none") != 0;
    return VIDX_OK;
}

size_t find_item_index(const item_table *items, int64_t id) {
    const int64_t *entry = bsearch(&id, items->ids, items->count, sizeof id, vidx_compare_ids);
    return entry ? (size_t)(entry - items->ids) : items->count;
}

/* COLMAP splits a line at white space and skips one that starts with #. hloc, like Python, also
 * splits at Unicode white space. Returns the length of the unsafe character at `cursor`, or 0. */
static size_t get_unsafe_length(const char *name, const char *cursor) {
    const unsigned char *bytes = (const unsigned char *)cursor;
    if (*bytes <= ' ' || (cursor == name && *cursor == '#'))
        return 1;
    if (bytes[0] == 0xc2 && (bytes[1] == 0x85 || bytes[1] == 0xa0))
        return 2;
    if ((bytes[0] & 0xf0) != 0xe0 || !bytes[1] || !bytes[2])
        return 0;
    unsigned code = (bytes[0] & 15u) << 12 | (bytes[1] & 63u) << 6 | (bytes[2] & 63u);
    bool is_white_space = (code >= 0x2000 && code <= 0x200a) || code == 0x1680 || code == 0x2028 ||
                          code == 0x2029 || code == 0x202f || code == 0x205f || code == 0x3000;
    return is_white_space ? 3 : 0;
}

vidx_status reject_unsafe_names(const item_table *items) {
    FOR_EACH (name, items->names, items->count)
        for (const char *cursor = *name; *cursor; cursor++)
            if (get_unsafe_length(*name, cursor))
                return fail(VIDX_BAD_INPUT,
                            "a COLMAP or hloc pair file cannot hold the name '%s', as it has no "
                            "quoting for white space or a leading #. --link-dir DIR creates links "
                            "with safe names, and pairs that use them",
                            *name);
    return VIDX_OK;
}

/* Percent-encoding keeps distinct names distinct, and the same from run to run. */
char *encode_safe_name(const char *name) {
    char *encoded, *end;
    end = ALLOCATE(encoded, 3 * strlen(name) + 1);
    for (size_t unsafe_length = 0, i = 0; name[i]; i++) {
        unsafe_length = unsafe_length > 1 ? unsafe_length - 1
                        : name[i] == '%'  ? 1
                                          : get_unsafe_length(name, name + i);
        end += snprintf(end, 4, unsafe_length ? "%%%02X" : "%c", (unsigned char)name[i]);
    }
    return encoded;
}

#if HAVE_JSON
static const char *resolve_file(const char *directory, const char *name) {
    char *path = directory ? realpath(format_string("%s/%s", directory, name), nullptr) : nullptr;
    return path ? adopt_allocation(path) : nullptr;
}

/* A view is matched by its file, or else by its name, since the two programs' roots may differ. */
static vidx_status match_views(item_table *items, const char *path, const json_t *scene,
                               json_t *by_file, json_t *by_name) {
    const json_t *views = json_object_get(scene, "views");
    const char *root = json_string_value(json_object_get(scene, "root_path"));
    if (!json_is_array(views))
        return fail(VIDX_BAD_INPUT, "%s has no \"views\", so it is not OpenMVG's sfm_data.json",
                    path);
    for (size_t i = 0; i < json_array_size(views); i++) {
        const char *directory = "", *file;
        json_t *id;
        if (json_unpack(json_array_get(views, i), "{s:{s:{s:{s?s, s:s, s:o}}}}", "value",
                        "ptr_wrapper", "data", "local_path", &directory, "filename", &file,
                        "id_view", &id) != 0 ||
            !json_is_integer(id))
            return fail(VIDX_BAD_INPUT,
                        "%s: view %zu needs a filename, and an integer as its id_view", path, i);
        directory += strspn(directory, "/");
        const char *name =
            format_string("%s%s%s", directory,
                          *directory && directory[strlen(directory) - 1] != '/' ? "/" : "", file);
        const char *real_path = resolve_file(root, name);
        json_object_set_nocheck(by_name, name, id);
        if (real_path)
            json_object_set_nocheck(by_file, real_path, id);
    }
    ALLOCATE(items->labels, items->count);
    for (size_t i = 0; i < items->count; i++) {
        const char *real_path = resolve_file(items->root, items->names[i]);
        const json_t *id = real_path ? json_object_get(by_file, real_path) : nullptr;
        id = id ? id : json_object_get(by_name, items->names[i]);
        if (!id)
            return fail(VIDX_BAD_INPUT, "%s has no view of '%s'", path, items->names[i]);
        items->labels[i] = format_string("%lld", json_integer_value(id));
    }
    return VIDX_OK;
}

vidx_status label_with_views(item_table *items, const char *path) {
    json_error_t error;
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(VIDX_BAD_INPUT, "%s", path);
    (void)!fscanf(file, "\xEF\xBB\xBF"); /* a byte order mark, if there is one */
    json_t *scene = json_loadf(file, 0, &error), *by_file = json_object(), *by_name = json_object();
    fclose(file);
    vidx_status status = scene ? match_views(items, path, scene, by_file, by_name)
                               : fail(VIDX_BAD_INPUT, "%s:%d: %s", path,
                                      error.line < 0 ? 0 : error.line, error.text);
    json_decref(scene);
    json_decref(by_file);
    json_decref(by_name);
    return status;
}
#else
vidx_status label_with_views(item_table *, const char *path) {
    return fail(VIDX_BAD_CONFIG, "this vidx was built without Jansson, so it cannot read %s", path);
}
#endif
