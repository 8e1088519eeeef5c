/* The fuzz targets. VIDX_FUZZ names the one to run: a backend, or one in entry.c. */
#pragma once

#include "../random.h"

#include <stdio.h>
#include <stdlib.h>
#include <vidx.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, vidx_last_error()); \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

typedef struct fuzz_input {
    uint8_t variant;
    const uint8_t *bytes;
    size_t length;
} fuzz_input;

/* Applies `input` as a list of edits to the valid `file`, which may reduce *length. Random bytes
 * would rarely pass the header checks. */
void apply_edits(const fuzz_input *input, uint8_t *file, size_t *length);

constexpr int MAX_DECODED_BYTES = 4096;

/* Decodes `input` to a string: an odd byte selects one of `words`, and an even byte makes the next
 * one a literal. The caller frees the result. */
char *decode_text(const fuzz_input *input, const char *const *words, size_t count, size_t *length);

void write_file(const char *path, const void *bytes, size_t length);

/* These run in a temporary directory. */
void prepare_backend_target(const char *name);
void fuzz_backend(const fuzz_input *input);
void fuzz_item_file(const fuzz_input *input);
void fuzz_vector_file(const fuzz_input *input);
void fuzz_external_data(const fuzz_input *input);
void fuzz_request_id(const fuzz_input *input);
void fuzz_npz(const fuzz_input *input);
void fuzz_safetensors(const fuzz_input *input);
void fuzz_lists(const fuzz_input *input);
void fuzz_replies(const fuzz_input *input);
void fuzz_requests(const fuzz_input *input);
void fuzz_tokenizer(const fuzz_input *input);

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
