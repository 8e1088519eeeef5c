/* OpenSSL's low-level interface cannot fail or allocate, exposes its state, and avoids the
 * milliseconds that EVP spends loading providers in every process. */
#define OPENSSL_API_COMPAT 10101
#include "base/hash.h"

#include "base/files.h"

hasher hash_start() {
    hasher state;
    SHA256_Init(&state);
    return state;
}

void hash_add(hasher *state, const void *bytes, size_t length) {
    SHA256_Update(state, bytes, length);
}

void hash_add_string(hasher *state, const char *string) {
    hash_add(state, string, strlen(string) + 1);
}

digest hash_finish(hasher *state) {
    digest hash;
    SHA256_Final(hash.bytes, state);
    return hash;
}

digest hash_bytes(const void *bytes, size_t length) {
    hasher state = hash_start();
    hash_add(&state, bytes, length);
    return hash_finish(&state);
}

vidx_status hash_file(const char *path, digest *hash) {
    SCOPED_ARENA(scope);
    byte_span file;
    TRY(read_entire_file(&scope, path, &file));
    *hash = hash_bytes(file.bytes, file.length);
    return VIDX_OK;
}

digest hash_save_state(const hasher *state) {
    digest saved;
    memcpy(&saved, state->h, sizeof saved);
    return saved;
}

hasher hash_resume(const uint8_t *saved, uint64_t bytes_hashed) {
    hasher state = hash_start();
    memcpy(state.h, saved, sizeof state.h);
    state.Nl = (uint32_t)(bytes_hashed << 3);
    state.Nh = (uint32_t)(bytes_hashed >> 29);
    return state;
}

digest parse_digest(const char *hex) {
    digest hash = {};
    for (size_t i = 0; hex[i] && i < 2 * sizeof hash.bytes; i++)
        hash.bytes[i / 2] = (uint8_t)(hash.bytes[i / 2] << 4 | ((hex[i] + 9 * (hex[i] >> 6)) & 15));
    return hash;
}

hex_digest format_digest(const digest *hash) {
    hex_digest hex = {""};
    for (size_t i = 0; i < 2 * sizeof hash->bytes; i++)
        hex.text[i] = "0123456789abcdef"[hash->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return hex;
}

int compare_digests(const void *a, const void *b) {
    return memcmp(a, b, sizeof(digest));
}

void sort_digests(digest_list list) {
    if (list.count)
        qsort(list.digests, list.count, sizeof(digest), compare_digests);
}

bool has_digest(digest_list sorted, const digest *hash) {
    return sorted.count &&
           bsearch(hash, sorted.digests, sorted.count, sizeof(digest), compare_digests);
}
