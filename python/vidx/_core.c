/* Bindings of vidx.h for __init__.py; _core.pyi has the signatures. Input arrays are contiguous
 * buffers of the expected element type, and outputs are writable buffers. Handles are capsules, so
 * a running call holds a reference that keeps its index open. */
#include "_core.h"

static PyObject *error_type, *warning_type;

static PyObject *decode_string(const char *string) {
    return string ? PyUnicode_DecodeFSDefault(string) : Py_NewRef(Py_None);
}

bool check_status(vidx_status status) {
    if (PyErr_Occurred())
        return false;
    if (status == VIDX_OK)
        return true;
    PyObject *error = PyObject_CallFunction(error_type, "Ns", decode_string(vidx_last_error()),
                                            vidx_status_name(status));
    if (error)
        PyErr_SetObject(error_type, error);
    Py_XDECREF(error);
    return false;
}

/* Like check_status, for a write. If `status` is VIDX_OK, a pending KeyboardInterrupt cancelled
 * only the merge after the commit, and raising it would make the caller repeat the write. */
static bool check_write_status(vidx_status status) {
    if (status != VIDX_OK || !PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        return check_status(status);
    PyErr_Clear();
    return PyErr_WarnEx(warning_type,
                        "the write is committed; only the merge after it was cancelled", 2) == 0;
}

static bool check_signals(void *, const char *, uint64_t, uint64_t) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool should_continue = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    PyGILState_Release(state);
    return should_continue;
}

static void issue_warning(void *, const char *message) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        PyErr_WarnFormat(warning_type, 2, "%s", message);
    PyGILState_Release(state);
}

static const vidx_observer python_observer = {check_signals, issue_warning, nullptr};

/* ---- Converters for PyArg_ParseTuple. None becomes null. ---- */

#define DEFINE_CAPSULE_DESTRUCTOR(type, release)                                                   \
    static void release_##type(PyObject *capsule) {                                                \
        release(PyCapsule_GetPointer(capsule, #type));                                             \
    }
#define DEFINE_HANDLE_TYPE(type, release)                                                          \
    DEFINE_CAPSULE_DESTRUCTOR(type, release)                                                       \
    static int parse_##type(PyObject *object, void **pointer) {                                    \
        *pointer = object == Py_None ? nullptr : PyCapsule_GetPointer(object, #type);              \
        return object == Py_None || *pointer;                                                      \
    }
DEFINE_HANDLE_TYPE(index, vidx_close)
DEFINE_HANDLE_TYPE(config, vidx_config_free)
DEFINE_HANDLE_TYPE(filter, vidx_filter_free)
DEFINE_CAPSULE_DESTRUCTOR(shards, vidx_shards_free)

int parse_open_index(PyObject *object, void **pointer) {
    if (object != Py_None)
        return parse_index(object, pointer);
    PyObject *arguments =
        Py_BuildValue("ss", "the index is closed", vidx_status_name(VIDX_BAD_CONFIG));
    if (arguments)
        PyErr_SetObject(error_type, arguments);
    Py_XDECREF(arguments);
    return false;
}

typedef struct string_list {
    const char **items;
    size_t count;
} string_list;

static void free_string_list(string_list *list) {
    PyMem_Free(list->items);
}

#define SCOPED_STRING_LIST(name) [[gnu::cleanup(free_string_list)]] string_list name = {}

/* The strings of `list` point into `tuple`, a tuple of bytes objects. */
static int parse_string_list(PyObject *tuple, string_list *list) {
    if (tuple == Py_None)
        return true;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !(list->items = PyMem_Calloc(count + 1, sizeof *list->items)))
        return PyErr_Occurred() ? false : PyErr_NoMemory() != nullptr;
    for (; list->count < (size_t)count; list->count++)
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(tuple, list->count),
                                    (char **)&list->items[list->count], nullptr) < 0)
            return false;
    return true;
}

static int parse_string(PyObject *bytes, char **string) {
    return bytes == Py_None || PyBytes_AsStringAndSize(bytes, string, nullptr) == 0;
}

static size_t count_ids(const Py_buffer *ids) {
    return (size_t)ids->len / sizeof(int64_t);
}

/* The variable-length rows that a search or a get returns. */
typedef struct ragged_array {
    byte_buffer *values; /* scores, or item data */
    byte_buffer *ids;    /* for a search only */
    byte_buffer *ends;   /* the int64 end offset of each row, in elements */
    int64_t element_count;
    Py_ssize_t width; /* search: hits per row, or -1 if rows differ. get: the dimension */
    int item_type;
} ragged_array;

static vidx_status end_row(ragged_array *self, size_t count) {
    int64_t *end = byte_buffer_extend(self->ends, sizeof *end);
    if (end)
        *end = self->element_count += (int64_t)count;
    return end ? VIDX_OK : VIDX_NO_MEMORY;
}

/* ---- Module functions ---- */

static PyObject *create_config(PyObject *, PyObject *arguments) {
    char *path = nullptr;
    SCOPED_STRING_LIST(keys_and_values);
    vidx_config *config = nullptr;
    if (!PyArg_ParseTuple(arguments, "O&O&", parse_string, &path, parse_string_list,
                          &keys_and_values))
        return nullptr;
    vidx_status status = vidx_config_new(&config);
    if (status == VIDX_OK && path)
        status = vidx_config_load(config, path);
    for (size_t i = 0; status == VIDX_OK && i + 1 < keys_and_values.count; i += 2)
        status = vidx_config_set(config, keys_and_values.items[i], keys_and_values.items[i + 1]);
    if (check_status(status))
        return PyCapsule_New(config, "config", release_config);
    vidx_config_free(config);
    return nullptr;
}

static PyObject *open_index(PyObject *, PyObject *arguments) {
    const char *path;
    int mode;
    vidx_config *config;
    vidx_index *index;
    if (!PyArg_ParseTuple(arguments, "yiO&", &path, &mode, parse_config, &config) ||
        !CALL_AND_CHECK(vidx_open(path, mode, config, &index)))
        return nullptr;
    vidx_observe(index, &python_observer);
    return PyCapsule_New(index, "index", release_index);
}

static PyObject *create_filter(PyObject *, PyObject *arguments) {
    SCOPED_PY_BUFFER(ids);
    vidx_filter *filter;
    if (!PyArg_ParseTuple(arguments, "y*", &ids) ||
        !CALL_AND_CHECK(vidx_filter_new(ids.buf, count_ids(&ids), &filter)))
        return nullptr;
    return PyCapsule_New(filter, "filter", release_filter);
}

static PyObject *create_bytes_tuple(const char *const *items, size_t count) {
    PyObject *tuple = items ? PyTuple_New((Py_ssize_t)count) : Py_NewRef(Py_None);
    for (size_t i = 0; tuple && items && i < count; i++) {
        PyObject *item = PyBytes_FromString(items[i]);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* A null `result` leaves its exception pending, for the running vidx call to raise. */
static vidx_status end_callback(PyObject *result, PyGILState_STATE state) {
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? VIDX_OK : VIDX_CANCELLED;
}

/* Passes the builder a tuple of the arguments of build_batch that follow `template_index`. */
static vidx_status submit_batch(void *builder, const char *template_path, const vidx_batch *batch,
                                const char *output_path) {
    PyGILState_STATE state = PyGILState_Ensure();
    return end_callback(
        PyErr_Occurred()
            ? nullptr
            : PyObject_CallMethod(builder, "submit_batch", "y(INyKLy#y)", template_path,
                                  batch->count, create_bytes_tuple(batch->photos, batch->count),
                                  batch->vector_file, (unsigned long long)batch->first_row,
                                  (long long)batch->first_id, batch->ids,
                                  (Py_ssize_t)(batch->count * sizeof *batch->ids), output_path),
        state);
}

static vidx_status wait_for_batch(void *builder, uint64_t batch_index) {
    PyGILState_STATE state = PyGILState_Ensure();
    return end_callback(PyErr_Occurred() ? nullptr
                                         : PyObject_CallMethod(builder, "wait_for_batch", "K",
                                                               (unsigned long long)batch_index),
                        state);
}

static PyObject *build_batch(PyObject *, PyObject *arguments) {
    vidx_index *template_index;
    SCOPED_STRING_LIST(photos);
    SCOPED_PY_BUFFER(ids);
    char *vector_file = nullptr;
    const char *output_path;
    vidx_batch batch = {.size = sizeof batch};
    if (!PyArg_ParseTuple(arguments, "O&IO&O&KLz*y", parse_open_index, &template_index,
                          &batch.count, parse_string_list, &photos, parse_string, &vector_file,
                          &batch.first_row, &batch.first_id, &ids, &output_path))
        return nullptr;
    batch.photos = photos.items;
    batch.vector_file = vector_file;
    batch.ids = ids.buf;
    return CALL_AND_CHECK(vidx_build_batch(template_index, &batch, output_path))
               ? Py_NewRef(Py_None)
               : nullptr;
}

static PyObject *split_index(PyObject *, PyObject *arguments) {
    vidx_index *index;
    unsigned max_shard_count;
    vidx_shards *shards;
    if (!PyArg_ParseTuple(arguments, "O&I", parse_open_index, &index, &max_shard_count) ||
        !CALL_AND_CHECK(vidx_split(index, max_shard_count, &shards)))
        return nullptr;
    return Py_BuildValue("NN", PyCapsule_New(shards, "shards", release_shards),
                         create_bytes_tuple(shards->paths, shards->count));
}

/* Fills the bytearray in the last argument with the committed ids, even if it raises. */
static PyObject *add_items(PyObject *, PyObject *arguments) {
    vidx_index *index;
    SCOPED_PY_BUFFER(vectors);
    SCOPED_PY_BUFFER(ids);
    SCOPED_STRING_LIST(paths);
    SCOPED_STRING_LIST(names);
    Py_ssize_t count;
    unsigned dimension;
    int replace;
    PyObject *committed_ids;
    vidx_builder builder = {submit_batch, wait_for_batch, nullptr};
    vidx_add_options options = {.size = sizeof options, .report_ids = true};
    if (!PyArg_ParseTuple(arguments, "O&z*nIO&z*O&O&O&pOY", parse_open_index, &index, &vectors,
                          &count, &dimension, parse_string_list, &paths, &ids, parse_string_list,
                          &names, parse_string, &options.group, parse_string, &options.root,
                          &replace, &builder.user, &committed_ids))
        return nullptr;
    options.replace = replace;
    options.builder = builder.user == Py_None ? nullptr : &builder;
    options.ids = ids.buf;
    options.id_count = count_ids(&ids);
    options.names = names.items;
    options.name_count = names.count;
    [[gnu::cleanup(vidx_report_free)]] vidx_add_report report = {};
    vidx_status status = CALL_WITHOUT_GIL(
        paths.items ? vidx_add_files(index, paths.items, paths.count, &options, &report)
                    : vidx_add_vectors(index, vectors.buf, count, dimension, &options, &report));
    if (report.ids && (status == VIDX_OK || report.added)) {
        size_t length = (report.added + report.unchanged) * sizeof *report.ids;
        if (PyByteArray_Resize(committed_ids, (Py_ssize_t)length) < 0)
            return nullptr;
        memcpy(PyByteArray_AS_STRING(committed_ids), report.ids, length);
    }
    if (!check_write_status(status))
        return nullptr;
    if (report.published_not_durable &&
        PyErr_WarnEx(warning_type, "PUBLISHED_NOT_DURABLE: a directory could not be synced", 2) < 0)
        return nullptr;
    Py_RETURN_NONE;
}

static vidx_status append_query_result(void *user_data, const vidx_answer *query_result) {
    ragged_array *self = user_data;
    double *scores = byte_buffer_extend(self->values, query_result->count * sizeof *scores);
    int64_t *ids = byte_buffer_extend(self->ids, query_result->count * sizeof *ids);
    if (!scores || !ids)
        return VIDX_NO_MEMORY;
    for (size_t i = 0; i < query_result->count; i++) {
        scores[i] = query_result->hits[i].score;
        ids[i] = query_result->hits[i].id;
    }
    self->width = !self->ends->length || self->width == (Py_ssize_t)query_result->count
                      ? (Py_ssize_t)query_result->count
                      : -1;
    return end_row(self, query_result->count);
}

static PyObject *search(PyObject *, PyObject *arguments) {
    vidx_index *index;
    SCOPED_PY_BUFFER(vectors);
    SCOPED_PY_BUFFER(query_ids);
    SCOPED_STRING_LIST(paths);
    SCOPED_STRING_LIST(texts);
    Py_ssize_t count, k;
    PyObject *radius;
    vidx_queries queries = {.size = sizeof queries};
    vidx_search_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "O&z*nIO&O&z*nOO&O&O&", parse_open_index, &index, &vectors,
                          &count, &queries.dimension, parse_string_list, &paths, parse_string_list,
                          &texts, &query_ids, &k, &radius, parse_string, &options.group,
                          parse_filter, &options.filter, parse_config, &options.settings))
        return nullptr;
    vidx_selection items = {.ids = query_ids.buf, .count = count_ids(&query_ids)};
    queries.vectors = vectors.buf;
    queries.paths = paths.items;
    queries.texts = texts.items;
    queries.count = paths.count + texts.count + (size_t)count;
    queries.items = query_ids.obj ? &items : nullptr;
    options.k = (uint64_t)k;
    options.has_radius = radius != Py_None;
    options.radius = options.has_radius ? PyFloat_AsDouble(radius) : 0;
    SCOPED_BYTE_BUFFER(scores);
    SCOPED_BYTE_BUFFER(ids);
    SCOPED_BYTE_BUFFER(ends);
    ragged_array results = {.values = &scores, .ids = &ids, .ends = &ends};
    vidx_search_report report;
    if (PyErr_Occurred() || !CALL_AND_CHECK(vidx_search(index, &queries, &options,
                                                        append_query_result, &results, &report)))
        return nullptr;
    return Py_BuildValue("NNNnK", byte_buffer_to_python(&scores), byte_buffer_to_python(&ids),
                         byte_buffer_to_python(&ends), results.width,
                         (unsigned long long)report.skipped);
}

static vidx_status append_item(void *user_data, vidx_item_type type, const void *values,
                               size_t count, uint32_t dimension) {
    ragged_array *self = user_data;
    size_t length = count * dimension * (type == VIDX_VECTORS ? sizeof(float) : 1);
    void *destination = byte_buffer_extend(self->values, length);
    if (!destination)
        return VIDX_NO_MEMORY;
    memcpy(destination, values, length);
    self->item_type = type;
    self->width = dimension;
    return end_row(self, count);
}

static PyObject *get_items(PyObject *, PyObject *arguments) {
    vidx_index *index;
    SCOPED_PY_BUFFER(ids);
    if (!PyArg_ParseTuple(arguments, "O&y*", parse_open_index, &index, &ids))
        return nullptr;
    SCOPED_BYTE_BUFFER(values);
    SCOPED_BYTE_BUFFER(ends);
    ragged_array results = {.values = &values, .ends = &ends};
    if (!CALL_AND_CHECK(vidx_get(index, ids.buf, count_ids(&ids), append_item, &results)))
        return nullptr;
    return Py_BuildValue("NNnN", byte_buffer_to_python(&values), byte_buffer_to_python(&ends),
                         results.width, PyBool_FromLong(results.item_type == VIDX_FEATURE_SETS));
}

static PyObject *get_names(PyObject *, PyObject *arguments) {
    vidx_index *index;
    SCOPED_PY_BUFFER(ids);
    if (!PyArg_ParseTuple(arguments, "O&y*", parse_open_index, &index, &ids))
        return nullptr;
    char **names;
    if (!CALL_AND_CHECK(vidx_names(index, ids.buf, count_ids(&ids), &names)))
        return nullptr;
    PyObject *list = PyList_New((Py_ssize_t)count_ids(&ids));
    for (size_t i = 0; list && i < count_ids(&ids); i++) {
        PyObject *name = decode_string(names[i]);
        if (name)
            PyList_SET_ITEM(list, i, name);
        else
            Py_CLEAR(list);
    }
    free(names);
    return list;
}

static PyObject *remove_items(PyObject *, PyObject *arguments) {
    vidx_index *index;
    char *group = nullptr;
    uint64_t removed_count;
    SCOPED_PY_BUFFER(ids);
    SCOPED_STRING_LIST(names);
    if (!PyArg_ParseTuple(arguments, "O&z*O&O&", parse_open_index, &index, &ids, parse_string_list,
                          &names, parse_string, &group))
        return nullptr;
    vidx_selection items = {ids.buf, names.items, count_ids(&ids) + names.count, group};
    return check_write_status(CALL_WITHOUT_GIL(vidx_remove(index, &items, &removed_count)))
               ? PyLong_FromUnsignedLongLong(removed_count)
               : nullptr;
}

static PyObject *find_ids(PyObject *, PyObject *arguments) {
    vidx_index *index;
    SCOPED_STRING_LIST(names);
    SCOPED_PY_BUFFER(ids);
    if (!PyArg_ParseTuple(arguments, "O&O&w*", parse_open_index, &index, parse_string_list, &names,
                          &ids) ||
        !CALL_AND_CHECK(vidx_ids(index, names.items, count_ids(&ids), ids.buf)))
        return nullptr;
    Py_RETURN_NONE;
}

static PyObject *rebuild(PyObject *, PyObject *arguments) {
    vidx_index *index;
    vidx_config *config;
    if (!PyArg_ParseTuple(arguments, "O&O&", parse_open_index, &index, parse_config, &config) ||
        !check_write_status(CALL_WITHOUT_GIL(vidx_rebuild(index, config))))
        return nullptr;
    Py_RETURN_NONE;
}

static PyObject *create_backup(PyObject *, PyObject *arguments) {
    vidx_index *index;
    const char *destination;
    vidx_backup_report report;
    if (!PyArg_ParseTuple(arguments, "O&y", parse_open_index, &index, &destination) ||
        !CALL_AND_CHECK(vidx_backup(index, destination, &report)))
        return nullptr;
    return Py_BuildValue("{sKsKsK}", "items", (unsigned long long)report.item_count, "copied_bytes",
                         (unsigned long long)report.copied_bytes, "reused_bytes",
                         (unsigned long long)report.reused_bytes);
}

static PyObject *repair(PyObject *, PyObject *arguments) {
    const char *path;
    vidx_config *config;
    [[gnu::cleanup(vidx_repair_report_free)]] vidx_repair_report report = {};
    if (!PyArg_ParseTuple(arguments, "yO&", &path, parse_config, &config) ||
        !CALL_AND_CHECK(vidx_repair(path, config, &python_observer, &report)))
        return nullptr;
    return PyByteArray_FromStringAndSize((char *)report.lost_ids,
                                         (Py_ssize_t)(report.lost_count * sizeof(int64_t)));
}

static PyObject *call_index_function(PyObject *handle, vidx_status (*function)(vidx_index *)) {
    void *index;
    return parse_open_index(handle, &index) && CALL_AND_CHECK(function(index)) ? Py_NewRef(Py_None)
                                                                               : nullptr;
}

static PyObject *compact(PyObject *, PyObject *handle) {
    return call_index_function(handle, vidx_compact);
}

static PyObject *verify(PyObject *, PyObject *handle) {
    return call_index_function(handle, vidx_verify);
}

static PyObject *call_count_function(PyObject *handle,
                                     vidx_status (*function)(vidx_index *, uint64_t *),
                                     bool (*check)(vidx_status)) {
    void *index;
    uint64_t count;
    return parse_open_index(handle, &index) && check(CALL_WITHOUT_GIL(function(index, &count)))
               ? PyLong_FromUnsignedLongLong(count)
               : nullptr;
}

static PyObject *count_items(PyObject *, PyObject *handle) {
    return call_count_function(handle, vidx_count, check_status);
}

static PyObject *remove_damaged(PyObject *, PyObject *handle) {
    return call_count_function(handle, vidx_remove_damaged, check_write_status);
}

static PyObject *call_list_function(PyObject *handle,
                                    vidx_status (*function)(vidx_index *, int64_t **, size_t *)) {
    void *index;
    int64_t *ids;
    size_t count;
    if (!parse_open_index(handle, &index) || !CALL_AND_CHECK(function(index, &ids, &count)))
        return nullptr;
    PyObject *bytes = PyByteArray_FromStringAndSize((char *)ids, (Py_ssize_t)(count * sizeof *ids));
    free(ids);
    return bytes;
}

static PyObject *list_missing(PyObject *, PyObject *handle) {
    return call_list_function(handle, vidx_list_missing);
}

static PyObject *list_damaged(PyObject *, PyObject *handle) {
    return call_list_function(handle, vidx_list_damaged);
}

static PyObject *list_ids(PyObject *, PyObject *handle) {
    return call_list_function(handle, vidx_list_ids);
}

static vidx_status store_property(void *properties, const char *name, const char *string,
                                  uint64_t number) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *value = string ? decode_string(string) : PyLong_FromUnsignedLongLong(number);
    bool is_stored = value && PyDict_SetItemString(properties, name, value) == 0;
    Py_XDECREF(value);
    PyGILState_Release(state);
    return is_stored ? VIDX_OK : VIDX_NO_MEMORY;
}

static PyObject *get_info(PyObject *, PyObject *handle) {
    void *index;
    PyObject *properties = parse_open_index(handle, &index) ? PyDict_New() : nullptr;
    if (properties && !CALL_AND_CHECK(vidx_info(index, store_property, properties)))
        Py_CLEAR(properties);
    return properties;
}

static PyObject *initialize(PyObject *, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "OOOOO", &error_type, &warning_type, &numpy_empty,
                          &score_dtype, &id_dtype))
        return nullptr;
    Py_INCREF(arguments); /* keeps all five objects alive */
    return decode_string(vidx_version());
}

static PyMethodDef module_functions[] = {
    {"initialize", initialize, METH_VARARGS, nullptr},
    {"create_config", create_config, METH_VARARGS, nullptr},
    {"open_index", open_index, METH_VARARGS, nullptr},
    {"create_filter", create_filter, METH_VARARGS, nullptr},
    {"add_items", add_items, METH_VARARGS, nullptr},
    {"build_batch", build_batch, METH_VARARGS, nullptr},
    {"split_index", split_index, METH_VARARGS, nullptr},
    {"list_ids", list_ids, METH_O, nullptr},
    {"search", search, METH_VARARGS, nullptr},
    {"search_single", (PyCFunction)(void (*)(void))search_single, METH_FASTCALL, nullptr},
    {"get_items", get_items, METH_VARARGS, nullptr},
    {"get_names", get_names, METH_VARARGS, nullptr},
    {"find_ids", find_ids, METH_VARARGS, nullptr},
    {"remove_items", remove_items, METH_VARARGS, nullptr},
    {"rebuild", rebuild, METH_VARARGS, nullptr},
    {"create_backup", create_backup, METH_VARARGS, nullptr},
    {"repair", repair, METH_VARARGS, nullptr},
    {"compact", compact, METH_O, nullptr},
    {"verify", verify, METH_O, nullptr},
    {"list_missing", list_missing, METH_O, nullptr},
    {"list_damaged", list_damaged, METH_O, nullptr},
    {"remove_damaged", remove_damaged, METH_O, nullptr},
    {"count_items", count_items, METH_O, nullptr},
    {"get_info", get_info, METH_O, nullptr},
    {nullptr, nullptr, 0, nullptr},
};

static PyModuleDef module_definition = {PyModuleDef_HEAD_INIT, .m_name = "vidx._core", .m_size = -1,
                                        .m_methods = module_functions};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    return init_buffer_type() ? PyModule_Create(&module_definition) : nullptr;
}
