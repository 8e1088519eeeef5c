/* A growable buffer that is filled without the GIL and then moved into a Python object. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

typedef struct byte_buffer {
    char *bytes;
    size_t length, capacity;
} byte_buffer;

void byte_buffer_free(byte_buffer *self);

#define SCOPED_BYTE_BUFFER(name) [[gnu::cleanup(byte_buffer_free)]] byte_buffer name = {}

/* Appends `length` uninitialized bytes and returns their address, or null with MemoryError set. */
void *byte_buffer_extend(byte_buffer *self, size_t length);

/* Initializes the type that byte_buffer_to_python returns. Call it once, with the GIL. */
bool init_buffer_type(void);

/* Returns a writable Python buffer with the contents of `self`, or null with an exception set.
 * Large contents are moved, which leaves `self` empty. Requires the GIL. */
PyObject *byte_buffer_to_python(byte_buffer *self);
