/* Prints the token ids of each text on stdin. Each ends in a NUL byte. Usage: print-tokens FILE */
#include "../plugins/extract-onnx/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

static alignas(64) char scratch[1 << 22];
static size_t scratch_used;

static void *allocate_scratch(const vidx_context *, size_t element_count, size_t size) {
    scratch_used += (element_count * size + 63) / 64 * 64;
    return scratch_used <= sizeof scratch ? scratch + sizeof scratch - scratch_used : nullptr;
}

static vidx_status print_failure(vidx_status status, const char *format, ...) {
    fputs(format, stderr);
    return status;
}

int main(int argc, char **argv) {
    static char json[1 << 23];
    const vidx_context context = {
        .host = &(vidx_host){.fail = print_failure, .allocate = allocate_scratch}};
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : nullptr;
    if (!file)
        return 2;
    vidx_file json_file = {.bytes = (uint8_t *)json, .length = fread(json, 1, sizeof json, file)};
    fclose(file);
    tokenizer clip;
    vidx_status status = tokenizer_open(&context, &json_file, &clip);
    char *text = nullptr;
    size_t capacity;
    for (ssize_t length; status == VIDX_OK && (length = getdelim(&text, &capacity, 0, stdin)) > 0;
         scratch_used = 0) {
        token_list result = {.max_count = 77};
        status = tokenize(&context, &clip, text, (size_t)length - 1, &result);
        for (size_t i = 0; i < result.count; i++)
            printf("%lld%c", (long long)result.ids[i], i + 1 < result.count ? ' ' : '\n');
    }
    free(text);
    tokenizer_close(&clip);
    return status != VIDX_OK;
}
