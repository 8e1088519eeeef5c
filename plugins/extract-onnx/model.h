/* A model directory, in the layout of Hugging Face's ONNX exports. */
#pragma once

#include "external_data.h"
#include "prepare.h"

enum { MODEL_DIRECTORY, PARAMETER_COUNT };

typedef struct onnx_model {
    bool is_clip;
    uint32_t dimension, max_token_count;
    preprocessing_config preprocessing;
    /* In some exports both graphs are one file. text_graph and tokenizer are empty if the model has
     * no text encoder. */
    external_data image_graph, text_graph;
    vidx_file tokenizer;
} onnx_model;

/* `hash` covers everything that affects an embedding. Call close_model after a failure too. */
vidx_status open_model(const vidx_context *context, onnx_model *model,
                       uint8_t hash[VIDX_SHA256_BYTES]);
void close_model(onnx_model *model);
