#include "fetch/hub.h"

#include "http/encoding.h"
#include "http/retry.h"
#include "support/filesystem.h"

#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr double STALL_TIMEOUT_SECONDS = 60;
constexpr size_t MAX_TOKEN_BYTES = 8191;
constexpr size_t SHA1_DIGITS = 40;
constexpr size_t SHA256_DIGITS = 64;
constexpr uint64_t MAX_FILE_BYTES = UINT64_C(64) << 30;
/* The hub's rate limits have windows of 300 seconds. */
constexpr retry_budget FULL_RETRY_BUDGET = {.max_retry_count = 6, .remaining_seconds = 900};

static const char *get_environment_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : nullptr;
}

static const char *trim_white_space(const char *text) {
    static const char white_space[] = " \t\r\n", byte_order_mark[] = "\ufeff";
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    text += strspn(text, white_space);
    size_t length = strlen(text);
    while (length && strchr(white_space, text[length - 1]))
        length--;
    return format_string("%.*s", (int)length, text);
}

const char *read_trimmed_file(const char *path, size_t max_length) {
    FILE *file = fopen(path, "re");
    if (!file)
        return nullptr;
    char *text = allocate_zeroed(max_length + 1, 1);
    text[fread(text, 1, max_length, file)] = '\0';
    fclose(file);
    return trim_white_space(text);
}

static const char *find_token_path() {
    const char *path = get_environment_variable("HF_TOKEN_PATH"),
               *hub_home = get_environment_variable("HF_HOME"),
               *cache = get_environment_variable("XDG_CACHE_HOME"),
               *home = get_environment_variable("HOME");
    if (!path)
        path = hub_home ? format_string("%s/token", hub_home)
                        : format_string("%s/huggingface/token", cache ? cache : "~/.cache");
    return home && strncmp(path, "~/", 2) == 0 ? format_string("%s%s", home, path + 1) : path;
}

static vidx_status find_token(const char **token) {
    const char *source =
                   get_environment_variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN",
               *value = get_environment_variable(source);
    value = value ? trim_white_space(value)
                  : read_trimmed_file(source = find_token_path(), MAX_TOKEN_BYTES);
    *token = value && *value ? value : nullptr;
    return !*token || is_valid_bearer(*token)
               ? VIDX_OK
               : fail(VIDX_BAD_CONFIG, "the token in %s contains white space", source);
}

vidx_status open_hub_repository(const char *name, const char *revision, hub_repository *self) {
    const char *variable = get_environment_variable("HF_ENDPOINT");
    char *endpoint = format_string("%s", variable ? variable : "https://huggingface.co");
    for (size_t length = strlen(endpoint); length && endpoint[length - 1] == '/';)
        endpoint[--length] = '\0';
    *self = (hub_repository){.endpoint = endpoint, .name = name, .revision = revision};
    TRY(find_token(&self->token));
    return load_http_client(&self->client);
}

bool is_commit_hash(const char *text) {
    size_t length = strspn(text, "0123456789abcdef");
    return !text[length] && (length == SHA1_DIGITS || length == SHA256_DIGITS);
}

/* A file of the repository, with the metadata from the responses so far. */
typedef struct remote_file {
    hub_repository *repository;
    const char *name;
    const char *hash; /* SHA-256 of a large file, or Git's SHA-1 of the blob; null if unknown */
    const char *error_code, *error_message;
    http_call call; /* the latest */
} remote_file;

/* Returns null unless the entity tag has the form of a hash. */
static const char *parse_hash(const char *entity_tag) {
    if (!entity_tag)
        return nullptr;
    entity_tag += strspn(entity_tag, "W/\"");
    const char *hash = format_string("%.*s", (int)strcspn(entity_tag, "\""), entity_tag);
    return is_commit_hash(hash) ? hash : nullptr;
}

static const char *copy_header(const http_response *response, const char *name) {
    const char *value = response->get_header(response, name);
    return value ? format_string("%s", value) : nullptr;
}

/* The hub describes a large file in its redirect. The ETag of the storage server that the redirect
 * leads to may look like a SHA-256, but is none. */
static void read_metadata(void *user_data, const http_response *response) {
    remote_file *file = user_data;
    hub_repository *repository = file->repository;
    const char *commit = copy_header(response, "X-Repo-Commit");
    repository->has_responded = true;
    if (!repository->commit && commit && is_commit_hash(commit))
        repository->commit = commit;
    if (!file->hash && response->status < 400)
        file->hash = parse_hash(copy_header(response, "X-Linked-Etag"));
    if (!file->hash && response->status < 400 && (commit || response->is_same_origin))
        file->hash = parse_hash(copy_header(response, "ETag"));
    file->error_code = copy_header(response, "X-Error-Code");
    file->error_message = copy_header(response, "X-Error-Message");
}

static uint64_t get_file_size(FILE *file) {
    struct stat status;
    return file && fflush(file) == 0 && fstat(fileno(file), &status) == 0 ? status.st_size : 0;
}

/* Appends the rest of the file to `body`, or sends HEAD if that is null. Sets file->call. */
static void send_with_retries(remote_file *file, FILE *body) {
    hub_repository *repository = file->repository;
    retry_budget budget = FULL_RETRY_BUDGET;
    for (uint64_t max_size = get_file_size(body);;) {
        file->call = (http_call){
            .url = format_string("%s/%s/resolve/%s/%s", repository->endpoint, repository->name,
                                 repository->commit ? repository->commit
                                                    : percent_encode(repository->revision, ""),
                                 percent_encode(file->name, "/")),
            .bearer = repository->token,
            .timeout_seconds = STALL_TIMEOUT_SECONDS,
            .max_response_bytes = MAX_FILE_BYTES,
            .body = body,
            .resume_offset = get_file_size(body),
            .progress = body ? terminal_observer.progress : nullptr,
            .phase = file->name,
            .on_response = read_metadata,
            .user_data = file};
        repository->client->perform(&file->call);
        bool is_unreachable = file->call.outcome == HTTP_UNREACHABLE;
        repository->is_unreachable = is_unreachable && !repository->has_responded;
        if (repository->is_unreachable || !(is_unreachable || is_transient_failure(&file->call)))
            return;
        if (get_file_size(body) > max_size) {
            max_size = get_file_size(body);
            budget = FULL_RETRY_BUDGET;
        } else if (!wait_before_retry(&file->call, &budget)) {
            return;
        }
    }
}

/* VIDX_NOT_FOUND, with no message, means that the repository exists but lacks the file. */
static vidx_status check_response(const remote_file *file) {
    const hub_repository *repository = file->repository;
    long status = file->call.outcome == HTTP_COMPLETE ? file->call.status : 0;
    if (status == 200 || status == 206)
        return VIDX_OK;
    if (status == 404 && (!file->error_code || is_same_string(file->error_code, "EntryNotFound")))
        return VIDX_NOT_FOUND;
    const char *token_advice = repository->token
                                   ? "check that the token is valid and has access"
                                   : "set HF_TOKEN, or run `hf auth login`, to give a token";
    const char *cause = "the download failed";
    if (is_same_string(file->error_code, "GatedRepo"))
        cause =
            format_string("the model is gated; request access on its page, and %s", token_advice);
    else if (is_same_string(file->error_code, "RevisionNotFound"))
        cause = format_string("revision '%s' does not exist; choose another with --revision",
                              repository->revision);
    else if (is_same_string(file->error_code, "RepoNotFound") ||
             status == 401) /* the hub does not say which */
        cause =
            format_string("the model does not exist, or is private; if private, %s", token_advice);
    const char *message = status ? file->error_message : nullptr;
    if (message && repository->token && strstr(message, repository->token))
        message = nullptr;
    return fail(VIDX_IO_ERROR, "cannot fetch %s of %s: %s (%s%s%.300s)", file->name,
                repository->name, cause, describe_http_failure(&file->call), message ? ": " : "",
                message ? message : "");
}

/* Returns the hash of the same kind as expected_hash, or "" if the file cannot be read. */
static const char *hash_file(const char *path, const char *expected_hash) {
    bool is_git_blob = strlen(expected_hash) == SHA1_DIGITS;
    unsigned char block[1 << 16];
    unsigned digest_length = 0;
    FILE *file = fopen(path, "re");
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    if (file && state && EVP_DigestInit(state, is_git_blob ? EVP_sha1() : EVP_sha256())) {
        const char *header = format_string("blob %" PRIu64, get_file_size(file));
        EVP_DigestUpdate(state, header, is_git_blob ? strlen(header) + 1 : 0);
        while (!feof(file) && !ferror(file))
            EVP_DigestUpdate(state, block, fread(block, 1, sizeof block, file));
        EVP_DigestFinal(state, block, &digest_length);
    }
    EVP_MD_CTX_free(state);
    if (file)
        fclose(file);
    return format_hex(block, digest_length, allocate_zeroed(2 * digest_length + 1, 1));
}

static bool is_intact(const remote_file *file, const char *path) {
    return file->hash && strcmp(hash_file(path, file->hash), file->hash) == 0;
}

static vidx_status download_to_path(remote_file *file, char *path, bool resumes) {
    create_parent_directories(path);
    FILE *body = fopen(path, resumes ? "ae" : "we");
    if (!body)
        return fail_io("cannot create %s", path);
    send_with_retries(file, body);
    bool is_written = !ferror(body) && fflush(body) == 0 && fsync(fileno(body)) == 0;
    int error_number = file->call.write_error ? file->call.write_error : errno;
    fclose(body);
    return is_written ? check_response(file)
                      : fail(VIDX_IO_ERROR, "cannot write %s: %s", path, strerror(error_number));
}

/* A corrupt download is repeated once, from the start. */
static vidx_status download_verified(remote_file *file, char *path) {
    /* Only the hash shows whether an earlier run's bytes belong to this version of the file. */
    for (int attempt = 0; attempt < 2; attempt++) {
        vidx_status status = download_to_path(file, path, attempt == 0 && file->hash);
        if (attempt == 0 && file->call.status == 416) { /* the partial file is too long */
            take_error_message(status);
            continue;
        }
        if (status != VIDX_OK || !file->hash || is_intact(file, path))
            return status;
    }
    const char *actual_hash = hash_file(path, file->hash);
    unlink(path);
    return fail(VIDX_IO_ERROR, "the download of %s of %s is corrupt: its hash is %s, expected %s",
                file->name, file->repository->name, actual_hash, file->hash);
}

static vidx_status find_or_download(remote_file *file, const char *installed_path,
                                    char *staged_path, const char **path) {
    if (access(installed_path, F_OK) == 0 || access(staged_path, F_OK) == 0) {
        send_with_retries(file, nullptr);
        /* With a server that does not implement HEAD, the hash stays unknown. */
        if (file->call.status != 405 && file->call.status != 501)
            TRY(check_response(file));
        if (is_intact(file, *path = installed_path) || is_intact(file, *path = staged_path))
            return VIDX_OK;
    }
    *path = staged_path;
    return download_verified(file, staged_path);
}

vidx_status download_hub_file(hub_repository *self, const char *file_name, const char *directory,
                              const char *staging_directory, const char **path) {
    remote_file file = {.repository = self, .name = file_name};
    char *staged_path = format_string("%s/%s", staging_directory, file_name);
    vidx_status status =
        find_or_download(&file, format_string("%s/%s", directory, file_name), staged_path, path);
    if (status == VIDX_OK)
        return VIDX_OK;
    /* Without a hash, a download cannot be resumed. */
    if (!file.hash && (file.call.body || status == VIDX_NOT_FOUND))
        unlink(staged_path);
    *path = nullptr;
    return status == VIDX_NOT_FOUND ? VIDX_OK : status;
}
