#include "fuzz.h"

#include <ftw.h>
#include <unistd.h>

constexpr size_t EDIT_BYTES = 8;

void apply_edits(const fuzz_input *input, uint8_t *file, size_t *length) {
    for (size_t i = 0; i + EDIT_BYTES <= input->length && *length >= 4; i += EDIT_BYTES) {
        uint32_t selector = vidx_get_u32(input->bytes + i),
                 value = vidx_get_u32(input->bytes + i + 4);
        /* The shift favors the start, where the counts and offsets are. */
        size_t offset = (selector >> 8 >> (selector & 15)) % *length,
               word_offset = vidx_min(offset & ~3u, *length - 4);
        unsigned kind = selector >> 4 & 15;
        if (kind == 0)
            *length -= value % 2 ? offset : offset / 64 * 64;
        else if (kind == 1)
            memset(file + offset, (uint8_t)value, vidx_min(value >> 20, *length - offset));
        else if (kind == 2)
            vidx_put_u32(file + word_offset, vidx_get_u32(file + value % (*length / 4) * 4));
        else if (kind < 6)
            file[offset] = (uint8_t)value;
        else if (kind < 9)
            vidx_put_u32(file + word_offset, vidx_get_u32(file + word_offset) + value % 256 - 128);
        else
            vidx_put_u32(file + word_offset, value);
    }
}

char *decode_text(const fuzz_input *input, const char *const *tokens, size_t count,
                  size_t *length) {
    char text[MAX_DECODED_BYTES];
    *length = 0;
    for (size_t i = 0; i + 1 < input->length; i++) {
        bool is_token = input->bytes[i] % 2;
        const char *next =
            is_token ? tokens[input->bytes[i] / 2 % count] : (const char *)&input->bytes[++i];
        size_t size = vidx_min(is_token ? strlen(next) : 1, sizeof text - *length);
        *length = (char *)mempcpy(text + *length, next, size) - text;
    }
    char *exact_copy = calloc(*length + 1, 1);
    REQUIRE(exact_copy);
    return memcpy(exact_copy, text, *length);
}

void write_file(const char *path, const void *bytes, size_t length) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

static char temporary_directory[] = "/dev/shm/vidx-fuzz-XXXXXX";
static void (*target)(const fuzz_input *) = fuzz_backend;

static const struct {
    const char *name;
    void (*target)(const fuzz_input *);
} parsers[] = {
    {"external-data", fuzz_external_data},
    {"features", fuzz_item_file},
    {"vectors", fuzz_vector_file},
    {"lists", fuzz_lists},
    {"npz", fuzz_npz},
    {"safetensors", fuzz_safetensors},
#ifdef FUZZ_TEXT
    {"replies", fuzz_replies},
    {"requests", fuzz_requests},
    {"tokenizer", fuzz_tokenizer},
    {"request-id", fuzz_request_id},
#endif
};

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

static void remove_temporary_directory() {
    nftw(temporary_directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int LLVMFuzzerInitialize(int *, char ***) {
    const char *name = getenv("VIDX_FUZZ");
    REQUIRE(name && mkdtemp(temporary_directory) && chdir(temporary_directory) == 0 &&
            atexit(remove_temporary_directory) == 0);
    for (size_t i = 0; i < COUNT_OF(parsers); i++)
        if (strcmp(name, parsers[i].name) == 0)
            target = parsers[i].target;
    if (target == fuzz_backend)
        prepare_backend_target(name);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    if (length)
        target(&(fuzz_input){bytes[0], bytes + 1, length - 1});
    return 0;
}
