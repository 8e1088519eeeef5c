#include "model.h"

#include "model_files.h"

#include <jansson.h>
#include <vidx/bytes.h>

constexpr int MAX_IMAGE_SIDE = 4096;
constexpr int MAX_TOKEN_COUNT = 4096;
constexpr int HASH_BLOCK_BYTES = 4 << 20;

#define BAD_MODEL(context, format, ...)                                                            \
    VIDX_FAIL(context, VIDX_BAD_CONFIG, "%s: " format,                                             \
              (context)->values[MODEL_DIRECTORY].text __VA_OPT__(, ) __VA_ARGS__)

/* Maps the first of the files that exists and sets *name to it, or leaves `file` empty. */
static vidx_status map_first_existing(const vidx_context *context, const char *const *names,
                                      vidx_file *file, const char **name) {
    vidx_status status = VIDX_NOT_FOUND;
    for (*file = (vidx_file){}; *names && status == VIDX_NOT_FOUND; names++)
        status = context->host->map_file(context, MODEL_DIRECTORY, *name = *names, file);
    return status == VIDX_NOT_FOUND ? VIDX_OK : status;
}

static vidx_status read_json(const vidx_context *context, const char *const *names, json_t **json) {
    vidx_file file;
    json_error_t error;
    const char *name = nullptr;
    VIDX_TRY(map_first_existing(context, names, &file, &name));
    if (!file.bytes)
        return BAD_MODEL(context, "the model directory has no %s", *names);
    *json = json_loadb((const char *)file.bytes, file.length, 0, &error);
    return *json ? VIDX_OK : BAD_MODEL(context, "%s:%d: %s", name, error.line, error.text);
}

/* Returns 0 unless the size is an integer from 1 to `max_size`. */
static uint32_t get_size_or_default(const json_t *value, uint32_t default_size, uint32_t max_size) {
    json_int_t size = value && !json_is_null(value) ? json_integer_value(value) : default_size;
    return size >= 1 && size <= max_size ? (uint32_t)size : 0;
}

static vidx_status read_config(const vidx_context *context, onnx_model *model) {
    json_auto_t *config = nullptr;
    VIDX_TRY(read_json(context, CONFIG_FILES, &config));
    const char *type = json_string_value(json_object_get(config, "model_type"));
    model->is_clip = type && strcmp(type, "clip") == 0;
    if (!model->is_clip && (!type || strncmp(type, "dinov2", 6) != 0))
        return BAD_MODEL(context, "config.json: model_type is '%s', expected clip or dinov2",
                         type ? type : "");
    model->dimension =
        model->is_clip
            ? get_size_or_default(json_object_get(config, "projection_dim"), 512,
                                  VIDX_MAX_DIMENSION)
            : get_size_or_default(json_object_get(config, "hidden_size"), 768, VIDX_MAX_DIMENSION);
    model->max_token_count = get_size_or_default(
        json_object_get(json_object_get(config, "text_config"), "max_position_embeddings"), 77,
        MAX_TOKEN_COUNT);
    if (!model->dimension)
        return BAD_MODEL(context, "config.json: %s is out of range, expected 1 to %u",
                         model->is_clip ? "projection_dim" : "hidden_size",
                         (unsigned)VIDX_MAX_DIMENSION);
    if (model->max_token_count < 2)
        return BAD_MODEL(context,
                         "config.json: max_position_embeddings is out of range, expected 2 to %d",
                         MAX_TOKEN_COUNT);
    return VIDX_OK;
}

/* A bare number is the shorter side of a resize, and both sides of a crop. */
static void read_sizes(const json_t *config, preprocessing_config *preprocessing) {
    const json_t *size = json_object_get(config, "size"),
                 *crop = json_object_get(config, "crop_size");
    static const char *const axes[] = {"width", "height"};
    bool is_cropped = !json_is_false(json_object_get(config, "do_center_crop"));
    preprocessing->shorter_side =
        get_size_or_default(json_is_object(size) ? json_object_get(size, "shortest_edge") : size,
                            size ? 0 : 224, MAX_IMAGE_SIDE);
    for (int axis = 0; axis < 2; axis++) {
        preprocessing->resize_size[axis] =
            get_size_or_default(json_object_get(size, axes[axis]), 0, MAX_IMAGE_SIDE);
        preprocessing->crop_size[axis] =
            is_cropped ? get_size_or_default(
                             json_is_object(crop) ? json_object_get(crop, axes[axis]) : crop, 224,
                             MAX_IMAGE_SIDE)
                       : preprocessing->resize_size[axis];
    }
}

static bool read_normalization(const json_t *config, preprocessing_config *preprocessing) {
    const json_t *factor = json_object_get(config, "rescale_factor");
    double scale = json_is_false(json_object_get(config, "do_rescale")) ? 1
                   : factor                                             ? json_number_value(factor)
                                                                        : 1.0 / 255;
    bool is_normalized = !json_is_false(json_object_get(config, "do_normalize"));
    for (size_t band = 0; band < 3; band++) {
        const json_t *mean = json_array_get(json_object_get(config, "image_mean"), band);
        const json_t *deviation = json_array_get(json_object_get(config, "image_std"), band);
        double divisor = is_normalized ? json_number_value(deviation) : 1;
        if (scale <= 0 || divisor <= 0 || (is_normalized && !json_is_number(mean)))
            return false;
        preprocessing->gains[band] = (float)(scale / divisor);
        preprocessing->offsets[band] =
            is_normalized ? (float)(-json_number_value(mean) / divisor) : 0;
    }
    return true;
}

static vidx_status read_preprocessing(const vidx_context *context,
                                      preprocessing_config *preprocessing) {
    json_auto_t *file = nullptr;
    VIDX_TRY(read_json(context, PREPROCESSOR_FILES, &file));
    const json_t *nested = json_object_get(file, "image_processor"),
                 *config = nested ? nested : file;
    read_sizes(config, preprocessing);
    preprocessing->filter =
        get_size_or_default(json_object_get(config, "resample"), BICUBIC, BICUBIC);
    const char *error_message =
        preprocessing->filter < BILINEAR ? "resample must be 2 (bilinear) or 3 (bicubic)"
        : !read_normalization(config, preprocessing) ? "image_mean and image_std need three numbers"
                                                     : nullptr;
    for (int axis = 0; axis < 2; axis++)
        if (json_is_false(json_object_get(config, "do_resize")) ||
            !preprocessing->crop_size[axis] ||
            preprocessing->crop_size[axis] > (preprocessing->shorter_side
                                                  ? preprocessing->shorter_side
                                                  : preprocessing->resize_size[axis]))
            error_message = "the steps must resize photos to one size without padding: expected "
                            "do_resize, and a crop_size within size";
    return error_message ? BAD_MODEL(context, "preprocessor config: %s", error_message) : VIDX_OK;
}

/* Maps a graph and its external data, or leaves graph->model_bytes null. */
static vidx_status map_graph(const vidx_context *context, const char *const *names,
                             external_data *graph) {
    vidx_file file;
    VIDX_TRY(map_first_existing(context, names, &file, &graph->model_name));
    graph->model_bytes = file.bytes;
    graph->model_length = file.length;
    if (!list_external_files(graph))
        return BAD_MODEL(context, "%s", graph->error);
    for (size_t i = 0; i < graph->file_count; i++) {
        external_file *weights = &graph->files[i];
        vidx_status status =
            context->host->map_file(context, MODEL_DIRECTORY, weights->path, &file);
        if (status == VIDX_NOT_FOUND)
            return BAD_MODEL(context,
                             "%s is missing, which holds weights of %s; copy it there, or run "
                             "`vidx fetch` again",
                             weights->path, graph->model_name);
        VIDX_TRY(status);
        weights->bytes = file.bytes;
        weights->length = file.length;
    }
    return VIDX_OK;
}

static vidx_status map_graphs(const vidx_context *context, onnx_model *model) {
    VIDX_TRY(map_graph(context, VISION_GRAPH_FILES, &model->image_graph));
    if (model->image_graph.model_bytes) {
        VIDX_TRY(map_graph(context, TEXT_GRAPH_FILES, &model->text_graph));
    } else {
        VIDX_TRY(map_graph(context, COMBINED_GRAPH_FILES, &model->image_graph));
        if (model->is_clip)
            model->text_graph = model->image_graph;
    }
    if (!model->image_graph.model_bytes)
        return BAD_MODEL(context, "the model directory has no vision_model.onnx or model.onnx, at "
                                  "its top level or in onnx/");
    if (!model->text_graph.model_bytes)
        return VIDX_OK;
    const char *name;
    VIDX_TRY(map_first_existing(context, TOKENIZER_FILES, &model->tokenizer, &name));
    return model->tokenizer.bytes ? VIDX_OK
                                  : BAD_MODEL(context, "the model directory has no %s", name);
}

typedef struct hash_context {
    const vidx_context *context;
    const uint8_t *bytes;
    size_t length;
    uint8_t (*block_hashes)[VIDX_SHA256_BYTES];
} hash_context;

static vidx_status hash_block(void *argument, size_t block, uint32_t) {
    const hash_context *hasher = argument;
    size_t offset = block * HASH_BLOCK_BYTES;
    hasher->context->host->sha256(hasher->context, hasher->bytes + offset,
                                  vidx_min(HASH_BLOCK_BYTES, hasher->length - offset),
                                  hasher->block_hashes[block]);
    return VIDX_OK;
}

/* The hash of the blocks' hashes, so that threads can hash blocks in parallel. */
static vidx_status hash_file(const vidx_context *context, const uint8_t *bytes, size_t length,
                             uint8_t *hash) {
    hash_context hasher = {context, bytes, length, nullptr};
    size_t block_count = vidx_divide_up(length, HASH_BLOCK_BYTES);
    VIDX_ALLOCATE(context, hasher.block_hashes, block_count);
    VIDX_TRY(vidx_parallel_for(context, block_count, hash_block, &hasher));
    context->host->sha256(context, hasher.block_hashes, block_count * sizeof *hasher.block_hashes,
                          hash);
    return VIDX_OK;
}

/* Without external data this is the file's own hash, which existing indexes have stored. */
static vidx_status hash_graph(const vidx_context *context, const external_data *graph,
                              uint8_t *hash) {
    VIDX_TRY(hash_file(context, graph->model_bytes, graph->model_length, hash));
    for (size_t i = 0; i < graph->file_count; i++) {
        uint8_t chain[2][VIDX_SHA256_BYTES];
        memcpy(chain[0], hash, sizeof chain[0]);
        VIDX_TRY(hash_file(context, graph->files[i].bytes, graph->files[i].length, chain[1]));
        context->host->sha256(context, chain, sizeof chain, hash);
    }
    return VIDX_OK;
}

void close_model(onnx_model *model) {
    if (model->text_graph.files != model->image_graph.files)
        free_external_data(&model->text_graph);
    free_external_data(&model->image_graph);
}

vidx_status open_model(const vidx_context *context, onnx_model *model,
                       uint8_t hash[VIDX_SHA256_BYTES]) {
    *model = (onnx_model){};
    VIDX_TRY(read_config(context, model));
    VIDX_TRY(read_preprocessing(context, &model->preprocessing));
    VIDX_TRY(map_graphs(context, model));
    /* The parsed settings are hashed, so reformatting a config file does not change the hash. */
    struct {
        uint8_t files[3][VIDX_SHA256_BYTES];
        preprocessing_config preprocessing;
        uint32_t max_token_count;
    } identity = {{{0}}, model->preprocessing, model->max_token_count};
    VIDX_TRY(hash_graph(context, &model->image_graph, identity.files[0]));
    if (model->text_graph.model_bytes != model->image_graph.model_bytes)
        VIDX_TRY(hash_graph(context, &model->text_graph, identity.files[1]));
    VIDX_TRY(
        hash_file(context, model->tokenizer.bytes, model->tokenizer.length, identity.files[2]));
    context->host->sha256(context, &identity, sizeof identity, hash);
    return VIDX_OK;
}
