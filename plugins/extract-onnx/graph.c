#include "graph.h"

#include "telemetry.h"

#include <inttypes.h>
#include <math.h>
#include <onnxruntime_c_api.h>
#include <stdlib.h>
#include <string.h>

enum { INPUT_PIXELS, INPUT_TOKENS, INPUT_MASK, INPUT_POSITIONS, INPUT_KIND_COUNT };

static const char *const input_names[INPUT_KIND_COUNT] = {"pixel_values", "input_ids",
                                                          "attention_mask", "position_ids"};

/* API version 18 is the oldest that has every function used here, so any later release works. */
static const OrtApi *get_ort_api() {
    return OrtGetApiBase()->GetApi(18);
}

static vidx_status convert_ort_status(const vidx_context *context, OrtStatus *ort_status) {
    if (!ort_status)
        return VIDX_OK;
    vidx_status status = VIDX_FAIL(context, VIDX_BAD_CONFIG, "ONNX Runtime cannot run %s: %s",
                                   context->values[MODEL_DIRECTORY].text,
                                   get_ort_api()->GetErrorMessage(ort_status));
    get_ort_api()->ReleaseStatus(ort_status);
    return status;
}

#define ORT_TRY(call) VIDX_TRY(convert_ort_status(context, get_ort_api()->call))

/* Declares a pointer that is released when it goes out of scope. */
#define SCOPED(Type) [[gnu::cleanup(release_##Type)]] Ort##Type *
#define DEFINE_RELEASE(Type)                                                                       \
    static void release_##Type(Ort##Type **object) {                                               \
        if (*object)                                                                               \
            get_ort_api()->Release##Type(*object);                                                 \
    }
DEFINE_RELEASE(SessionOptions)
DEFINE_RELEASE(TypeInfo)
DEFINE_RELEASE(TensorTypeAndShapeInfo)
DEFINE_RELEASE(MemoryInfo)
DEFINE_RELEASE(Value)

static vidx_status inspect_input(const vidx_context *context, graph *self, size_t input_index) {
    OrtAllocator *allocator;
    char *name;
    ORT_TRY(GetAllocatorWithDefaultOptions(&allocator));
    ORT_TRY(SessionGetInputName(self->session, input_index, allocator, &name));
    int input_kind = 0;
    while (input_kind < INPUT_KIND_COUNT && strcmp(name, input_names[input_kind]) != 0)
        input_kind++;
    allocator->Free(allocator, name);
    /* An unknown input is left unset, and Run reports its name. */
    self->input_mask |= 1u << input_kind;
    SCOPED(TypeInfo) type = nullptr;
    const OrtTensorTypeAndShapeInfo *shape;
    int64_t batch_size = 1;
    ORT_TRY(SessionGetInputTypeInfo(self->session, input_index, &type));
    ORT_TRY(CastTypeInfoToTensorInfo(type, &shape));
    if (shape)
        ORT_TRY(GetDimensions(shape, &batch_size, 1));
    self->supports_batches &= batch_size < 0;
    return VIDX_OK;
}

static vidx_status add_external_files(const vidx_context *context, const external_data *model,
                                      OrtSessionOptions *options) {
    for (size_t i = 0; i < model->file_count; i++) {
        const external_file *file = &model->files[i];
        ORT_TRY(AddExternalInitializersFromFilesInMemory(options, (const char *[]){file->location},
                                                         (char *[]){(char *)file->bytes},
                                                         &file->length, 1));
    }
    return VIDX_OK;
}

/* ONNX Runtime opens no file, so the weights that it uses are those in the fingerprint. */
static vidx_status create_session(const vidx_context *context, external_data model, graph *self) {
    SCOPED(SessionOptions) options = nullptr;
    ORT_TRY(CreateSessionOptions(&options));
    ORT_TRY(SetIntraOpNumThreads(options, 1));
    VIDX_TRY(add_external_files(context, &model, options));
    uint8_t *inlined = nullptr;
    size_t length = model.model_length;
    vidx_status status =
        model.file_count && !inline_external_tensors(&model, &inlined, &length)
            ? VIDX_FAIL(context, VIDX_BAD_CONFIG, "%s: %s", context->values[MODEL_DIRECTORY].text,
                        model.error)
            : convert_ort_status(context,
                                 get_ort_api()->CreateSessionFromArray(
                                     self->environment, inlined ? inlined : model.model_bytes,
                                     length, options, &self->session));
    free(inlined);
    return status;
}

vidx_status open_graph(const vidx_context *context, const external_data *model, bool is_image_graph,
                       graph *self) {
    /* This operator derives one scale from the entire batch, so a photo's embedding would depend on
     * the other photos. */
    static const char batch_dependent_operator[] = "DynamicQuantizeLinear";
    size_t input_count;
    *self = (graph){.supports_batches =
                        is_image_graph &&
                        !memmem(model->model_bytes, model->model_length, batch_dependent_operator,
                                sizeof batch_dependent_operator - 1)};
    if (!disable_runtime_telemetry())
        return VIDX_FAIL(context, VIDX_NO_MEMORY, "out of memory");
    ORT_TRY(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "vidx", &self->environment));
    /* For a host program that initialized this library earlier. */
    ORT_TRY(DisableTelemetryEvents(self->environment));
    VIDX_TRY(create_session(context, *model, self));
    ORT_TRY(SessionGetInputCount(self->session, &input_count));
    for (size_t i = 0; i < input_count; i++)
        VIDX_TRY(inspect_input(context, self, i));
    return VIDX_OK;
}

void close_graph(graph *self) {
    if (self->session)
        get_ort_api()->ReleaseSession(self->session);
    if (self->environment)
        get_ort_api()->ReleaseEnv(self->environment);
    *self = (graph){};
}

typedef struct input_tensors {
    const char *names[INPUT_KIND_COUNT];
    OrtValue *values[INPUT_KIND_COUNT];
    size_t count;
} input_tensors;

static void release_input_tensors(input_tensors *self) {
    while (self->count)
        release_Value(&self->values[--self->count]);
}

static vidx_status add_input_tensor(const vidx_context *context, input_tensors *self,
                                    int input_kind, const void *values, const int64_t *shape) {
    SCOPED(MemoryInfo) memory_info = nullptr;
    bool is_pixels = input_kind == INPUT_PIXELS;
    size_t rank = is_pixels ? 4 : 2, byte_count = is_pixels ? sizeof(float) : sizeof(int64_t);
    for (size_t i = 0; i < rank; i++)
        byte_count *= (size_t)shape[i];
    ORT_TRY(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory_info));
    ORT_TRY(CreateTensorWithDataAsOrtValue(memory_info, (void *)values, byte_count, shape, rank,
                                           is_pixels ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
                                                     : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
                                           &self->values[self->count]));
    self->names[self->count++] = input_names[input_kind];
    return VIDX_OK;
}

/* A graph with both of CLIP's encoders gets a dummy input for the unused one. */
static vidx_status create_input_tensors(const vidx_context *context, const graph *self,
                                        const preprocessing_config *preprocessing,
                                        graph_input input, input_tensors *inputs) {
    size_t photo_count = input.planes ? input.count : 1,
           token_count = input.tokens ? input.count : 1;
    int64_t *ones, *positions;
    VIDX_ALLOCATE(context, ones, token_count);
    VIDX_ALLOCATE(context, positions, token_count);
    for (size_t i = 0; i < token_count; i++) {
        ones[i] = 1;
        positions[i] = (int64_t)i;
    }
    if (!input.planes && self->input_mask & 1 << INPUT_PIXELS) {
        float *zeros;
        VIDX_ALLOCATE(context, zeros, get_input_float_count(preprocessing));
        input.planes = memset(zeros, 0, get_input_float_count(preprocessing) * sizeof *zeros);
    }
    const void *values[INPUT_KIND_COUNT] = {input.planes, input.tokens ? input.tokens : ones, ones,
                                            positions};
    const int64_t image_shape[] = {(int64_t)photo_count, 3, preprocessing->crop_size[1],
                                   preprocessing->crop_size[0]},
                  text_shape[] = {1, (int64_t)token_count};
    for (int i = 0; i < INPUT_KIND_COUNT; i++)
        if (self->input_mask & 1 << i)
            VIDX_TRY(add_input_tensor(context, inputs, i, values[i],
                                      i == INPUT_PIXELS ? image_shape : text_shape));
    return VIDX_OK;
}

/* If `output` has a vector for each token, the first (the class token) is the embedding. */
static vidx_status read_embeddings(const vidx_context *context, OrtValue *output, size_t row_count,
                                   size_t dimension, float *vectors) {
    SCOPED(TensorTypeAndShapeInfo) info = nullptr;
    ONNXTensorElementDataType type;
    size_t rank;
    int64_t shape[3] = {0, 0, 0};
    float *values;
    ORT_TRY(GetTensorTypeAndShape(output, &info));
    ORT_TRY(GetTensorElementType(info, &type));
    ORT_TRY(GetDimensionsCount(info, &rank));
    ORT_TRY(GetDimensions(info, shape, 3));
    ORT_TRY(GetTensorMutableData(output, (void **)&values));
    if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT || rank < 2 || rank > 3 || !shape[1] ||
        (size_t)shape[0] != row_count || (size_t)shape[rank - 1] != dimension)
        return VIDX_FAIL(context, VIDX_BAD_CONFIG,
                         "%s: graph output has element type %d, rank %zu and shape (%" PRId64
                         ", %" PRId64 ", %" PRId64
                         "), expected %zu rows of %zu floats, as in config.json",
                         context->values[MODEL_DIRECTORY].text, (int)type, rank, shape[0], shape[1],
                         shape[2], row_count, dimension);
    for (; row_count--; values += dimension * (rank == 3 ? (size_t)shape[1] : 1)) {
        double squared_norm = 0;
        for (size_t i = 0; i < dimension; i++)
            squared_norm += (double)values[i] * values[i];
        for (size_t i = 0; i < dimension; i++)
            *vectors++ = (float)(values[i] / sqrt(squared_norm));
    }
    return VIDX_OK;
}

vidx_status compute_embeddings(const vidx_context *context, const graph *self,
                               const onnx_model *model, graph_input input, float *vectors) {
    [[gnu::cleanup(release_input_tensors)]] input_tensors inputs = {};
    SCOPED(Value) output = nullptr;
    const char *output_name = input.tokens     ? "text_embeds"
                              : model->is_clip ? "image_embeds"
                                               : "last_hidden_state";
    VIDX_TRY(create_input_tensors(context, self, &model->preprocessing, input, &inputs));
    ORT_TRY(Run(self->session, nullptr, inputs.names, (const OrtValue *const *)inputs.values,
                inputs.count, &output_name, 1, &output));
    return read_embeddings(context, output, input.tokens ? 1 : input.count, model->dimension,
                           vectors);
}
