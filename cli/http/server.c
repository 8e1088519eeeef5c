#include "http.h"
#include "peer.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vidx/bytes.h>

constexpr unsigned IDLE_TIMEOUT_SECONDS = 60;
constexpr unsigned MAX_CONNECTIONS = 1000;

/* The bytes in all upload buffers. A declared length is not counted, so that a stalled client
 * cannot deny the budget to others. */
static atomic_size_t buffered_bytes;

typedef struct upload {
    size_t declared_length, length, capacity;
    char *bytes;
    bool is_discarded;
} upload;

static const char *get_header(const http_request *self, const char *name) {
    return MHD_lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

static const char *get_cookie(const http_request *self, const char *name) {
    return MHD_lookup_connection_value(self->connection, MHD_COOKIE_KIND, name);
}

static uid_t get_client_uid(const http_request *self) {
    return get_peer_uid(
        MHD_get_connection_info(self->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
}

typedef struct argument_search {
    size_t skip_count, length;
    const char *name, *value;
} argument_search;

static enum MHD_Result visit_argument(void *user_data, enum MHD_ValueKind, const char *name, size_t,
                                      const char *value, size_t length) {
    argument_search *search = user_data;
    if (search->skip_count--)
        return MHD_YES;
    *search = (argument_search){0, length, name, value ? value : ""};
    return MHD_NO;
}

static const char *get_argument(const http_request *self, size_t index, const char **value,
                                size_t *length) {
    argument_search search = {.skip_count = index};
    MHD_get_connection_values_n(self->connection, MHD_GET_ARGUMENT_KIND, visit_argument, &search);
    *value = search.value;
    *length = search.length;
    return search.name;
}

static enum MHD_Result send_reply(const http_application *application,
                                  struct MHD_Connection *connection, http_reply reply) {
    struct MHD_Response *response =
        reply.body
            ? MHD_create_response_from_buffer_with_free_callback(reply.length, reply.body, free)
            : nullptr;
    if (!response) {
        free(reply.body);
        return MHD_NO;
    }
    bool has_headers = MHD_add_response_header(response, "Content-Type", reply.type);
    for (const char *const *pair = application->headers; *pair; pair += 2)
        has_headers &= MHD_add_response_header(response, pair[0], pair[1]);
    if (reply.header_name)
        has_headers &= MHD_add_response_header(response, reply.header_name, reply.header_value);
    enum MHD_Result result =
        has_headers ? MHD_queue_response(connection, reply.status, response) : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

/* A body's length must be declared, so that one that is too long is rejected before it is read. */
static http_reply begin_request(const http_application *application, const http_request *request,
                                upload **body) {
    http_reply reply = application->authorize(application->user_data, request);
    const char *content_length = get_header(request, "Content-Length");
    unsigned long long length = content_length ? strtoull(content_length, nullptr, 10) : 0;
    if (reply.status)
        return reply;
    if (get_header(request, "Transfer-Encoding"))
        return application->make_error(MHD_HTTP_LENGTH_REQUIRED,
                                       "an upload needs a Content-Length");
    if (length > application->max_upload_bytes) {
        char cause[64];
        snprintf(cause, sizeof cause, "an upload may have at most %zu MiB",
                 application->max_upload_bytes >> 20);
        return application->make_error(413, cause);
    }
    *body = malloc(sizeof **body);
    if (!*body)
        return application->make_error(MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory");
    **body = (upload){.declared_length = length};
    return reply;
}

static void discard_upload(upload *body) {
    buffered_bytes -= body->length;
    free(body->bytes);
    *body = (upload){.is_discarded = true};
}

static bool grow_upload(upload *body, size_t min_capacity) {
    if (min_capacity <= body->capacity)
        return true;
    body->capacity = vidx_max(min_capacity, vidx_min(2 * body->capacity, body->declared_length));
    char *bytes = realloc(body->bytes, body->capacity);
    if (bytes)
        body->bytes = bytes;
    return bytes != nullptr;
}

/* libmicrohttpd cannot respond in the middle of a body, so an upload that exceeds the budget is
 * discarded and gets its 503 at the end. */
static void append_upload(const http_application *application, upload *body, const char *chunk,
                          size_t length) {
    if (body->is_discarded)
        return;
    size_t offset = body->length;
    body->length += length;
    if (atomic_fetch_add(&buffered_bytes, length) + length <= application->max_buffered_bytes &&
        grow_upload(body, body->length))
        memcpy(body->bytes + offset, chunk, length);
    else
        discard_upload(body);
}

/* Called for the headers, for each chunk of the body, and once more at the end. */
static enum MHD_Result handle_event(void *user_data, struct MHD_Connection *connection,
                                    const char *path, const char *method, const char *,
                                    const char *chunk, size_t *chunk_length, void **state) {
    const http_application *application = user_data;
    http_request request = {.method = method,
                            .path = path,
                            .get_header = get_header,
                            .get_argument = get_argument,
                            .get_cookie = get_cookie,
                            .get_client_uid = get_client_uid,
                            .connection = connection};
    upload *body = *state;
    if (!body) {
        http_reply reply = begin_request(application, &request, (upload **)state);
        return reply.status ? send_reply(application, connection, reply) : MHD_YES;
    }
    if (*chunk_length) {
        append_upload(application, body, chunk, *chunk_length);
        *chunk_length = 0;
        return MHD_YES;
    }
    if (body->is_discarded)
        return send_reply(application, connection,
                          application->make_error(MHD_HTTP_SERVICE_UNAVAILABLE,
                                                  "too many uploads at once; try again"));
    request.body = body->bytes ? body->bytes : ""; /* null would let a tool take a path instead */
    request.length = body->length;
    return send_reply(application, connection,
                      application->handle(application->user_data, &request));
}

static void end_request(void *, struct MHD_Connection *, void **state,
                        enum MHD_RequestTerminationCode) {
    upload *body = *state;
    if (body)
        discard_upload(body);
    free(body);
    *state = nullptr;
}

/* libmicrohttpd could bind the socket, but would lose the errno of a failure. */
static int listen_on_loopback(uint16_t *port) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return -1;
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(listener, (struct sockaddr *)&address, length) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0) {
        close(listener);
        return -1;
    }
    *port = ntohs(address.sin_port);
    return listener;
}

static void *start_server(http_application *application) {
    int listener = listen_on_loopback(&application->port);
    if (listener < 0)
        return nullptr;
    return MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD, application->port, nullptr, nullptr,
                            handle_event, application, MHD_OPTION_LISTEN_SOCKET, listener,
                            MHD_OPTION_THREAD_POOL_SIZE, application->thread_count,
                            MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
                            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_SECONDS,
                            MHD_OPTION_NOTIFY_COMPLETED, end_request, nullptr, MHD_OPTION_END);
}

static void stop_server(void *daemon) {
    MHD_stop_daemon(daemon);
}

VIDX_EXPORT const http_server vidx_http = {start_server, stop_server};
