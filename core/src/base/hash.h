/* SHA-256, through OpenSSL. */
#pragma once

#include "base/error.h"

#include <openssl/sha.h>

typedef struct digest {
    uint8_t bytes[VIDX_SHA256_BYTES];
} digest;

typedef struct hex_digest {
    char text[2 * VIDX_SHA256_BYTES + 1];
} hex_digest;

typedef SHA256_CTX hasher;

hasher hash_start();
void hash_add(hasher *state, const void *bytes, size_t length);
/* Includes the terminating zero byte, so that the boundary between two strings is hashed too. */
void hash_add_string(hasher *state, const char *string);
digest hash_finish(hasher *state);
digest hash_bytes(const void *bytes, size_t length);
vidx_status hash_file(const char *path, digest *hash);

/* After a multiple of HASH_BLOCK_BYTES, the hash state fits in a digest, and can be resumed. */
constexpr size_t HASH_BLOCK_BYTES = 64;
digest hash_save_state(const hasher *state);
hasher hash_resume(const uint8_t *saved, uint64_t bytes_hashed);

/* Does not validate the digits. */
digest parse_digest(const char *hex);
hex_digest format_digest(const digest *hash);

static inline bool digest_equal(const digest *a, const digest *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

/* A digest of all zeros means "none". */
static inline bool digest_is_set(const digest *hash) {
    return !digest_equal(hash, &(digest){});
}

typedef struct digest_list {
    digest *digests;
    size_t count;
} digest_list;

int compare_digests(const void *a, const void *b);
void sort_digests(digest_list list);
bool has_digest(digest_list sorted, const digest *hash);
