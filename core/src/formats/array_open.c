/* Opening an array: choosing the format, and checking the header. array_read.c reads the values. */
#include "base/files.h"
#include "base/string_list.h"
#include "formats/array_formats.h"
#include "formats/hdf5_reader.h"
#include "formats/safetensors_reader.h"

#include <stdckdint.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr uint64_t MAX_SAFETENSORS_HEADER_BYTES = 16 << 20;

static bool has_suffix_before(const char *path, const char *end, const char *suffixes) {
    char suffix[sizeof ".safetensors"];
    size_t length = vidx_min((size_t)(end - path), sizeof suffix - 1);
    snprintf(suffix, sizeof suffix, "%.*s", (int)length, end - length);
    return has_suffix(suffix, suffixes);
}

const char *find_array_selector(const char *path) {
    for (const char *colon = strchr(path, ':'); colon; colon = strchr(colon + 1, ':'))
        if (has_suffix_before(path, colon, CONTAINER_SUFFIXES))
            return access(path, F_OK) == 0 ? nullptr : colon;
    return nullptr;
}

bool has_input_suffix(const char *path, const char *suffixes) {
    const char *colon = find_array_selector(path);
    return colon ? has_suffix_before(path, colon, suffixes) : has_suffix(path, suffixes);
}

typedef struct file_stream {
    int descriptor;
    uint64_t offset;
} file_stream;

static vidx_status read_file_stream(void *stream, void *bytes, size_t length) {
    file_stream *self = stream;
    ssize_t count = read_fully(self->descriptor, bytes, length, self->offset);
    self->offset += length;
    if (count < 0)
        return fail_io("cannot read the header");
    return (size_t)count < length ? fail(VIDX_BAD_INPUT, "the file is truncated") : VIDX_OK;
}

static vidx_status list_hdf5_datasets(void *container, const char *name, array_visitor visitor,
                                      void *user_data) {
    const array_file *file = container;
    return check_module_result(file->hdf5->list(file->dataset, name, visitor, user_data));
}

static vidx_status open_hdf5(memory_arena *arena, array_request request, array_file *file,
                             array_description *array) {
    hdf5_distance distance;
    TRY(load_reader_module("hdf5", "HDF5", (const void **)&file->hdf5));
    TRY(check_module_result(file->hdf5->open(file->path, &file->dataset, &distance)));
    TRY(arena_defer(arena, file->hdf5->close, file->dataset));
    /* ann-benchmarks' and VIBE's names. "normalized" is cosine on unit vectors. */
    file->metric = find_choice("euclidean|l2", distance.name) >= 0                ? "l2"
                   : find_choice("angular|cosine|normalized", distance.name) >= 0 ? "cosine"
                   : find_choice("dot|ip", distance.name) >= 0                    ? "ip"
                                                                                  : nullptr;
    if (!file->metric && *distance.name)
        file->metric = TRY_ALLOC(arena_copy_string(arena, distance.name));
    return select_array(arena, file, request, list_hdf5_datasets, file, array);
}

typedef struct safetensors_header {
    const safetensors_reader *reader;
    void *json;
} safetensors_header;

static vidx_status list_tensors(void *container, const char *name, array_visitor visitor,
                                void *user_data) {
    const safetensors_header *header = container;
    return check_module_result(header->reader->list(header->json, name, visitor, user_data));
}

/* The format is a uint64 length, that many bytes of JSON, and the tensors' values. */
static vidx_status open_safetensors(memory_arena *arena, file_stream *stream, array_request request,
                                    const array_file *file, array_description *array) {
    SCOPED_ARENA(scope);
    safetensors_header header;
    uint8_t prefix[9];
    TRY(load_reader_module("safetensors", "safetensors without Jansson",
                           (const void **)&header.reader));
    TRY(read_file_stream(stream, prefix, sizeof prefix));
    if (prefix[8] != '{')
        return fail(VIDX_BAD_INPUT, "not a safetensors file: no JSON header starts at byte 8");
    uint64_t length = vidx_get_u64(prefix);
    if (length > MAX_SAFETENSORS_HEADER_BYTES)
        return fail(VIDX_LIMIT, "the JSON header has %" PRIu64 " bytes, and the limit is %" PRIu64,
                    length, MAX_SAFETENSORS_HEADER_BYTES);
    char *text = TRY_ALLOC(arena_allocate(&scope, length, 1));
    stream->offset = sizeof length;
    TRY(read_file_stream(stream, text, length));
    TRY(check_module_result(header.reader->parse(text, length, &header.json)));
    TRY(arena_defer(&scope, header.reader->release, header.json));
    TRY(select_array(arena, file, request, list_tensors, &header, array));
    array->data_offset += stream->offset;
    if (array->data_offset > file->length || array->data_length > file->length - array->data_offset)
        return fail(VIDX_BAD_INPUT,
                    "the file is truncated: it has %" PRIu64
                    " bytes, and tensor '%s' ends at %" PRIu64,
                    file->length, array->name, array->data_offset + array->data_length);
    return VIDX_OK;
}

/* A *bin file starts with its row and column counts. Each row of a *vecs file has its length. */
static vidx_status open_raw_matrix(file_stream *stream, array_request request, array_file *file,
                                   array_description *array) {
    const char *path = file->path;
    *array = (array_description){.rank = 2, .data_length = file->length};
    array->element = has_suffix(path, "fvecs|fbin")   ? (element_type){KIND_FLOAT, 4, false}
                     : has_suffix(path, "f16bin")     ? (element_type){KIND_FLOAT, 2, false}
                     : has_suffix(path, "ivecs|ibin") ? (element_type){KIND_SIGNED, 4, false}
                     : has_suffix(path, "i8bin")      ? (element_type){KIND_SIGNED, 1, false}
                                                      : (element_type){KIND_UNSIGNED, 1, false};
    snprintf(array->type_name, sizeof array->type_name, "%c%u", array->element.kind,
             array->element.bytes);
    uint8_t header[8];
    if (has_suffix(path, "fvecs|bvecs|ivecs")) {
        file->row_prefix = 4;
        TRY(read_file_stream(stream, header, file->row_prefix));
        array->shape[1] = vidx_get_u32(header);
        array->shape[0] =
            vidx_divide_up(file->length, file->row_prefix + array->shape[1] * array->element.bytes);
        return VIDX_OK;
    }
    TRY(read_file_stream(stream, header, sizeof header));
    array->shape[0] = vidx_get_u32(header);
    array->shape[1] = vidx_get_u32(header + 4);
    array->data_offset = sizeof header;
    array->data_length -= sizeof header;
    /* In big-ann-benchmarks' ground truth, as many float32 distances follow the ids. */
    if (has_suffix(path, "ibin") && request.default_name &&
        strcmp(request.default_name, "neighbors") == 0 &&
        array->data_length / 8 == array->shape[0] * array->shape[1])
        array->data_length /= 2;
    return VIDX_OK;
}

static vidx_status check_element_type(const array_description *array, array_role role) {
    bool is_string = is_string_element(array->element);
    if (array->element.kind == KIND_OBJECT)
        return fail(
            VIDX_BAD_INPUT,
            "the array has dtype object, so it is a pickle, which vidx never loads; save %s",
            role == ROLE_NAMES ? "array.astype(str)"
            : role == ROLE_IDS ? "array.astype('int64')"
                               : "numpy.stack(array)");
    if (role == ROLE_NAMES ? is_string
        : role == ROLE_IDS ? is_integer_element(array->element)
                           : is_numeric_element(array->element))
        return VIDX_OK;
    return fail(VIDX_BAD_INPUT, "the element type is %s, expected %s", array->type_name,
                role == ROLE_NAMES     ? "strings"
                : role == ROLE_VECTORS ? "floats of 16 to 64 bits, or integers"
                : is_string            ? "integers; pass string keys as names"
                                       : "integers");
}

static vidx_status check_data_length(const array_file *file, uint64_t data_length) {
    uint64_t row_bytes, expected_length;
    bool overflows = ckd_mul(&row_bytes, file->columns, file->element.bytes) ||
                     ckd_mul(&expected_length, file->rows, row_bytes + file->row_prefix);
    if (overflows || expected_length != data_length)
        return fail(VIDX_BAD_INPUT,
                    "the file is %s: it has %" PRIu64 " bytes of data, expected %" PRIu64
                    " rows of %" PRIu64 " values",
                    overflows || expected_length > data_length ? "truncated" : "too long",
                    data_length, file->rows, file->columns);
    /* An array without values could declare any size without needing the bytes for it. */
    if (file->columns ? !file->rows && file->columns > VIDX_MAX_DIMENSION : file->rows > 1)
        return fail(VIDX_BAD_INPUT,
                    "the array has no values, but its header declares %" PRIu64 " rows of %" PRIu64,
                    file->rows, file->columns);
    return VIDX_OK;
}

static vidx_status apply_description(const array_description *array, array_role role,
                                     array_file *file) {
    matrix_shape matrix;
    TRY(check_element_type(array, role));
    if (!get_matrix_shape(array, &matrix))
        return fail(VIDX_BAD_INPUT,
                    "the array has %u dimensions, with shape %s; expected 1 or 2, apart from axes "
                    "of length 1",
                    array->rank, format_shape(array).text);
    file->rows = matrix.rows;
    file->columns = matrix.columns;
    file->one_dimensional = array->rank == 1;
    file->element = array->element;
    file->column_major = array->column_major && matrix.rows > 1;
    file->data_offset = array->data_offset;
    return file->hdf5 ? check_module_result(file->hdf5->select(file->dataset, array->name))
                      : check_data_length(file, array->data_length);
}

static vidx_status open_format(memory_arena *arena, int descriptor, array_request request,
                               array_file *file) {
    file_stream stream = {.descriptor = descriptor};
    array_description array;
    if (!has_suffix(file->path, VECTOR_SUFFIXES))
        return fail(VIDX_BAD_INPUT,
                    "not a vector file: expected one of the suffixes " VECTOR_SUFFIXES);
    if (has_suffix(file->path, "npy"))
        TRY(npy_read_header(read_file_stream, &stream, file->length, &array));
    else if (has_suffix(file->path, "npz"))
        TRY(npz_open(arena, request, file, &array));
    else if (has_suffix(file->path, "safetensors"))
        TRY(open_safetensors(arena, &stream, request, file, &array));
    else if (has_suffix(file->path, "hdf5|h5"))
        TRY(open_hdf5(arena, request, file, &array));
    else
        TRY(open_raw_matrix(&stream, request, file, &array));
    vidx_status status = apply_description(&array, request.role, file);
    return array.name ? add_error_context(status, "%s '%.200s'", file->hdf5 ? "dataset" : "array",
                                          array.name)
                      : status;
}

vidx_status array_open_request(memory_arena *arena, const char *path, array_request request,
                               array_file *file) {
    SCOPED_ARENA(scope);
    const char *colon = find_array_selector(path);
    *file = (array_file){.path = path, .selected_name = colon ? colon + 1 : "", .source = path};
    if (colon)
        file->path = TRY_ALLOC(arena_copy(arena, path, (size_t)(colon - path)));
    int descriptor;
    struct stat status;
    TRY(file_open(&scope, file->path, &descriptor, &file->length));
    if (fstat(descriptor, &status) != 0)
        return fail_io("%s", file->path);
    file->modified = status.st_mtim;
    return add_error_context(open_format(arena, descriptor, request, file), "%s", file->path);
}

vidx_status array_open(memory_arena *arena, const char *path, const char *dataset,
                       array_file *file) {
    return array_open_request(arena, path, (array_request){.default_name = dataset}, file);
}
