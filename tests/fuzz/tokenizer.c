/* Any text, and any tokenizer.json that is near a valid one. */
#include "../../plugins/extract-onnx/tokenizer.h"
#include "fuzz.h"

static const char valid_json[] =
    "{\"model\": {\"end_of_word_suffix\": \"</w>\", \"vocab\": {\"<|startoftext|>\": 0,"
    " \"<|endoftext|>\": 1, \"a\": 2, \"a</w>\": 3, \"aa\": 4, \"aaaa\": 5, \"dog</w>\": 6},"
    " \"merges\": [\"a a\", [\"aa\", \"aa\"], \"d o\", \"do g</w>\", \"\xc3\x83 \xc2\xa9\"]}}";

/* The non-ASCII words change their length under NFC or lowercasing. */
static const char *const words[] = {
    "a",      "aaaaaaa",         "dog",           " ",      "'",      "'ll",
    "7",      "<|startoftext|>", "<|endoftext|>", "\u0130", "\u023a", "e\u0301",
    "\u0344", "\u1100\u1161",    "\U0001d160",    "\u2003"};

static void *blocks[4 * MAX_DECODED_BYTES];
static size_t block_count;

/* One malloc for each allocation, so that ASan detects overruns. */
static void *allocate_block(const vidx_context *, size_t count, size_t size) {
    REQUIRE(block_count < COUNT_OF(blocks));
    return blocks[block_count++] = malloc(vidx_max(1, count * size));
}

static vidx_status return_status(vidx_status status, const char *, ...) {
    return status;
}

void fuzz_tokenizer(const fuzz_input *input) {
    const vidx_context context = {
        .host = &(vidx_host){.fail = return_status, .allocate = allocate_block}};
    uint8_t json[sizeof valid_json];
    size_t json_length = sizeof valid_json - 1;
    memcpy(json, valid_json, sizeof valid_json);
    bool is_edited = input->variant % 4 == 0;
    if (is_edited)
        apply_edits(input, json, &json_length);
    tokenizer clip;
    vidx_status status =
        tokenizer_open(&context, &(vidx_file){.bytes = json, .length = json_length}, &clip);
    REQUIRE(status == VIDX_OK || is_edited);
    size_t length;
    char *text = decode_text(input, words, COUNT_OF(words), &length);
    json_auto_t *as_utf8 = json_stringn(text, length);
    token_list result = {.max_count = 2 + input->variant / 2};
    if (status == VIDX_OK && tokenize(&context, &clip, text, length, &result) == VIDX_OK)
        REQUIRE(as_utf8 && result.count <= result.max_count && result.ids[0] == clip.start &&
                result.ids[result.count - 1] == clip.end);
    else
        REQUIRE(status != VIDX_OK || !as_utf8);
    free(text);
    while (block_count)
        free(blocks[--block_count]);
    tokenizer_close(&clip);
}
