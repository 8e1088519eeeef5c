/* One traversal of the Protocol Buffers wire format lists the files, measures the inlined model and
 * writes it. Field numbers are those of onnx.proto. */
#include "external_data.h"

#include <inttypes.h>
#include <limits.h>
#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int MAX_MESSAGE_DEPTH = 100;   /* as in Protocol Buffers' own parser */
constexpr size_t MAX_FILE_COUNT = 16384; /* each takes a memory mapping */
/* Shape inference reads small initializers before ONNX Runtime takes the files from memory. */
constexpr uint64_t MAX_INLINED_INITIALIZER_BYTES = 64 << 10;
/* Lengths are written as padded varints, so that they can be set after the content. */
constexpr size_t LENGTH_BYTES = 5;

enum { VARINT = 0, FIXED_64 = 1, LENGTH_DELIMITED = 2, FIXED_32 = 5 };
enum { TENSOR_RAW_DATA = 9, TENSOR_EXTERNAL_DATA = 13, TENSOR_DATA_LOCATION = 14 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };

typedef enum message_type {
    OPAQUE, /* cannot contain a tensor */
    MODEL,
    MAIN_GRAPH,
    SUBGRAPH,
    FUNCTION,
    TRAINING_INFO,
    NODE,
    ATTRIBUTE,
    SPARSE_TENSOR,
    MAIN_INITIALIZER,
    TENSOR,
} message_type;

constexpr uint32_t FIELD_NUMBER_LIMIT = 26;

static const uint8_t field_types[MAIN_INITIALIZER][FIELD_NUMBER_LIMIT] = {
    [MODEL] = {[7] = MAIN_GRAPH, [20] = TRAINING_INFO, [25] = FUNCTION},
    [MAIN_GRAPH] = {[1] = NODE, [5] = MAIN_INITIALIZER, [15] = SPARSE_TENSOR},
    [SUBGRAPH] = {[1] = NODE, [5] = TENSOR, [15] = SPARSE_TENSOR},
    [FUNCTION] = {[7] = NODE, [11] = ATTRIBUTE},
    [TRAINING_INFO] = {[1] = SUBGRAPH, [2] = SUBGRAPH},
    [NODE] = {[5] = ATTRIBUTE},
    [ATTRIBUTE] = {[5] = TENSOR,
                   [6] = SUBGRAPH,
                   [10] = TENSOR,
                   [11] = SUBGRAPH,
                   [22] = SPARSE_TENSOR,
                   [23] = SPARSE_TENSOR},
    [SPARSE_TENSOR] = {[1] = TENSOR, [2] = TENSOR},
};

typedef struct byte_span {
    const uint8_t *bytes;
    size_t length;
} byte_span;

typedef struct message_field {
    uint32_t number, wire_type;
    uint64_t value;    /* of a varint */
    byte_span content; /* of a length-delimited field */
    byte_span encoded; /* the entire field */
} message_field;

typedef struct tensor_reference {
    bool is_external;
    byte_span location, offset, length; /* with null bytes if absent */
} tensor_reference;

typedef struct traversal {
    external_data *data;
    bool is_listing;
    uint8_t *output; /* null while listing or measuring */
    size_t output_length, max_output_length;
} traversal;

#define SET_ERROR(data, format, ...)                                                               \
    (snprintf((data)->error, sizeof(data)->error, "%.100s: " format,                               \
              (data)->model_name __VA_OPT__(, ) __VA_ARGS__),                                      \
     false)

/* The arguments for "%.*s". */
#define SPAN_ARGUMENTS(span)                                                                       \
    (int)((span).length < 200 ? (span).length : 200), (const char *)(span).bytes

static bool skip_bytes(byte_span *input, uint64_t count) {
    if (count > input->length)
        return false;
    *input = (byte_span){input->bytes + count, input->length - count};
    return true;
}

static bool read_varint(byte_span *input, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < 10 && i < input->length; i++) {
        *value |= (uint64_t)(input->bytes[i] & 0x7f) << 7 * i;
        if (input->bytes[i] < 0x80)
            return skip_bytes(input, i + 1);
    }
    return false;
}

static bool read_field_value(byte_span *input, message_field *field) {
    switch (field->wire_type) {
    case VARINT:
        return read_varint(input, &field->value);
    case FIXED_64:
        return skip_bytes(input, 8);
    case FIXED_32:
        return skip_bytes(input, 4);
    case LENGTH_DELIMITED:
        if (!read_varint(input, &field->value))
            return false;
        field->content = (byte_span){input->bytes, field->value};
        return skip_bytes(input, field->value);
    default:
        return false;
    }
}

static bool read_field(external_data *data, byte_span *input, message_field *field) {
    const uint8_t *start = input->bytes;
    uint64_t tag;
    bool has_tag = read_varint(input, &tag) && tag >> 3 && tag <= UINT32_MAX;
    *field = (message_field){.number = (uint32_t)(tag >> 3), .wire_type = tag & 7};
    if (!has_tag || !read_field_value(input, field)) {
        data->is_malformed = true;
        return SET_ERROR(data, "not an ONNX model: invalid or truncated field at byte %td of %zu",
                         start - data->model_bytes, data->model_length);
    }
    field->encoded = (byte_span){start, (size_t)(input->bytes - start)};
    return true;
}

static int compare_span(byte_span span, const char *string) {
    size_t length = strlen(string), common_length = span.length < length ? span.length : length;
    int order = common_length ? memcmp(span.bytes, string, common_length) : 0;
    return order ? order : (span.length > length) - (span.length < length);
}

static bool read_external_entry(external_data *data, byte_span input, tensor_reference *tensor) {
    byte_span key = {}, value = {};
    for (message_field field; input.length;) {
        if (!read_field(data, &input, &field))
            return false;
        if (field.wire_type == LENGTH_DELIMITED && field.number == ENTRY_KEY)
            key = field.content;
        if (field.wire_type == LENGTH_DELIMITED && field.number == ENTRY_VALUE)
            value = field.content;
    }
    if (!value.length) /* ONNX Runtime skips such an entry too */
        return true;
    if (compare_span(key, "location") == 0)
        tensor->location = value;
    else if (compare_span(key, "offset") == 0)
        tensor->offset = value;
    else if (compare_span(key, "length") == 0)
        tensor->length = value;
    return true;
}

static bool read_tensor_reference(external_data *data, byte_span input, tensor_reference *tensor) {
    *tensor = (tensor_reference){};
    for (message_field field; input.length;) {
        if (!read_field(data, &input, &field))
            return false;
        if (field.number == TENSOR_DATA_LOCATION && field.wire_type == VARINT) {
            if (field.value > 1)
                return SET_ERROR(data, "a tensor's data_location is %" PRIu64 ", expected 0 or 1",
                                 field.value);
            tensor->is_external = field.value;
        } else if (field.number == TENSOR_EXTERNAL_DATA && field.wire_type == LENGTH_DELIMITED &&
                   !read_external_entry(data, field.content, tensor)) {
            return false;
        }
    }
    if (tensor->is_external && !tensor->location.length)
        return SET_ERROR(data, "an external tensor has no location");
    return true;
}

static bool is_contained_path(byte_span path) {
    if (path.length >= PATH_MAX || *path.bytes == '/' || memchr(path.bytes, '\0', path.length))
        return false;
    for (size_t start = 0, end = 0; end <= path.length; end++) {
        if (end < path.length && path.bytes[end] != '/')
            continue;
        if (compare_span((byte_span){path.bytes + start, end - start}, "..") == 0)
            return false;
        start = end + 1;
    }
    return true;
}

/* Sets *index to the file's index, or to where it would be inserted. */
static bool find_file(const external_data *data, byte_span location, size_t *index) {
    *index = 0;
    for (size_t end = data->file_count; *index < end;) {
        size_t middle = (*index + end) / 2;
        if (compare_span(location, data->files[middle].location) > 0)
            *index = middle + 1;
        else
            end = middle;
    }
    return *index < data->file_count && compare_span(location, data->files[*index].location) == 0;
}

static bool add_file(external_data *data, byte_span location) {
    size_t index, count = data->file_count;
    if (find_file(data, location, &index))
        return true;
    if (!is_contained_path(location))
        return SET_ERROR(data,
                         "external data location is '%.*s', expected a relative path without '..'",
                         SPAN_ARGUMENTS(location));
    if (count == MAX_FILE_COUNT)
        return SET_ERROR(data, "external data is in more than %zu files", MAX_FILE_COUNT);
    if (!(count & (count - 1))) {
        external_file *files = reallocarray(data->files, count ? 2 * count : 1, sizeof *files);
        if (!files)
            return SET_ERROR(data, "out of memory");
        data->files = files;
    }
    const char *slash = strrchr(data->model_name, '/');
    int directory_length = slash ? (int)(slash + 1 - data->model_name) : 0;
    char *path;
    if (asprintf(&path, "%.*s%.*s", directory_length, data->model_name, (int)location.length,
                 (const char *)location.bytes) < 0)
        return SET_ERROR(data, "out of memory");
    memmove(&data->files[index + 1], &data->files[index], (count - index) * sizeof *data->files);
    data->files[index] = (external_file){.location = path + directory_length, .path = path};
    data->file_count++;
    return true;
}

/* Leaves *value unchanged if the entry is absent. */
static bool parse_size(external_data *data, const char *key, byte_span digits, uint64_t *value) {
    uint64_t number = 0;
    for (size_t i = 0; i < digits.length; i++) {
        unsigned digit = digits.bytes[i] - (unsigned)'0';
        if (digit > 9 || ckd_mul(&number, number, 10) || ckd_add(&number, number, digit))
            return SET_ERROR(data, "external data %s is '%.*s', expected a number of bytes", key,
                             SPAN_ARGUMENTS(digits));
    }
    if (digits.length)
        *value = number;
    return true;
}

/* Without a length, the data extends to the end of the file. */
static bool find_tensor_data(external_data *data, const tensor_reference *tensor, byte_span *span) {
    size_t index;
    if (!find_file(data, tensor->location, &index))
        return SET_ERROR(data, "the file has changed since it was opened");
    const external_file *file = &data->files[index];
    uint64_t offset = 0;
    if (!parse_size(data, "offset", tensor->offset, &offset))
        return false;
    uint64_t length = offset < file->length ? file->length - offset : 0;
    if (!parse_size(data, "length", tensor->length, &length))
        return false;
    if (offset > file->length || length > file->length - offset)
        return SET_ERROR(data,
                         "%.200s has %zu bytes, but a tensor needs %" PRIu64 " at offset %" PRIu64,
                         file->path, file->length, length, offset);
    *span = (byte_span){file->bytes + offset, length};
    return true;
}

static bool append_bytes(traversal *self, byte_span span) {
    if (self->is_listing)
        return true;
    if (span.length > self->max_output_length - self->output_length)
        return SET_ERROR(self->data,
                         "the model has over %zu bytes besides its main graph's large initializers",
                         self->max_output_length);
    if (self->output)
        memcpy(self->output + self->output_length, span.bytes, span.length);
    self->output_length += span.length;
    return true;
}

/* Appends a tag and space for the length, which end_field sets. */
static bool begin_field(traversal *self, uint32_t number) {
    uint32_t tag = number << 3 | LENGTH_DELIMITED;
    uint8_t header[2 + LENGTH_BYTES] = {(uint8_t)tag, (uint8_t)(tag >> 7)};
    static_assert(FIELD_NUMBER_LIMIT << 3 < 0x100, "bit 7 of a tag is also its continuation bit");
    return append_bytes(self, (byte_span){header, 1 + (tag >> 7) + LENGTH_BYTES});
}

static void end_field(traversal *self, size_t content_offset) {
    size_t length = self->output_length - content_offset;
    for (size_t i = 0; self->output && i < LENGTH_BYTES; i++)
        self->output[content_offset - LENGTH_BYTES + i] =
            (uint8_t)((length >> 7 * i & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static bool append_inlined_tensor(traversal *self, byte_span input, byte_span raw_data) {
    for (message_field field; input.length;) {
        if (!read_field(self->data, &input, &field))
            return false;
        bool is_replaced = field.number == TENSOR_RAW_DATA ||
                           field.number == TENSOR_EXTERNAL_DATA ||
                           field.number == TENSOR_DATA_LOCATION;
        if (!is_replaced && !append_bytes(self, field.encoded))
            return false;
    }
    if (!begin_field(self, TENSOR_RAW_DATA) || !append_bytes(self, raw_data))
        return false;
    end_field(self, self->output_length - raw_data.length);
    return true;
}

static bool visit_tensor(traversal *self, message_type type, byte_span input) {
    tensor_reference tensor;
    byte_span raw_data;
    if (!read_tensor_reference(self->data, input, &tensor))
        return false;
    if (!tensor.is_external)
        return append_bytes(self, input);
    if (self->is_listing)
        return add_file(self->data, tensor.location);
    if (!find_tensor_data(self->data, &tensor, &raw_data))
        return false;
    return type == MAIN_INITIALIZER && raw_data.length > MAX_INLINED_INITIALIZER_BYTES
               ? append_bytes(self, input)
               : append_inlined_tensor(self, input, raw_data);
}

static bool visit_message(traversal *self, message_type type, byte_span input, int depth) {
    if (depth > MAX_MESSAGE_DEPTH)
        return SET_ERROR(self->data, "messages are nested more than %d deep", MAX_MESSAGE_DEPTH);
    if (type == MAIN_INITIALIZER || type == TENSOR)
        return visit_tensor(self, type, input);
    for (message_field field; input.length;) {
        if (!read_field(self->data, &input, &field))
            return false;
        message_type field_type =
            field.wire_type == LENGTH_DELIMITED && field.number < FIELD_NUMBER_LIMIT
                ? field_types[type][field.number]
                : OPAQUE;
        if (field_type == OPAQUE) {
            if (!append_bytes(self, field.encoded))
                return false;
            continue;
        }
        if (!begin_field(self, field.number))
            return false;
        size_t content_offset = self->output_length;
        if (!visit_message(self, field_type, field.content, depth + 1))
            return false;
        end_field(self, content_offset);
    }
    return true;
}

static bool visit_model(traversal *self) {
    return visit_message(self, MODEL,
                         (byte_span){self->data->model_bytes, self->data->model_length}, 0);
}

bool list_external_files(external_data *self) {
    if (self->model_length > MAX_ONNX_BYTES)
        return SET_ERROR(self, "file size is %zu bytes, expected at most %zu", self->model_length,
                         MAX_ONNX_BYTES);
    return visit_model(&(traversal){.data = self, .is_listing = true});
}

bool inline_external_tensors(external_data *self, uint8_t **bytes, size_t *length) {
    traversal measurement = {.data = self, .max_output_length = MAX_ONNX_BYTES};
    *bytes = nullptr;
    if (!visit_model(&measurement))
        return false;
    *length = measurement.output_length;
    if (!(*bytes = malloc(*length + 1)))
        return SET_ERROR(self, "out of memory");
    return visit_model(&(traversal){.data = self, .output = *bytes, .max_output_length = *length});
}

void free_external_data(external_data *self) {
    for (size_t i = 0; i < self->file_count; i++)
        free(self->files[i].path);
    free(self->files);
    self->files = nullptr;
    self->file_count = 0;
}
