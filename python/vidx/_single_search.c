/* The fast path for one query vector with no option except k. On a small index, the general path
 * spends more time converting arguments and results than searching. */
#include "_core.h"

PyObject *numpy_empty, *score_dtype, *id_dtype;

constexpr long MAX_FAST_PATH_K = 128;

typedef struct single_result {
    size_t count;
    double scores[MAX_FAST_PATH_K];
    int64_t ids[MAX_FAST_PATH_K];
} single_result;

static vidx_status store_result(void *user_data, const vidx_answer *query_result) {
    single_result *result = user_data;
    result->count = query_result->count;
    for (size_t i = 0; i < query_result->count; i++) {
        result->scores[i] = query_result->hits[i].score;
        result->ids[i] = query_result->hits[i].id;
    }
    return VIDX_OK;
}

static PyObject *create_array(PyObject *shape, PyObject *dtype, const void *values) {
    SCOPED_PY_BUFFER(view);
    PyObject *array = PyObject_Vectorcall(numpy_empty, (PyObject *[]){shape, dtype}, 2, nullptr);
    if (array && PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) == 0)
        memcpy(view.buf, values, (size_t)view.len);
    else
        Py_CLEAR(array);
    return array;
}

PyObject *search_single(PyObject *, PyObject *const *arguments, Py_ssize_t) {
    void *index;
    SCOPED_PY_BUFFER(query);
    long k = PyLong_AsLongAndOverflow(arguments[2], &(int){});
    if (!parse_open_index(arguments[0], &index) ||
        PyObject_GetBuffer(arguments[1], &query, PyBUF_STRIDES) != 0)
        return nullptr;
    Py_ssize_t dimension = query.len / (Py_ssize_t)sizeof(float);
    if (k < 1 || k > MAX_FAST_PATH_K || query.ndim < 1 || query.ndim > 2 ||
        query.shape[query.ndim - 1] != dimension || dimension < 1 ||
        dimension > VIDX_MAX_DIMENSION || query.strides[query.ndim - 1] != sizeof(float) ||
        (uintptr_t)query.buf % alignof(float))
        Py_RETURN_NONE;
    vidx_queries queries = {sizeof queries, (uint32_t)dimension, query.buf, .count = 1};
    vidx_search_options options = {sizeof options, .k = (uint64_t)k};
    single_result result;
    result.count = 0;
    if (!CALL_AND_CHECK(vidx_search(index, &queries, &options, store_result, &result, nullptr)))
        return nullptr;
    PyObject *shape = query.ndim == 1 ? PyLong_FromSize_t(result.count)
                                      : Py_BuildValue("in", 1, (Py_ssize_t)result.count);
    PyObject *scores = shape ? create_array(shape, score_dtype, result.scores) : nullptr;
    PyObject *ids = scores ? create_array(shape, id_dtype, result.ids) : nullptr;
    PyObject *pair = ids ? PyTuple_Pack(2, scores, ids) : nullptr;
    Py_XDECREF(shape);
    Py_XDECREF(scores);
    Py_XDECREF(ids);
    return pair;
}
