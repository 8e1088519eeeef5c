/* Declarations shared by the source files of the extension module. */
#pragma once

#include "_byte_buffer.h"

#include <vidx.h>

#define CALL_WITHOUT_GIL(call)                                                                     \
    __extension__({                                                                                \
        PyThreadState *thread_state = PyEval_SaveThread();                                         \
        vidx_status call_status = (call);                                                          \
        PyEval_RestoreThread(thread_state);                                                        \
        call_status;                                                                               \
    })

/* Runs `call` without the GIL, and passes its status to check_status. */
#define CALL_AND_CHECK(call) check_status(CALL_WITHOUT_GIL(call))

#define SCOPED_PY_BUFFER(name) [[gnu::cleanup(PyBuffer_Release)]] Py_buffer name = {}

/* Returns true if `status` is VIDX_OK and no exception is pending. Otherwise returns false with an
 * exception set: the pending one, or a vidx.Error for `status`. */
bool check_status(vidx_status status);

/* A PyArg_ParseTuple converter for an index handle. Raises vidx.Error for None (a closed index). */
int parse_open_index(PyObject *object, void **pointer);

/* numpy.empty and two dtypes, so that the module needs no NumPy header. */
extern PyObject *numpy_empty, *score_dtype, *id_dtype;

/* `arguments` are an index handle, a float32 array and k. Returns (scores, ids), or None if the
 * arguments require the general search. */
PyObject *search_single(PyObject *module, PyObject *const *arguments, Py_ssize_t argument_count);
