/* libcurl and libmicrohttpd would double the time that any command takes to start, so each is in a
 * module that is loaded on first use. */
#pragma once

#include <stdio.h>
#include <sys/types.h>
#include <vidx/types.h>

typedef struct http_response http_response;
struct http_response {
    long status;
    bool is_same_origin; /* as the call's URL */
    /* Returns null for an absent header. The value lasts until the next call. */
    const char *(*get_header)(const http_response *self, const char *name);
    void *connection;
};

typedef enum http_outcome {
    HTTP_COMPLETE,    /* an entire response arrived, whatever its status */
    HTTP_UNREACHABLE, /* no connection was made */
    HTTP_INTERRUPTED, /* the connection broke, or a download stalled */
    HTTP_FAILED,
} http_outcome;

typedef struct http_call {
    const char *url;
    const char *json;       /* the body of a POST; null for a download, which follows redirects */
    const char *bearer;     /* or null */
    const char *header;     /* an additional header line for a POST, or null */
    double timeout_seconds; /* in total for a POST; without progress for a download */
    uint64_t max_response_bytes;
    /* Receives the response body; for a download, only that of a success. Null means HEAD. */
    FILE *body;
    /* The size of `body`, for a download. It is truncated if the server ignores the range. */
    uint64_t resume_offset;
    bool (*progress)(void *user_data, const char *phase, uint64_t done,
                     uint64_t total); /* or null */
    const char *phase;
    /* If not null, called after each response, including redirects. */
    void (*on_response)(void *user_data, const http_response *response);
    void *user_data;

    /* Results. */
    http_outcome outcome;
    long status;
    double retry_after_seconds; /* negative unless the server named a delay */
    int write_error;            /* errno, if writing to `body` failed */
    char failure[256];
} http_call;

typedef struct http_client {
    /* Loopback hosts bypass proxies. */
    void (*perform)(http_call *call);
} http_client;

/* A newline in a token would start another header. */
static inline bool is_valid_bearer(const char *token) {
    while ((unsigned char)*token > ' ')
        token++;
    return !*token;
}

typedef struct http_request http_request;
struct http_request {
    const char *method, *path;
    const void *body;
    size_t length;
    /* These return null for an absent value. A query argument may contain null bytes. */
    const char *(*get_header)(const http_request *self, const char *name);
    const char *(*get_argument)(const http_request *self, size_t index, const char **value,
                                size_t *length);
    const char *(*get_cookie)(const http_request *self, const char *name);
    uid_t (*get_client_uid)(const http_request *self); /* (uid_t)-1 if unknown */
    void *connection;
};

typedef struct http_reply {
    unsigned status;
    const char *type;
    void *body; /* from malloc */
    size_t length;
    const char *header_name; /* of one additional header, or null */
    char header_value[128];
} http_reply;

typedef struct http_application {
    uint16_t port; /* on 127.0.0.1; 0 is replaced by a free one */
    unsigned thread_count;
    size_t max_upload_bytes, max_buffered_bytes; /* for one request; for all */
    const char *const *headers;                  /* for every reply: names and values, then null */
    void *user_data;
    /* Called before the body is read. A reply with status 0 accepts the request. */
    http_reply (*authorize)(void *user_data, const http_request *request);
    http_reply (*handle)(void *user_data, const http_request *request);
    http_reply (*make_error)(unsigned status, const char *cause);
} http_application;

typedef struct http_server {
    void *(*start)(http_application *application); /* null, with errno set, on failure */
    void (*stop)(void *daemon);
} http_server;

vidx_status load_http_client(const http_client **client);
vidx_status load_http_server(const http_server **server);
