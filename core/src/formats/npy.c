/* The header of NumPy's .npy format, versions 1 to 3: a Python dictionary after a fixed prefix. */
#include "formats/array_formats.h"

constexpr size_t MAX_HEADER_BYTES = 65535;
constexpr unsigned long MAX_STRING_LENGTH = 1 << 20;

static vidx_status reject_key(const char *key) {
    return fail(VIDX_BAD_INPUT, "the .npy header is malformed: '%s' is missing or invalid", key);
}

/* Returns the start of the value of `key`, or "" if the key is missing. */
static const char *find_value(const char *header, const char *key) {
    const char *cursor = strstr(header, key);
    if (!cursor)
        return "";
    cursor += strlen(key);
    cursor += strspn(cursor, "'\" ");
    return *cursor == ':' ? cursor + 1 + strspn(cursor + 1, " ") : "";
}

/* `text` starts with a quoted type such as '<f4', or with the field list of a structured type. */
static element_type parse_element_type(const char *text) {
    const element_type unsupported = {.kind = KIND_UNSUPPORTED};
    if (strnlen(text, 4) < 4 || !strchr("<>|=", text[1]))
        return unsupported;
    if (text[2] == KIND_OBJECT)
        return (element_type){.kind = KIND_OBJECT};
    char *end;
    unsigned long size = strtoul(text + 3, &end, 10);
    if (*end != text[0] || size > MAX_STRING_LENGTH)
        return unsupported;
    element_type type = {text[2], (uint32_t)size, text[1] == '>'};
    bool is_multibyte = size == 2 || size == 4 || size == 8;
    switch (text[2]) {
    case 'V': /* NumPy writes the bfloat16 of ml_dtypes as '<V2', and raw bytes as '|V2' */
        return size == 2 && text[1] == '<' ? (element_type){KIND_BFLOAT, 2, false} : unsupported;
    case KIND_FLOAT:
        return is_multibyte ? type : unsupported;
    case KIND_SIGNED:
    case KIND_UNSIGNED:
        return is_multibyte || size == 1 ? type : unsupported;
    case KIND_UCS4_STRING:
        type.bytes *= 4;
        return type;
    case KIND_BYTE_STRING:
        return type;
    default:
        return unsupported;
    }
}

static vidx_status parse_shape(const char *text, array_description *array) {
    if (*text++ != '(')
        return reject_key("shape");
    while (*text >= '0' && *text <= '9') {
        if (array->rank == MAX_ARRAY_RANK)
            return fail(VIDX_LIMIT, "the array has more than %u dimensions", MAX_ARRAY_RANK);
        char *end;
        array->shape[array->rank++] = strtoull(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    return *text == ')' ? VIDX_OK : reject_key("shape");
}

static vidx_status parse_dictionary(const char *header, array_description *array) {
    const char *order = find_value(header, "fortran_order"), *type = find_value(header, "descr");
    if (*order != 'T' && *order != 'F')
        return reject_key("fortran_order");
    if (!*type)
        return reject_key("descr");
    array->column_major = *order == 'T';
    array->element = parse_element_type(type);
    if (*type == '[')
        strcpy(array->type_name, "structured");
    else
        snprintf(array->type_name, sizeof array->type_name, "%.*s",
                 (int)strcspn(type + 1, "'\",}\n"), type + 1);
    return parse_shape(find_value(header, "shape"), array);
}

vidx_status npy_read_header(stream_reader read_bytes, void *stream, uint64_t length,
                            array_description *out_array) {
    uint8_t prefix[12] = {};
    TRY(read_bytes(stream, prefix, 10));
    if (memcmp(prefix, "\x93NUMPY", 6) != 0)
        return fail(VIDX_BAD_INPUT, "not a .npy file%s",
                    memcmp(prefix, "PK\3\4", 4) == 0 ? ", but a zip archive such as .npz" : "");
    if (prefix[6] < 1 || prefix[6] > 3)
        return fail(VIDX_BAD_INPUT, ".npy version is %d, expected 1 to 3", prefix[6]);
    size_t prefix_length = prefix[6] == 1 ? 10 : 12;
    TRY(read_bytes(stream, prefix + 10, prefix_length - 10));
    size_t header_length = vidx_get_u32(prefix + 8);
    if (header_length > MAX_HEADER_BYTES)
        return fail(VIDX_LIMIT, "the .npy header has %zu bytes, and the limit is %zu",
                    header_length, MAX_HEADER_BYTES);
    if (prefix_length + header_length > length)
        return fail(VIDX_BAD_INPUT, "the file is truncated in its .npy header");
    SCOPED_ARENA(scope);
    char *header = TRY_NEW(&scope, char, header_length + 1);
    TRY(read_bytes(stream, header, header_length));
    *out_array = (array_description){.data_offset = prefix_length + header_length};
    out_array->data_length = length - out_array->data_offset;
    return parse_dictionary(header, out_array);
}
