/* The file names of a model directory, shared with `vidx fetch`. Each list is in order of
 * preference and ends with null. */
#pragma once

#define FILE_NAMES(...) ((const char *const[]){__VA_ARGS__, nullptr})

#define CONFIG_FILES FILE_NAMES("config.json")
#define PREPROCESSOR_FILES FILE_NAMES("preprocessor_config.json", "processor_config.json")
#define TOKENIZER_FILES FILE_NAMES("tokenizer.json")
#define VISION_GRAPH_FILES FILE_NAMES("onnx/vision_model.onnx", "vision_model.onnx")
#define TEXT_GRAPH_FILES FILE_NAMES("onnx/text_model.onnx", "text_model.onnx")
/* Used only if there is no vision graph. */
#define COMBINED_GRAPH_FILES FILE_NAMES("onnx/model.onnx", "model.onnx")
