/* extract-onnx: embeds a photo or a text as a unit vector. */
#include "../photo/decode.h"
#include "graph.h"
#include "tokenizer.h"

#include <pthread.h>

/* A batch shares each pass over the weights, which saves a quarter of CLIP's time. */
constexpr int PHOTO_BATCH_SIZE = 8;

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [MODEL_DIRECTORY] = {"model", VIDX_FOLDER, VIDX_QUERY_TIME, VIDX_DEFAULT_MODEL, 0, 0, nullptr,
                         "A CLIP or DINOv2 model, as Hugging Face exports it for ONNX"},
};

/* Each graph takes most of a second to load, so it is loaded on first use. */
typedef struct embedder {
    onnx_model model;
    pthread_mutex_t mutex;
    graph image_encoder, text_encoder;
    tokenizer tokenizer;
} embedder;

static vidx_status open_embedder(const vidx_context *context, vidx_extraction *extraction) {
    embedder *self;
    VIDX_ALLOCATE(context, self, 1);
    *self = (embedder){.mutex = PTHREAD_MUTEX_INITIALIZER};
    vidx_status status = open_model(context, &self->model, extraction->model_hash);
    if (status != VIDX_OK) {
        close_model(&self->model);
        return status;
    }
    extraction->dimension = self->model.dimension;
    extraction->state = self;
    extraction->prepared_bytes = get_input_float_count(&self->model.preprocessing) * sizeof(float);
    return VIDX_OK;
}

static void close_embedder(void *state) {
    embedder *self = state;
    close_graph(&self->image_encoder);
    close_graph(&self->text_encoder);
    tokenizer_close(&self->tokenizer);
    close_model(&self->model);
}

/* Task 0 loads the text encoder, and task 1 the tokenizer. */
static vidx_status load_text_component(void *argument, size_t task, uint32_t) {
    const vidx_context *context = ((void **)argument)[0];
    embedder *self = ((void **)argument)[1];
    return task ? tokenizer_open(context, &self->model.tokenizer, &self->tokenizer)
                : open_graph(context, &self->model.text_graph, false, &self->text_encoder);
}

static vidx_status ensure_loaded(const vidx_context *context, embedder *self, graph *encoder) {
    vidx_status status = VIDX_OK;
    pthread_mutex_lock(&self->mutex);
    if (!encoder->session)
        status = encoder == &self->image_encoder
                     ? open_graph(context, &self->model.image_graph, true, encoder)
                     : vidx_parallel_for(context, 2, load_text_component,
                                         (void *[]){(void *)context, self});
    if (status != VIDX_OK)
        close_graph(encoder);
    if (!self->text_encoder.session)
        tokenizer_close(&self->tokenizer);
    pthread_mutex_unlock(&self->mutex);
    return status;
}

static vidx_status preprocess_input(const vidx_context *context, void *state, const void *bytes,
                                    size_t length, vidx_features *features) {
    const preprocessing_config *preprocessing = &((embedder *)state)->model.preprocessing;
    float *planes;
    VIDX_ALLOCATE(context, planes, get_input_float_count(preprocessing));
    *features = (vidx_features){1, (const uint8_t *)planes, nullptr};
    return preprocess_photo(context, preprocessing, bytes, length, planes);
}

static vidx_status embed_photos(const vidx_context *context, void *state, const void *prepared,
                                size_t count, vidx_features *items) {
    embedder *self = state;
    VIDX_TRY(ensure_loaded(context, self, &self->image_encoder));
    size_t float_count = get_input_float_count(&self->model.preprocessing),
           dimension = self->model.dimension;
    size_t batch_size = self->image_encoder.supports_batches ? count : 1;
    const float *planes = prepared;
    float *vectors;
    VIDX_ALLOCATE(context, vectors, count * dimension);
    for (size_t i = 0; i < count; i++)
        items[i] = (vidx_features){1, (const uint8_t *)(vectors + i * dimension), nullptr};
    for (size_t i = 0; i < count; i += batch_size)
        VIDX_TRY(compute_embeddings(context, &self->image_encoder, &self->model,
                                    (graph_input){planes + i * float_count, nullptr, batch_size},
                                    vectors + i * dimension));
    return VIDX_OK;
}

static vidx_status embed_text(const vidx_context *context, void *state, const void *bytes,
                              size_t length, vidx_features *features) {
    embedder *self = state;
    if (!self->model.text_graph.model_bytes)
        return VIDX_FAIL(context, VIDX_BAD_CONFIG,
                         "%s cannot embed text: the model has no CLIP text encoder",
                         context->values[MODEL_DIRECTORY].text);
    token_list text = {.max_count = self->model.max_token_count};
    float *vector;
    VIDX_TRY(ensure_loaded(context, self, &self->text_encoder));
    VIDX_TRY(tokenize(context, &self->tokenizer, bytes, length, &text));
    VIDX_ALLOCATE(context, vector, self->model.dimension);
    *features = (vidx_features){1, (const uint8_t *)vector, nullptr};
    return compute_embeddings(context, &self->text_encoder, &self->model,
                              (graph_input){nullptr, text.ids, text.count}, vector);
}

static const vidx_extractor extractor = {
    .plugin = {sizeof extractor, VIDX_ABI, VIDX_EXTRACTOR, 1, "extract-onnx", parameters,
               PARAMETER_COUNT},
    .item_type = VIDX_VECTORS,
    .suffixes = PHOTO_SUFFIXES,
    .open = open_embedder,
    .extract = preprocess_input,
    .extract_text = embed_text,
    .close = close_embedder,
    .thumbnail = create_thumbnail,
    .finish = embed_photos,
    .finish_batch = PHOTO_BATCH_SIZE,
};

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &extractor.plugin : nullptr;
}
