/* One ONNX graph, run on the calling thread. The host parallelizes across photos. */
#pragma once

#include "model.h"

typedef struct graph {
    struct OrtEnv *environment;
    struct OrtSession *session;
    unsigned input_mask; /* a bit for each input that the graph declares */
    bool supports_batches;
} graph;

/* Call close_graph after a failure too. */
vidx_status open_graph(const vidx_context *context, const external_data *model, bool is_image_graph,
                       graph *self);
void close_graph(graph *self);

/* Either preprocessed photos, or the tokens of one text. */
typedef struct graph_input {
    const float *planes;
    const int64_t *tokens;
    size_t count; /* of photos, or of tokens */
} graph_input;

/* Writes one L2-normalized vector for each photo, or one for the text. */
vidx_status compute_embeddings(const vidx_context *context, const graph *self,
                               const onnx_model *model, graph_input input, float *vectors);
