#include "formats/safetensors_reader.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

/* A header nests 3 deep, and a tensor takes 8 tokens. Jansson needs up to 250 bytes for each. */
constexpr size_t MAX_DEPTH = 16;
constexpr size_t MAX_TOKEN_COUNT = 100'000;

static thread_local char message[384];

static const struct {
    const char *name;
    element_type type;
} element_types[] = {
    {"F64", {KIND_FLOAT, 8, false}},    {"F32", {KIND_FLOAT, 4, false}},
    {"F16", {KIND_FLOAT, 2, false}},    {"BF16", {KIND_BFLOAT, 2, false}},
    {"I64", {KIND_SIGNED, 8, false}},   {"I32", {KIND_SIGNED, 4, false}},
    {"I16", {KIND_SIGNED, 2, false}},   {"I8", {KIND_SIGNED, 1, false}},
    {"U64", {KIND_UNSIGNED, 8, false}}, {"U32", {KIND_UNSIGNED, 4, false}},
    {"U16", {KIND_UNSIGNED, 2, false}}, {"U8", {KIND_UNSIGNED, 1, false}},
};

/* Bounds Jansson's stack and heap by counting the brackets and commas outside strings. */
static const char *check_limits(const char *json, size_t length) {
    size_t depth = 0, token_count = 0;
    bool in_string = false;
    for (size_t i = 0; i < length && depth <= MAX_DEPTH; i++) {
        char byte = json[i];
        if (in_string || byte == '"') {
            i += byte == '\\';
            in_string ^= byte == '"';
            continue;
        }
        bool opens = byte == '{' || byte == '[';
        token_count += opens || byte == ',';
        depth += opens;
        depth -= depth && (byte == '}' || byte == ']');
    }
    if (depth > MAX_DEPTH)
        snprintf(message, sizeof message, "the JSON header is nested deeper than the limit of %zu",
                 MAX_DEPTH);
    else if (token_count > MAX_TOKEN_COUNT)
        snprintf(message, sizeof message, "the JSON header has %zu values, and the limit is %zu",
                 token_count, MAX_TOKEN_COUNT);
    else
        return nullptr;
    return message;
}

static const char *parse_header(const char *json, size_t length, void **out_header) {
    const char *cause = check_limits(json, length);
    if (cause)
        return cause;
    json_error_t error;
    *out_header = json_loadb(json, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (*out_header)
        return nullptr;
    snprintf(message, sizeof message, "the JSON header is malformed at byte %d: %s", error.position,
             error.text);
    return message;
}

static bool describe_tensor(json_t *tensor, array_description *array) {
    const char *dtype;
    json_t *shape, *length;
    json_int_t begin, end;
    if (json_unpack(tensor, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(shape) || json_array_size(shape) > MAX_ARRAY_RANK || begin < 0 ||
        end < begin)
        return false;
    size_t axis;
    json_array_foreach(shape, axis, length) {
        if (!json_is_integer(length) || json_integer_value(length) < 0)
            return false;
        array->shape[array->rank++] = (uint64_t)json_integer_value(length);
    }
    array->data_offset = (uint64_t)begin;
    array->data_length = (uint64_t)(end - begin);
    snprintf(array->type_name, sizeof array->type_name, "%s", dtype);
    for (size_t i = 0; i < sizeof element_types / sizeof *element_types; i++)
        if (strcmp(dtype, element_types[i].name) == 0)
            array->element = element_types[i].type;
    return true;
}

static const char *list_tensors(void *header, const char *name, array_visitor visitor,
                                void *user_data) {
    const char *key;
    json_t *tensor;
    json_object_foreach((json_t *)header, key, tensor) {
        if (strcmp(key, "__metadata__") == 0 || (name && strcmp(key, name) != 0))
            continue;
        array_description array = {.name = key, .element.kind = KIND_UNSUPPORTED};
        if (!describe_tensor(tensor, &array)) {
            snprintf(message, sizeof message,
                     "tensor '%.200s' lacks a valid dtype, shape or data_offsets", key);
            return message;
        }
        if (!visitor(user_data, &array))
            break;
    }
    return nullptr;
}

static void release_header(void *header) {
    json_decref(header);
}

VIDX_EXPORT const safetensors_reader vidx_safetensors_reader = {parse_header, list_tensors,
                                                                release_header};
