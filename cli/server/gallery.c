#include "server/gallery.h"

#include "llm/tools.h"
#include "server/token.h"

constexpr int DEFAULT_THUMBNAIL_SIDE = 320;
constexpr int MAX_THUMBNAIL_SIDE = 2048;
constexpr int DEFAULT_PAGE_ITEMS = 100;
constexpr int MAX_PAGE_ITEMS = 1000;
constexpr int MAX_ARGUMENTS = 8;

/* ccache 4.7 misses changes to embedded files unless the source mentions __TIME__. */
static const unsigned char gallery_html[] = {
#embed "gallery.html" suffix(, 0)
};

static const unsigned char gallery_css[] = {
#embed "gallery.css" suffix(, 0)
};

static const unsigned char gallery_js[] = {
#embed "gallery.js" suffix(, 0)
};

static http_reply make_json_reply(unsigned status, json_t *document) {
    char *text = json_dumps(document, JSON_COMPACT);
    json_decref(document);
    return (http_reply){.status = status,
                        .type = "application/json",
                        .body = text,
                        .length = text ? strlen(text) : 0};
}

http_reply make_error_reply(unsigned status, const char *cause) {
    return make_json_reply(status, json_pack("{so}", "error", make_json_string(cause)));
}

static bool is_loopback_authority(const char *host) {
    static const char *const names[] = {"localhost", "127.0.0.1", "[::1]"};
    for (size_t i = 0; host && i < COUNT_OF(names); i++) {
        if (strncasecmp(host, names[i], strlen(names[i])) != 0)
            continue;
        const char *port = host + strlen(names[i]);
        return !*port || (*port == ':' && !port[1 + strspn(port + 1, "0123456789")]);
    }
    return false;
}

static http_reply make_unauthorized_reply() {
    http_reply reply =
        make_error_reply(401, "the token is missing or wrong; open the URL that `vidx "
                              "serve` printed, or send `Authorization: Bearer TOKEN`");
    reply.header_name = "WWW-Authenticate";
    snprintf(reply.header_value, sizeof reply.header_value, "Bearer realm=\"vidx\"");
    return reply;
}

/* A page of another site can make a browser send requests here: with that site as the Host, through
 * DNS rebinding, or else with that site as the Origin. */
http_reply authorize_request(void *user_data, const http_request *request) {
    const gallery *self = user_data;
    if (!is_authenticated(self->token, request))
        return make_unauthorized_reply();
    const char *host = request->get_header(request, "Host"),
               *origin = request->get_header(request, "Origin"),
               *fetch_site = request->get_header(request, "Sec-Fetch-Site");
    if (!is_loopback_authority(host))
        return make_error_reply(403, "the Host must be localhost or 127.0.0.1");
    if ((origin && (strncmp(origin, "http://", 7) != 0 || strcasecmp(origin + 7, host) != 0)) ||
        (fetch_site && strcmp(request->path, "/") != 0 && strcmp(fetch_site, "same-origin") != 0 &&
         strcmp(fetch_site, "none") != 0))
        return make_error_reply(403, "requests from other sites are rejected");
    bool is_upload = strcmp(request->path, "/api/search_by_image") == 0;
    if (strcmp(request->method, is_upload ? "POST" : "GET") != 0 &&
        (is_upload || strcmp(request->method, "HEAD") != 0))
        return make_error_reply(405,
                                is_upload ? "POST the photo's bytes" : "only GET is allowed here");
    return (http_reply){};
}

static vidx_status read_arguments(const http_request *request, json_t *arguments) {
    const char *name, *value;
    size_t length;
    for (size_t i = 0; (name = request->get_argument(request, i, &value, &length)); i++)
        if (i == MAX_ARGUMENTS ||
            json_object_set_new(arguments, name, json_stringn(value, length)) != 0)
            return fail(VIDX_BAD_INPUT, "there may be at most %d arguments, in UTF-8",
                        MAX_ARGUMENTS);
    return VIDX_OK;
}

/* Leaves *number unchanged if the argument is absent. */
static vidx_status parse_optional_integer(const json_t *arguments, const char *name, int64_t min,
                                          int64_t max, int64_t *number) {
    const json_t *value = json_object_get(arguments, name);
    return value ? parse_integer_argument(value, name, min, max, number) : VIDX_OK;
}

/* Only success is cached, since an empty index gets its extractor with its first add. */
vidx_status check_text_search(index_handle *handle, void *) {
    if (handle->supports_text)
        return VIDX_OK;
    json_auto_t *arguments = json_pack("{ss}", "text", "a photo"), *result = nullptr;
    TRY(run_tool(&(tool_context){.index = handle->index}, "search_by_text", arguments, &result));
    handle->supports_text = true;
    return VIDX_OK;
}

static bool supports_text_search(index_handle *handle) {
    vidx_status status = check_text_search(handle, nullptr);
    if (status != VIDX_OK)
        take_error_message(status); /* discards the message */
    return status == VIDX_OK;
}

static vidx_status list_items(index_handle *self, const json_t *arguments, http_reply *reply) {
    int64_t first_id = 0, limit = DEFAULT_PAGE_ITEMS, ids[MAX_PAGE_ITEMS + 1];
    uint64_t item_count;
    json_t *items;
    SCOPED_INDEX(snapshot);
    TRY(parse_optional_integer(arguments, "from", 0, INT64_MAX, &first_id));
    TRY(parse_optional_integer(arguments, "limit", 1, MAX_PAGE_ITEMS, &limit));
    TRY(vidx_open_snapshot(self->index, false, &snapshot));
    TRY(vidx_count(snapshot, &item_count));
    size_t count = (size_t)limit + 1;
    TRY(vidx_list_named(snapshot, first_id, ids, &count));
    bool has_more = count > (size_t)limit;
    TRY(describe_items(snapshot, ids, count - has_more, &items));
    json_t *page = json_pack("{so so? sI sb}", "items", items, "next",
                             has_more ? make_json_id(ids[limit]) : nullptr, "total",
                             (json_int_t)item_count, "takes_text", supports_text_search(self));
    *reply = make_json_reply(200, page);
    return VIDX_OK;
}

/* A request gives an id, never a path, and the file must still have the hash that was indexed. */
static vidx_status get_thumbnail(const index_handle *self, const json_t *arguments,
                                 http_reply *reply) {
    int64_t id, side = DEFAULT_THUMBNAIL_SIDE;
    TRY(parse_integer_argument(json_object_get(arguments, "id"), "id", 0, INT64_MAX, &id));
    TRY(parse_optional_integer(arguments, "side", 1, MAX_THUMBNAIL_SIDE, &side));
    *reply = (http_reply){.status = 200, .type = "image/jpeg"};
    return vidx_thumbnail(self->index, id, (uint32_t)side, &reply->body, &reply->length);
}

typedef struct api_call {
    const http_request *request;
    const char *name;
    http_reply reply;
} api_call;

static vidx_status call_api(index_handle *self, void *user_data) {
    api_call *call = user_data;
    const http_request *request = call->request;
    const char *name = call->name;
    http_reply *reply = &call->reply;
    json_auto_t *arguments = json_object();
    json_t *result;
    TRY(read_arguments(request, arguments));
    if (strcmp(name, "items") == 0)
        return list_items(self, arguments, reply);
    if (strcmp(name, "thumbnail") == 0)
        return get_thumbnail(self, arguments, reply);
    if (!is_tool_name(name))
        return fail(VIDX_NOT_FOUND, "there is no such call");
    tool_context context = {self->index, .upload = request->body, .upload_length = request->length};
    TRY(run_tool(&context, name, arguments, &result));
    *reply = make_json_reply(200, result);
    return VIDX_OK;
}

http_reply handle_request(void *user_data, const http_request *request) {
    gallery *self = user_data;
    static const struct {
        const char *path, *type;
        const unsigned char *text;
    } files[] = {{"/", "text/html; charset=utf-8", gallery_html},
                 {"/gallery.css", "text/css; charset=utf-8", gallery_css},
                 {"/gallery.js", "text/javascript; charset=utf-8", gallery_js}};
    FOR_EACH (file, files, COUNT_OF(files)) {
        const char *text = (const char *)file->text;
        if (strcmp(request->path, file->path) != 0)
            continue;
        http_reply reply = {
            .status = 200, .type = file->type, .body = strdup(text), .length = strlen(text)};
        set_login_cookie(self->token, request, &reply);
        return reply;
    }
    if (strncmp(request->path, "/api/", 5) != 0)
        return make_error_reply(404, "there is no such page");
    api_call call = {.request = request, .name = request->path + 5};
    vidx_status status = index_source_call(&self->source, call_api, &call);
    if (status == VIDX_OK)
        return call.reply;
    bool is_client_error =
        status == VIDX_BAD_INPUT || status == VIDX_BAD_CONFIG || status == VIDX_LIMIT;
    return make_error_reply(status == VIDX_NOT_FOUND ? 404
                            : is_client_error        ? 400
                                                     : 500,
                            take_error_message(status));
}
