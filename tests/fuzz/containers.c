/* The readers of .npz and safetensors files, and the choice of an array. */
#include "fuzz.h"

/* From numpy.savez and savez_compressed, each with a 3 x 4 matrix `x` and 3 `ids`. */
static const uint8_t stored_npz[] = {
#embed "samples/stored.npz"
};
static const uint8_t deflated_npz[] = {
#embed "samples/deflated.npz"
};

static const char safetensors_header[] =
    "{\"__metadata__\":{\"a\":\"[\\\"\"},\"x\":{\"dtype\":\"BF16\",\"shape\":[3,1,4],"
    "\"data_offsets\":[0,24]},\"ids\":{\"dtype\":\"I64\",\"shape\":[3],\"data_offsets\":[24,48]}}";
constexpr size_t TENSOR_BYTES = 48;

/* Bit 0 of the variant selects the ids by name. `max_ratio` bounds the values per byte. */
static void load_container(const fuzz_input *input, const char *path, const uint8_t *bytes,
                           size_t length, size_t max_ratio, bool is_valid) {
    bool reads_ids = input->variant & 1;
    char source[32];
    snprintf(source, sizeof source, "%s%s", path, reads_ids ? ":ids" : "");
    write_file(path, bytes, length);
    vidx_array array;
    vidx_status status = vidx_load_array(source, "train", reads_ids, &array);
    REQUIRE(status == VIDX_OK || status == VIDX_BAD_INPUT || status == VIDX_LIMIT);
    REQUIRE(!is_valid || array.rows * array.columns == (reads_ids ? 3 : 12));
    REQUIRE(!array.rows || array.columns <= max_ratio * length / array.rows);
    free(array.values);
}

void fuzz_npz(const fuzz_input *input) {
    constexpr size_t MAX_DEFLATE_RATIO = 1032;
    bool is_deflated = input->variant & 2;
    uint8_t bytes[sizeof stored_npz + sizeof deflated_npz];
    size_t length = is_deflated ? sizeof deflated_npz : sizeof stored_npz;
    apply_edits(input, memcpy(bytes, is_deflated ? deflated_npz : stored_npz, length), &length);
    load_container(input, "x.npz", bytes, length, MAX_DEFLATE_RATIO, !input->length);
}

/* The input is either the tokens of a header, or edits to the sample. */
void fuzz_safetensors(const fuzz_input *input) {
    static const char *const tokens[] = {
        "{\"x\":{",
        "\"ids\":{",
        "\"dtype\":\"F32\",",
        "\"dtype\":\"U8\",",
        "\"shape\":[",
        "],\"data_offsets\":[",
        "]}",
        "{",
        "}",
        "[",
        "]",
        ",",
        "\"",
        "\\",
        "0",
        "1",
        "4",
        "48",
        "-1",
        "4294967296",
        "9223372036854775807",
    };
    uint8_t bytes[8 + MAX_DECODED_BYTES + TENSOR_BYTES] = {};
    size_t length = strlen(safetensors_header);
    char *header =
        input->variant & 2 ? decode_text(input, tokens, COUNT_OF(tokens), &length) : nullptr;
    vidx_put_u64(bytes, length);
    memcpy(bytes + 8, header ? header : safetensors_header, length);
    length += 8 + TENSOR_BYTES;
    if (!header)
        apply_edits(input, bytes, &length);
    load_container(input, "x.safetensors", bytes, length, 1, !header && !input->length);
    free(header);
}
