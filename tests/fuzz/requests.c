/* Fuzzes requests to `serve`, as libmicrohttpd delivers them. None may cause a 5xx status. */
#include "fuzz.h"
#include "output/json.h"
#include "server/gallery.h"

#include <sys/stat.h>

#define TOKEN "a-token-that-the-input-cannot-guess"

static const char *const paths[] = {"/api/items",
                                    "/api/thumbnail",
                                    "/api/search_by_text",
                                    "/api/find_similar",
                                    "/api/search_by_image",
                                    "/api/index_info",
                                    "/",
                                    nullptr};

static const char *const tokens[] = {"&id=",
                                     "&k=",
                                     "&name=",
                                     "&text=",
                                     "&from=",
                                     "&limit=",
                                     "&side=",
                                     "&path=",
                                     "&Host=",
                                     "&Origin=",
                                     "&Sec-Fetch-Site=",
                                     "0",
                                     "1",
                                     "256",
                                     "9223372036854775807",
                                     "-",
                                     "a.txt",
                                     "localhost",
                                     "[::1]",
                                     ":",
                                     "http://",
                                     "none",
                                     "&Authorization=",
                                     "Bearer ",
                                     "&token=",
                                     "&vidx_=",
                                     TOKEN};

/* A header, cookie or query argument. The value may contain null bytes. */
typedef struct field {
    const char *name, *value;
    size_t length;
} field;

static field fields[MAX_DECODED_BYTES + 1];
static const char *default_authorization;

static const char *get_header(const http_request *, const char *name) {
    for (const field *entry = fields; entry->name; entry++)
        if (strcmp(entry->name, name) == 0)
            return entry->value;
    if (strcmp(name, "Authorization") == 0)
        return default_authorization;
    return strcmp(name, "Host") == 0 ? "localhost" : nullptr;
}

static uid_t get_client_uid(const http_request *) {
    return 1000;
}

static const char *get_argument(const http_request *, size_t index, const char **value,
                                size_t *length) {
    *value = fields[index].value;
    *length = fields[index].length;
    return fields[index].name;
}

/* Splits `text` in place at each '&'. The text before the first field remains as a string. */
static void split_fields(char *text, size_t length) {
    field *next = fields;
    for (char *end = text + length, *start; (start = memrchr(text, '&', end - text)); end = start) {
        char *equals = memchr(start, '=', end - start), *value = equals ? equals + 1 : end;
        *start = '\0';
        if (equals)
            *equals = '\0';
        *next++ = (field){start + 1, value, end - value};
    }
    *next = (field){};
}

static void open_text_index(index_source *source) {
    vidx_config *config;
    vidx_index *index;
    REQUIRE(setenv("VIDX_PLUGIN_PATH", FIXTURE_DIRECTORY, 1) == 0 && mkdir("texts", 0777) == 0);
    write_file("texts/a.txt", "a dog", 5);
    write_file("texts/b.txt", "a beach", 7);
    REQUIRE(vidx_config_new(&config) == VIDX_OK &&
            vidx_config_set(config, "extract.kind", "letters") == VIDX_OK &&
            vidx_config_set(config, "index.threads", "1") == VIDX_OK &&
            vidx_open("index", VIDX_CREATE, config, &index) == VIDX_OK &&
            vidx_add_files(index, (const char *[]){"texts"}, 1, nullptr, nullptr) == VIDX_OK);
    vidx_close(index);
    REQUIRE(index_source_open(source, "index", config) == VIDX_OK);
}

void fuzz_requests(const fuzz_input *input) {
    static gallery state = {.token = TOKEN};
    if (!state.source.path)
        open_text_index(&state.source);
    size_t length;
    char *text = decode_text(input, tokens, COUNT_OF(tokens), &length);
    default_authorization = (input->variant & 96) ? "Bearer " TOKEN : nullptr;
    bool has_token = default_authorization || memmem(text, length, TOKEN, strlen(TOKEN));
    split_fields(text, length);
    const char *path = paths[input->variant % COUNT_OF(paths)];
    http_request request = {input->variant & 8 ? "POST" : "GET",
                            path ? path : text,
                            input->bytes,
                            input->variant & 16 ? input->length : 0,
                            get_header,
                            get_argument,
                            get_header,
                            get_client_uid,
                            nullptr};
    http_reply reply = authorize_request(&state, &request);
    REQUIRE(has_token || reply.status == 401);
    if (!reply.status)
        reply = handle_request(&state, &request);
    REQUIRE(reply.status >= 200 && reply.status < 500 && reply.body);
    json_auto_t *document = json_loadb(reply.body, reply.length, 0, nullptr);
    REQUIRE(reply.status == 200 || get_json_string(document, "error"));
    free(reply.body);
    free(text);
}
