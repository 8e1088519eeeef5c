/* The readers of id and name lists, as text and as .npy. */
#include "formats/lists.h"

#include "fuzz.h"

constexpr size_t NPY_HEADER_BYTES = 128;

static void write_string_array(const fuzz_input *input, const char *path) {
    static const char *const types[] = {"<U2", ">U2", "|S8", "<i8"};
    uint8_t bytes[NPY_HEADER_BYTES + 16] = "\x93NUMPY\1\0\x76\0";
    snprintf((char *)bytes + 10, NPY_HEADER_BYTES - 10,
             "{'descr': '%s', 'fortran_order': False, 'shape': (2,), }",
             types[input->variant / 4 % COUNT_OF(types)]);
    bytes[NPY_HEADER_BYTES] = 'a';
    bytes[NPY_HEADER_BYTES + 8] = 'b';
    size_t length = sizeof bytes;
    apply_edits(input, bytes, &length);
    write_file(path, bytes, length);
}

static void write_text(const fuzz_input *input, const char *path) {
    static const char *const tokens[] = {
        "\n",
        "\r\n",
        "\"",
        "\"\"",
        ",",
        ";",
        "\t",
        " ",
        "#",
        "id",
        "\xEF\xBB\xBF",
        "\xC3\xA9",
        "0",
        "7",
        ".",
        "000",
        "e+",
        "E",
        "+",
        "-",
        "9223372036854775807",
    };
    size_t length;
    char *text = decode_text(input, tokens, COUNT_OF(tokens), &length);
    write_file(path, text, length);
    free(text);
}

void fuzz_lists(const fuzz_input *input) {
    SCOPED_ARENA(scope);
    constexpr size_t ITEM_COUNT = 2;
    bool is_array = input->variant & 2;
    const char *path = is_array ? "x.npy" : input->variant & 4 ? "x.csv" : "x.txt";
    (is_array ? write_string_array : write_text)(input, path);
    vidx_add_options options = {};
    *(input->variant & 1 ? &options.ids_path : &options.names_path) = path;
    const int64_t *ids;
    const char *const *names;
    vidx_status status = read_id_and_name_lists(&scope, &options, ITEM_COUNT, &ids, &names);
    REQUIRE(status == VIDX_OK || status == VIDX_BAD_INPUT || status == VIDX_LIMIT);
    if (status == VIDX_OK && options.ids_path)
        REQUIRE(ids[0] >= 0 && ids[1] >= 0 && ids[0] != ids[1]);
    else if (status == VIDX_OK)
        REQUIRE(*names[0] && *names[1] && strcmp(names[0], names[1]) != 0);
}
