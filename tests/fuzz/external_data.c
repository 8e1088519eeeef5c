/* ONNX models near a valid one, and arbitrary bytes. */
#include "../../plugins/extract-onnx/external_data.h"
#include "fuzz.h"

/* A TensorProto of 43 bytes, whose data is the file w.bin from offset 8 on. */
#define TENSOR                                                                                     \
    "\x6a\x11\x0a\x08location\x12\x05w.bin"                                                        \
    "\x6a\x0b\x0a\x06offset\x12\x01"                                                               \
    "8"                                                                                            \
    "\x70\x01"                                                                                     \
    "\x08\x01\x10\x01\x42\x03xyz"
/* A GraphProto of 94 bytes, with an initializer and a node's attribute. */
#define GRAPH "\x2a\x2b" TENSOR "\x0a\x2f\x2a\x2d\x2a\x2b" TENSOR

/* A graph, and a function with a subgraph. */
static const char valid_model[] =
    "\x08\x0b\x3a\x5e" GRAPH "\xca\x01\x64\x3a\x62\x2a\x60\x32\x5e" GRAPH;

static void check_model(const uint8_t *bytes, size_t length, bool is_valid) {
    static const uint8_t weights[12] = {};
    uint8_t *exact_copy = malloc(vidx_max(length, 1)), *inlined = nullptr;
    REQUIRE(exact_copy);
    external_data data = {"onnx/model.onnx", memcpy(exact_copy, bytes, length),
                          .model_length = length};
    bool is_listed = list_external_files(&data);
    for (size_t i = 0; i < data.file_count; i++) {
        external_file *file = &data.files[i];
        REQUIRE(*file->location != '/' && !strstr(file->path, "/../"));
        REQUIRE(i == 0 || strcmp(file[-1].location, file->location) < 0);
        file->bytes = weights;
        file->length = sizeof weights;
    }
    if (is_listed && inline_external_tensors(&data, &inlined, &length)) {
        external_data result = {"model.onnx", inlined, .model_length = length};
        REQUIRE(list_external_files(&result) && result.file_count == 0);
        REQUIRE(!is_valid || data.file_count == 1);
    } else {
        REQUIRE(!is_valid && *data.error);
    }
    free_external_data(&data);
    free(inlined);
    free(exact_copy);
}

void fuzz_external_data(const fuzz_input *input) {
    uint8_t model[sizeof valid_model];
    size_t length = sizeof valid_model - 1;
    memcpy(model, valid_model, sizeof valid_model);
    apply_edits(input, model, &length);
    check_model(model, length, input->length == 0);
    check_model(input->bytes, input->length, false);
}
