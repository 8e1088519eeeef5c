/* Finds the tensors of an ONNX model whose data is in other files. `vidx fetch` also uses this. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The largest message that Protocol Buffers can parse. */
constexpr size_t MAX_ONNX_BYTES = INT32_MAX;

typedef struct external_file {
    char *location; /* as the model has it: relative to the model file's directory */
    char *path;     /* relative to the directory that model_name is relative to */
    /* The caller sets these before inline_external_tensors. */
    const uint8_t *bytes;
    size_t length;
} external_file;

typedef struct external_data {
    /* The caller sets these. */
    const char *model_name;
    const uint8_t *model_bytes;
    size_t model_length;

    external_file *files; /* distinct, and sorted by location */
    size_t file_count;
    /* Set on failure. is_malformed means that the model is not a Protocol Buffers message. */
    char error[512];
    bool is_malformed;
} external_data;

/* Sets self->files. Rejects a location that is absolute or has a ".." component. */
bool list_external_files(external_data *self);

/* Sets *bytes to a copy of the model, from malloc, in which only the main graph's large
 * initializers are still external. ONNX Runtime can take those from memory, but would read any
 * other tensor from the working directory. */
bool inline_external_tensors(external_data *self, uint8_t **bytes, size_t *length);

/* Required after a failure too. */
void free_external_data(external_data *self);
