/* Checks that every value of an HDF5 dataset is stored, in its file or its virtual sources. */
#include "formats/hdf5_support.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <vidx/bytes.h>

constexpr int MAX_VIRTUAL_DEPTH = 8;
constexpr size_t MAX_MAPPING_COUNT = 100'000; /* over all levels, whose fan-out multiplies */

typedef struct traversal {
    int depth;
    size_t mapping_count;
} traversal;

static const char *check_dataset(hid_t dataset, traversal *state);

static const char *check_chunks(hid_t dataset, hid_t properties, hid_t space) {
    hsize_t shape[H5S_MAX_RANK], chunk_shape[H5S_MAX_RANK], chunk_count = 0;
    int rank = H5Sget_simple_extent_dims(space, shape, nullptr);
    if (H5Pget_chunk(properties, H5S_MAX_RANK, chunk_shape) != rank ||
        H5Dget_num_chunks(dataset, space, &chunk_count) < 0)
        return get_library_error();
    for (int axis = 0; axis < rank; axis++)
        chunk_count /= vidx_divide_up(shape[axis], chunk_shape[axis]);
    return chunk_count ? nullptr : "some rows were never written";
}

/* Checks the raw files of a dataset with external storage. */
static const char *check_external_files(hid_t dataset, hid_t properties) {
    SCOPED_ID access = H5Dget_access_plist(dataset);
    char prefix[PATH_MAX] = "";
    H5Pget_efile_prefix(access, prefix, sizeof prefix);
    hsize_t remaining_length = H5Dget_storage_size(dataset), length;
    for (int i = 0; remaining_length && i < H5Pget_external_count(properties); i++) {
        char name[PATH_MAX] = "", path[2 * PATH_MAX];
        off_t offset;
        struct stat status;
        if (H5Pget_external(properties, (unsigned)i, sizeof name - 1, name, &offset, &length) < 0)
            return get_library_error();
        bool has_prefix = *prefix && *name != '/';
        snprintf(path, sizeof path, "%s%s%s", has_prefix ? prefix : "", has_prefix ? "/" : "",
                 name);
        length = vidx_min(length, remaining_length);
        if (stat(path, &status) != 0 || (hsize_t)status.st_size < (hsize_t)offset + length)
            return format_cause("external file '%s' is missing or truncated", path);
        remaining_length -= length;
    }
    return nullptr;
}

static hid_t open_in_directory(const char *directory, size_t directory_length, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s%s", (int)directory_length, directory,
             directory_length ? "/" : "", name);
    return H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
}

static hid_t open_sibling_file(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return open_in_directory(path, slash ? (size_t)(slash - path) : 0, name);
}

/* Searches where HDF5 does, in the order that H5Pset_virtual documents. */
static hid_t open_source_file(hid_t dataset, const char *name) {
    if (strcmp(name, ".") == 0)
        return H5Iget_file_id(dataset);
    hid_t file = H5I_INVALID_HID;
    if (*name == '/') {
        file = open_in_directory("", 0, name);
        name = strrchr(name, '/') + 1;
    }
    char prefix[PATH_MAX] = "", path[PATH_MAX] = "", resolved_path[PATH_MAX];
    SCOPED_ID access = H5Dget_access_plist(dataset);
    H5Pget_virtual_prefix(access, prefix, sizeof prefix); /* with ${ORIGIN} expanded */
    H5Fget_name(dataset, path, sizeof path);
    for (const char *next = getenv("HDF5_VDS_PREFIX"); file < 0 && next && *next;) {
        size_t length = strcspn(next, ":");
        file = open_in_directory(next, length, name);
        next += length + (next[length] == ':');
    }
    if (file < 0 && *prefix)
        file = open_in_directory(prefix, strlen(prefix), name);
    if (file < 0)
        file = open_sibling_file(path, name);
    if (file < 0)
        file = open_in_directory("", 0, name);
    if (file < 0 && realpath(path, resolved_path))
        file = open_sibling_file(resolved_path, name);
    return file;
}

/* Replaces "%%" with "%". Returns false if the name has "%b", and so stands for a series. */
static bool unescape_source_name(char *name) {
    char *end = name;
    for (; *name; name++) {
        if (*name == '%' && *++name != '%')
            return false;
        *end++ = *name;
    }
    *end = '\0';
    return true;
}

/* Makes an unlimited selection finite, so that it ends within `space` and has at most
 * `max_point_count` points. Returns whether it was unlimited. */
static bool clip_selection(hid_t selection, hid_t space, hsize_t max_point_count) {
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK],
        shape[H5S_MAX_RANK] = {}, slice_size = 1;
    if (H5Sget_select_type(selection) != H5S_SEL_HYPERSLABS ||
        H5Sis_regular_hyperslab(selection) <= 0 ||
        H5Sget_regular_hyperslab(selection, start, stride, count, block) < 0)
        return false;
    int unlimited_axis = -1;
    for (int axis = 0; axis < H5Sget_simple_extent_ndims(selection); axis++) {
        if (count[axis] == H5S_UNLIMITED || block[axis] == H5S_UNLIMITED)
            unlimited_axis = axis;
        slice_size *= (count[axis] == H5S_UNLIMITED ? 1 : count[axis]) *
                      (block[axis] == H5S_UNLIMITED ? 1 : block[axis]);
    }
    if (unlimited_axis < 0)
        return false;
    H5Sget_simple_extent_dims(space, shape, nullptr);
    int axis = unlimited_axis;
    hsize_t length = shape[axis] - vidx_min(start[axis], shape[axis]);
    hsize_t max_slice_count = max_point_count / vidx_max(slice_size, 1);
    if (count[axis] == H5S_UNLIMITED)
        count[axis] = vidx_min(vidx_divide_up(length, vidx_max(stride[axis], 1)), max_slice_count);
    else
        block[axis] = vidx_min(length, max_slice_count);
    H5Sselect_hyperslab(selection, H5S_SELECT_SET, start, stride, count, block);
    return true;
}

/* Whether a source of extent `space` has all the values that a mapping takes from it. */
static bool covers_mapping(hid_t space, hid_t source_selection, hid_t virtual_selection) {
    hsize_t shape[H5S_MAX_RANK], start[H5S_MAX_RANK], end[H5S_MAX_RANK];
    int rank = H5Sget_simple_extent_dims(space, shape, nullptr);
    if (H5Sget_select_type(source_selection) != H5S_SEL_HYPERSLABS)
        return H5Sget_simple_extent_npoints(space) == H5Sget_select_npoints(virtual_selection);
    if (H5Sget_simple_extent_ndims(source_selection) != rank ||
        H5Sget_select_bounds(source_selection, start, end) < 0)
        return false;
    for (int axis = 0; axis < rank; axis++)
        if (end[axis] >= shape[axis])
            return false;
    return true;
}

/* Also clips an unlimited `virtual_selection` to the values that the source has. */
static const char *check_source(hid_t dataset, hid_t properties, size_t index,
                                hid_t virtual_selection, traversal *state) {
    char file_name[PATH_MAX] = "", dataset_name[PATH_MAX] = "";
    H5Pget_virtual_filename(properties, index, file_name, sizeof file_name - 1);
    H5Pget_virtual_dsetname(properties, index, dataset_name, sizeof dataset_name - 1);
    SCOPED_ID virtual_space = H5Dget_space(dataset);
    if (!unescape_source_name(file_name) || !unescape_source_name(dataset_name)) {
        /* HDF5 ends the extent at a series' first missing file. */
        clip_selection(virtual_selection, virtual_space, H5S_UNLIMITED);
        return nullptr;
    }
    SCOPED_ID file = open_source_file(dataset, file_name);
    if (file < 0)
        return format_cause("virtual source file '%s' is missing, locked or unreadable", file_name);
    SCOPED_ID source = H5Dopen2(file, dataset_name, H5P_DEFAULT);
    const char *cause = source < 0 ? get_library_error() : check_dataset(source, state);
    SCOPED_ID source_selection = H5Pget_virtual_srcspace(properties, index);
    SCOPED_ID source_space = H5Dget_space(source);
    if (!cause && clip_selection(source_selection, source_space, H5S_UNLIMITED))
        clip_selection(virtual_selection, virtual_space,
                       (hsize_t)H5Sget_select_npoints(source_selection));
    else if (!cause && !covers_mapping(source_space, source_selection, virtual_selection))
        cause = "the source's shape does not match the mapped range";
    if (cause && state->depth == 1)
        return format_cause("virtual source '%s' in '%s': %s", dataset_name, file_name, cause);
    return cause;
}

static const char *check_mappings(hid_t dataset, hid_t properties, hid_t space, traversal *state) {
    size_t mapping_count = 0;
    H5Pget_virtual_count(properties, &mapping_count);
    state->mapping_count += mapping_count;
    if (state->depth > MAX_VIRTUAL_DEPTH || state->mapping_count > MAX_MAPPING_COUNT)
        return format_cause("virtual datasets exceed the limit of %d levels or %zu sources",
                            MAX_VIRTUAL_DEPTH, MAX_MAPPING_COUNT);
    hsize_t origin[H5S_MAX_RANK] = {}, shape[H5S_MAX_RANK];
    H5Sget_simple_extent_dims(space, shape, nullptr);
    SCOPED_ID unmapped = H5Scopy(space);
    H5Sselect_hyperslab(unmapped, H5S_SELECT_SET, origin, nullptr, shape, nullptr);
    for (size_t i = 0; i < mapping_count; i++) {
        SCOPED_ID selection = H5Pget_virtual_vspace(properties, i);
        if (H5Sget_select_type(selection) == H5S_SEL_NONE)
            continue;
        const char *cause = check_source(dataset, properties, i, selection, state);
        if (cause)
            return cause;
        if (H5Sget_select_type(selection) == H5S_SEL_ALL)
            H5Sselect_none(unmapped);
        else if (H5Sget_select_npoints(unmapped) > 0)
            H5Smodify_select(unmapped, H5S_SELECT_NOTB, selection);
    }
    hsize_t start[H5S_MAX_RANK] = {}, end[H5S_MAX_RANK];
    if (H5Sget_select_npoints(unmapped) == 0)
        return nullptr;
    H5Sget_select_bounds(unmapped, start, end);
    return format_cause("row %llu of the virtual dataset has values with no source",
                        (unsigned long long)start[0]);
}

static const char *check_dataset(hid_t dataset, traversal *state) {
    SCOPED_ID properties = H5Dget_create_plist(dataset);
    SCOPED_ID space = H5Dget_space(dataset);
    H5D_layout_t layout = H5Pget_layout(properties);
    if (layout == H5D_VIRTUAL) {
        state->depth++;
        const char *cause = check_mappings(dataset, properties, space, state);
        state->depth--;
        return cause;
    }
    hsize_t shape[H5S_MAX_RANK];
    for (int axis = H5Sget_simple_extent_dims(space, shape, nullptr); axis-- > 0;)
        if (!shape[axis])
            return nullptr;
    if (layout == H5D_CHUNKED)
        return check_chunks(dataset, properties, space);
    return H5Dget_storage_size(dataset) ? check_external_files(dataset, properties)
                                        : "the rows were never written";
}

const char *find_missing_values(hid_t dataset) {
    return check_dataset(dataset, &(traversal){});
}
