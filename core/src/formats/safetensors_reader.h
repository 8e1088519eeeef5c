/* The JSON header of a safetensors file. Jansson is in a module that is loaded on first use. */
#pragma once

#include "formats/array_description.h"

/* A failure returns its cause, which is valid until the thread's next call. */
typedef struct safetensors_reader {
    const char *(*parse)(const char *json, size_t length, void **out_header);
    /* Visits the tensor `name`, or all if that is null. Offsets count from the header's end. */
    const char *(*list)(void *header, const char *name, array_visitor visitor, void *user_data);
    void (*release)(void *header);
} safetensors_reader;
