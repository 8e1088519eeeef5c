#include "_byte_buffer.h"

#include <sys/mman.h>

/* Below this size, copying costs less than shrinking the allocation. */
constexpr size_t MIN_ZERO_COPY_BYTES = 1 << 16;
/* From this size, malloc always uses a separate mapping, so madvise affects no other block. */
constexpr size_t MIN_HUGE_PAGE_BYTES = 32 << 20;

typedef struct buffer_object {
    PyObject base;
    byte_buffer content;
} buffer_object;

void byte_buffer_free(byte_buffer *self) {
    free(self->bytes);
}

void *byte_buffer_extend(byte_buffer *self, size_t length) {
    if (self->length + length >= self->capacity) {
        size_t capacity = 2 * (self->length + length) + 64;
        char *bytes = realloc(self->bytes, capacity);
        if (!bytes) {
            PyGILState_STATE state = PyGILState_Ensure();
            PyErr_NoMemory();
            PyGILState_Release(state);
            return nullptr;
        }
        self->bytes = bytes;
        self->capacity = capacity;
        if (capacity >= MIN_HUGE_PAGE_BYTES) { /* a hint that avoids most page faults */
            size_t page_offset = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
            madvise(bytes - page_offset, capacity + page_offset, MADV_HUGEPAGE);
        }
    }
    self->length += length;
    return self->bytes + self->length - length;
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const byte_buffer *content = &((buffer_object *)self)->content;
    return PyBuffer_FillInfo(view, self, content->bytes, (Py_ssize_t)content->length, false, flags);
}

static void deallocate_buffer(PyObject *self) {
    byte_buffer_free(&((buffer_object *)self)->content);
    PyObject_Free(self);
}

static PyBufferProcs buffer_procs = {.bf_getbuffer = get_buffer};

static PyTypeObject buffer_type = {PyVarObject_HEAD_INIT(nullptr, 0).tp_name = "vidx._core.Buffer",
                                   .tp_basicsize = sizeof(buffer_object),
                                   .tp_dealloc = deallocate_buffer, .tp_as_buffer = &buffer_procs,
                                   .tp_flags = Py_TPFLAGS_DEFAULT};

bool init_buffer_type(void) {
    return PyType_Ready(&buffer_type) == 0;
}

PyObject *byte_buffer_to_python(byte_buffer *self) {
    if (self->length < MIN_ZERO_COPY_BYTES)
        return PyByteArray_FromStringAndSize(self->bytes, (Py_ssize_t)self->length);
    buffer_object *object = PyObject_New(buffer_object, &buffer_type);
    if (!object)
        return nullptr;
    char *trimmed = realloc(self->bytes, self->length);
    object->content = (byte_buffer){trimmed ? trimmed : self->bytes, self->length, self->length};
    *self = (byte_buffer){};
    return &object->base;
}
