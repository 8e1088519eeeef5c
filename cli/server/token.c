#include "server/token.h"
#include "http/encoding.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <unistd.h>

constexpr size_t GENERATED_TOKEN_BYTES = 24;
constexpr size_t MAX_TOKEN_LENGTH = 1024;

static vidx_status generate_token(const char **token) {
    unsigned char bytes[GENERATED_TOKEN_BYTES];
    if (getentropy(bytes, sizeof bytes) != 0)
        return fail_io("cannot generate a token");
    *token = format_hex(bytes, sizeof bytes, allocate_zeroed(2 * sizeof bytes + 1, 1));
    return VIDX_OK;
}

vidx_status load_token(const char **token) {
    const char *value = *token = getenv("VIDX_TOKEN");
    if (!value || !*value)
        return generate_token(token);
    if (strlen(value) > MAX_TOKEN_LENGTH)
        return fail(VIDX_BAD_CONFIG, "VIDX_TOKEN has %zu bytes, expected at most %zu",
                    strlen(value), MAX_TOKEN_LENGTH);
    for (size_t i = 0; value[i]; i++)
        if (value[i] <= ' ' || value[i] > '~')
            return fail(VIDX_BAD_CONFIG,
                        "VIDX_TOKEN has byte 0x%02x at offset %zu, expected printable ASCII "
                        "without spaces",
                        (unsigned char)value[i], i);
    return VIDX_OK;
}

/* Compares digests, so that the time reveals neither a matching prefix nor a matching length. */
static bool matches_secret(const char *secret, const char *candidate, size_t length) {
    unsigned char expected[SHA256_DIGEST_LENGTH], actual[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)secret, strlen(secret), expected) &&
           SHA256((const unsigned char *)candidate, length, actual) &&
           CRYPTO_memcmp(expected, actual, sizeof expected) == 0;
}

static bool has_bearer_token(const char *token, const http_request *request) {
    static constexpr char scheme[] = "Bearer ";
    const char *value = request->get_header(request, "Authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return false;
    value += strlen(scheme);
    value += strspn(value, " ");
    return matches_secret(token, value, strlen(value));
}

static bool has_url_token(const char *token, const http_request *request) {
    const char *name, *value;
    size_t length;
    if (strcmp(request->path, "/") != 0)
        return false;
    for (size_t i = 0; (name = request->get_argument(request, i, &value, &length)); i++)
        if (strcmp(name, "token") == 0)
            return matches_secret(token, value, length);
    return false;
}

typedef struct login_cookie {
    char name[sizeof "vidx_65535"], value[2 * SHA256_DIGEST_LENGTH + 1];
} login_cookie;

/* A browser sends a host's cookies to every port, including those of other users' servers.
 * - The name contains the port that the browser uses, which differs from ours behind a tunnel, so
 *   that two galleries do not overwrite each other's cookie.
 * - The value is HMAC(token, uid of the client), so it does not reveal the token and is invalid on
 *   another user's connection. */
static bool compute_cookie(const char *token, const http_request *request, login_cookie *cookie) {
    const char *host = request->get_header(request, "Host"),
               *colon = host ? strrchr(host, ':') : nullptr;
    const char *port = colon ? colon + 1 : "";
    snprintf(cookie->name, sizeof cookie->name, "vidx_%.*s", (int)strspn(port, "0123456789"), port);
    uid_t uid = request->get_client_uid(request);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!HMAC(EVP_sha256(), token, (int)strlen(token), (const unsigned char *)&uid, sizeof uid,
              digest, nullptr))
        return false;
    format_hex(digest, sizeof digest, cookie->value);
    return true;
}

static bool has_login_cookie(const char *token, const http_request *request) {
    login_cookie expected;
    const char *value = compute_cookie(token, request, &expected)
                            ? request->get_cookie(request, expected.name)
                            : nullptr;
    return value && matches_secret(expected.value, value, strlen(value));
}

bool is_authenticated(const char *token, const http_request *request) {
    return has_bearer_token(token, request) || has_url_token(token, request) ||
           has_login_cookie(token, request);
}

void set_login_cookie(const char *token, const http_request *request, http_reply *reply) {
    login_cookie cookie;
    if (!has_url_token(token, request) || !compute_cookie(token, request, &cookie))
        return;
    reply->header_name = "Set-Cookie";
    snprintf(reply->header_value, sizeof reply->header_value,
             "%s=%s; Path=/; HttpOnly; SameSite=Strict", cookie.name, cookie.value);
}
