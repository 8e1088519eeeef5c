#include "formats/hdf5_reader.h"

#include "formats/hdf5_support.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Bounds the recursion of H5Lvisit. */
constexpr size_t MAX_NAME_LENGTH = 1024;

/* Not every build of HDF5 is thread-safe. */
static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;
static thread_local char message[1024];

typedef struct hdf5_file {
    hid_t file, dataset;
    array_description array;
    matrix_shape matrix;
} hdf5_file;

typedef pthread_mutex_t *held_mutex;

/* Failures are reported to the caller, so HDF5 must not print them. The setting is per thread. */
static held_mutex lock_library() {
    pthread_mutex_lock(&library_mutex);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    return &library_mutex;
}

static void unlock_library(const held_mutex *mutex) {
    pthread_mutex_unlock(*mutex);
}

#define SCOPED_LIBRARY_LOCK()                                                                      \
    [[gnu::cleanup(unlock_library), maybe_unused]] held_mutex mutex = lock_library()

const char *format_cause(const char *format, ...) {
    char text[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return memcpy(message, text, sizeof message);
}

/* HDF5 reports these causes only in its descriptions. */
static herr_t translate_error(unsigned depth, const H5E_error2_t *error, void *) {
    const char *text = error->desc ? error->desc : "";
    if (strstr(text, "unable to lock") && strstr(text, "errno = 11"))
        format_cause(
            "the file is locked by a program that has it open for writing; close it there");
    else if (strstr(text, "unable to lock") && strstr(text, "errno = "))
        format_cause("%s; on a file system without locks, set HDF5_USE_FILE_LOCKING=FALSE", text);
    else if (strstr(text, "already open for write"))
        format_cause("the file is marked as open for writing; close it in the program that writes "
                     "it, or run `h5clear -s` if that has ended");
    else if (strstr(text, "is not registered"))
        format_cause("%s; put its plugin in HDF5_PLUGIN_PATH, or save the file with gzip", text);
    else if (strstr(text, "signature not found"))
        format_cause("not an HDF5 file");
    else if (strstr(text, "bad ") && strstr(text, "version"))
        format_cause("%s: the file needs a newer HDF5 than %d.%d.%d, such as 2.0, or is corrupt. "
                     "Save it with libver='earliest', or as .npy",
                     text, H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE);
    else if (depth == 0)
        format_cause("%.*s", (int)strcspn(text, "\n"), text);
    return 0;
}

const char *get_library_error() {
    format_cause("HDF5 reported an unknown error");
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, translate_error, nullptr);
    return message;
}

static void read_distance(hid_t file, hdf5_distance *distance) {
    SCOPED_ID attribute = H5Aopen(file, "distance", H5P_DEFAULT);
    SCOPED_ID type = H5Aget_type(attribute);
    SCOPED_ID space = H5Aget_space(attribute);
    char *text = nullptr;
    *distance = (hdf5_distance){};
    if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != 1)
        return;
    if (H5Tis_variable_str(type) <= 0 && H5Tget_size(type) < sizeof distance->name)
        H5Aread(attribute, type, distance->name);
    else if (H5Tis_variable_str(type) > 0 && H5Aread(attribute, type, (void *)&text) >= 0 && text)
        snprintf(distance->name, sizeof distance->name, "%s", text);
    H5free_memory(text);
}

static const char *open_file(const char *path, void **out_file, hdf5_distance *out_distance) {
    SCOPED_LIBRARY_LOCK();
    hdf5_file *self = calloc(1, sizeof *self);
    if (!self)
        return "out of memory";
    self->dataset = H5I_INVALID_HID;
    self->file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (self->file < 0) {
        free(self);
        return get_library_error();
    }
    read_distance(self->file, out_distance);
    *out_file = self;
    return nullptr;
}

static void close_file(void *file) {
    SCOPED_LIBRARY_LOCK();
    hdf5_file *self = file;
    release_id(&self->dataset);
    release_id(&self->file);
    free(self);
}

static array_description describe_dataset(hid_t dataset, const char *name) {
    SCOPED_ID type = H5Dget_type(dataset);
    SCOPED_ID space = H5Dget_space(dataset);
    array_description array = {.name = name};
    hsize_t shape[H5S_MAX_RANK];
    static_assert(H5S_MAX_RANK <= MAX_ARRAY_RANK);
    for (int rank = H5Sget_simple_extent_dims(space, shape, nullptr); (int)array.rank < rank;
         array.rank++)
        array.shape[array.rank] = shape[array.rank];
    H5T_class_t type_class = H5Tget_class(type);
    element_kind kind = type_class == H5T_FLOAT             ? KIND_FLOAT
                        : type_class == H5T_STRING          ? KIND_BYTE_STRING
                        : type_class != H5T_INTEGER         ? KIND_UNSUPPORTED
                        : H5Tget_sign(type) == H5T_SGN_NONE ? KIND_UNSIGNED
                                                            : KIND_SIGNED;
    array.element = (element_type){.kind = kind, .bytes = (uint32_t)H5Tget_size(type)};
    if (is_numeric_element(array.element))
        snprintf(array.type_name, sizeof array.type_name, "%c%u", kind, array.element.bytes);
    else
        snprintf(array.type_name, sizeof array.type_name, "%s",
                 type_class == H5T_STRING     ? "string"
                 : type_class == H5T_COMPOUND ? "compound"
                 : type_class == H5T_VLEN     ? "variable-length"
                                              : "non-numeric");
    return array;
}

typedef struct list_context {
    array_visitor visitor;
    void *user_data;
    const char *cause;
    size_t link_count;
} list_context;

/* Returns whether to continue. */
static bool visit_object(list_context *self, hid_t group, const char *name) {
    SCOPED_ID object = H5Oopen(group, name, H5P_DEFAULT);
    if (object < 0) {
        self->cause = format_cause("dataset '%.200s': %s", name, get_library_error());
        return false;
    }
    if (H5Iget_type(object) != H5I_DATASET)
        return true;
    array_description array = describe_dataset(object, name);
    return self->visitor(self->user_data, &array);
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *user_data) {
    list_context *self = user_data;
    if (strlen(name) > MAX_NAME_LENGTH || ++self->link_count > MAX_ARRAY_COUNT) {
        self->cause = format_cause("the file exceeds the limit of %u objects, or of %zu bytes in "
                                   "a nested name; select a dataset with FILE:NAME",
                                   MAX_ARRAY_COUNT, MAX_NAME_LENGTH);
        return 1;
    }
    /* A soft link is another name for an object that is visited anyway. */
    return link->type != H5L_TYPE_SOFT && !visit_object(self, group, name);
}

static const char *list_datasets(void *file, const char *name, array_visitor visitor,
                                 void *user_data) {
    SCOPED_LIBRARY_LOCK();
    const hdf5_file *self = file;
    list_context state = {.visitor = visitor, .user_data = user_data};
    if (!name && H5Lvisit(self->file, H5_INDEX_NAME, H5_ITER_INC, visit_link, &state) < 0)
        return get_library_error();
    if (name && H5Lexists(self->file, name, H5P_DEFAULT) > 0)
        visit_object(&state, self->file, name);
    return state.cause;
}

static const char *select_dataset(void *file, const char *name) {
    SCOPED_LIBRARY_LOCK();
    hdf5_file *self = file;
    self->dataset = H5Dopen2(self->file, name, H5P_DEFAULT);
    if (self->dataset < 0)
        return get_library_error();
    self->array = describe_dataset(self->dataset, nullptr);
    get_matrix_shape(&self->array, &self->matrix);
    return find_missing_values(self->dataset);
}

static const char *read_rows(void *file, uint64_t first_row, uint64_t row_count, bool as_integers,
                             void *values) {
    SCOPED_LIBRARY_LOCK();
    const hdf5_file *self = file;
    hsize_t start[H5S_MAX_RANK], count[H5S_MAX_RANK];
    for (uint32_t axis = 0; axis < self->array.rank; axis++) {
        start[axis] = axis == self->matrix.row_axis ? first_row : 0;
        count[axis] = axis == self->matrix.row_axis ? row_count : self->array.shape[axis];
    }
    hid_t type = !as_integers                                ? H5T_NATIVE_FLOAT
                 : self->array.element.kind == KIND_UNSIGNED ? H5T_NATIVE_UINT64
                                                             : H5T_NATIVE_INT64;
    SCOPED_ID file_space = H5Dget_space(self->dataset);
    SCOPED_ID memory_space = H5Screate_simple((int)self->array.rank, count, nullptr);
    if (H5Sselect_hyperslab(file_space, H5S_SELECT_SET, start, nullptr, count, nullptr) < 0 ||
        H5Dread(self->dataset, type, memory_space, file_space, H5P_DEFAULT, values) < 0)
        return get_library_error();
    return nullptr;
}

static const char *read_strings(void *file, string_visitor visitor, void *user_data) {
    SCOPED_LIBRARY_LOCK();
    const hdf5_file *self = file;
    SCOPED_ID type = H5Dget_type(self->dataset);
    bool is_variable = H5Tis_variable_str(type) > 0, should_continue = true;
    size_t count = self->matrix.rows * self->matrix.columns, size = H5Tget_size(type);
    void *elements = calloc(count + 1, size);
    if (!elements)
        return "out of memory";
    const char *cause = H5Dread(self->dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, elements) < 0
                            ? get_library_error()
                            : nullptr;
    for (size_t i = 0; !cause && i < count; i++) {
        char *string = is_variable ? ((char **)elements)[i] : (char *)elements + i * size;
        should_continue = should_continue && visitor(user_data, string ? string : "",
                                                     is_variable ? (size_t)PTRDIFF_MAX : size);
        if (is_variable)
            H5free_memory(string);
    }
    free(elements);
    return cause;
}

VIDX_EXPORT const hdf5_reader vidx_hdf5_reader = {open_file, list_datasets, select_dataset,
                                                  read_rows, read_strings,  close_file};
