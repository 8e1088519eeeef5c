#include "http.h"
#include "loopback.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

constexpr int MAX_REDIRECTS = 8;

typedef struct transfer {
    http_call *call;
    CURL *curl;
    CURLU *first_url, *url; /* call->url, and the URL of the current request */
    uint64_t received_bytes;
} transfer;

static long get_status(const transfer *self) {
    long status = 0;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool is_redirect(const transfer *self) {
    return !self->call->json && get_status(self) / 100 == 3;
}

static bool write_body(transfer *self, const char *bytes, size_t length) {
    http_call *call = self->call;
    if (call->resume_offset && get_status(self) == 200) {
        call->resume_offset = 0;
        if (fseek(call->body, 0, SEEK_SET) != 0 || ftruncate(fileno(call->body), 0) != 0)
            return false;
    }
    return fwrite(bytes, 1, length, call->body) == length;
}

static size_t receive_body(char *bytes, size_t size, size_t count, void *user_data) {
    transfer *self = user_data;
    self->received_bytes += size * count;
    if (self->received_bytes > self->call->max_response_bytes)
        return 0;
    bool is_content = self->call->json || get_status(self) == 200 || get_status(self) == 206;
    if (!is_content || write_body(self, bytes, size * count))
        return count;
    self->call->write_error = errno;
    return 0;
}

static int report_progress(void *user_data, curl_off_t total, curl_off_t done, curl_off_t,
                           curl_off_t) {
    const http_call *call = user_data;
    return !call->progress(nullptr, call->phase, call->resume_offset + done,
                           total ? call->resume_offset + total : 0);
}

static const char *get_header(const http_response *response, const char *name) {
    struct curl_header *header;
    return curl_easy_header(response->connection, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : nullptr;
}

/* Returns -1 unless all of `text` is a non-negative number. */
static double parse_delay(const char *text) {
    if (!text)
        return -1;
    char *end;
    double delay = strtod(text, &end);
    return delay >= 0 && end != text && !*end ? delay : -1;
}

/* Reads retry-after-ms (Azure, OpenAI), Retry-After, or RateLimit (Hugging Face). */
static double read_retry_delay(const http_response *response) {
    double milliseconds = parse_delay(get_header(response, "retry-after-ms"));
    if (milliseconds >= 0)
        return milliseconds / 1000;
    const char *value = get_header(response, "Retry-After");
    if (parse_delay(value) >= 0)
        return parse_delay(value);
    time_t date = value ? curl_getdate(value, nullptr) : -1, now = time(nullptr);
    if (date >= 0)
        return date > now ? difftime(date, now) : 0;
    char digits[10];
    value = response->status == 429 ? get_header(response, "RateLimit") : nullptr;
    /* The time until the quota is reset is rounded down. */
    return value && sscanf(value, "%*[^;]; r = 0 ; t = %9[0-9]", digits) == 1
               ? parse_delay(digits) + 1
               : -1;
}

static void configure_transfer(CURL *curl, http_call *call, struct curl_slist *headers) {
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "vidx");
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, call->failure);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, report_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, call);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)!call->progress);
    if (call->json) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->json);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(call->timeout_seconds * 1000));
    } else {
        char range[24];
        snprintf(range, sizeof range, "%" PRIu64 "-", call->resume_offset);
        curl_easy_setopt(curl, CURLOPT_RANGE, call->resume_offset ? range : nullptr);
        curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!call->body);
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)call->timeout_seconds);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)call->timeout_seconds);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    }
}

static bool has_equal_part(CURLU *left, CURLU *right, CURLUPart part) {
    char *left_value = nullptr, *right_value = nullptr;
    bool is_equal = curl_url_get(left, part, &left_value, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                    curl_url_get(right, part, &right_value, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                    strcasecmp(left_value, right_value) == 0;
    curl_free(left_value);
    curl_free(right_value);
    return is_equal;
}

static void copy_part(CURLU *source, CURLU *target, CURLUPart part) {
    char *value;
    if (curl_url_get(source, part, &value, 0) != CURLUE_OK)
        return;
    curl_url_set(target, part, value, 0);
    curl_free(value);
}

static bool has_first_origin(const transfer *self) {
    return has_equal_part(self->first_url, self->url, CURLUPART_SCHEME) &&
           has_equal_part(self->first_url, self->url, CURLUPART_HOST) &&
           has_equal_part(self->first_url, self->url, CURLUPART_PORT);
}

static bool has_user_name(CURLU *url) {
    char *name = nullptr;
    bool exists = curl_url_get(url, CURLUPART_USER, &name, 0) == CURLUE_OK;
    curl_free(name);
    return exists;
}

/* The bearer token, and any user name and password in call->url, go only to that URL's origin. A
 * download prefers the latter, which are explicit, to a token that may come from a file. */
static void set_credentials(const transfer *self) {
    bool is_same_origin = has_first_origin(self);
    bool uses_bearer = is_same_origin && (self->call->json || !has_user_name(self->first_url));
    const char *bearer = uses_bearer ? self->call->bearer : nullptr;
    curl_easy_setopt(self->curl, CURLOPT_HTTPAUTH, bearer ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(self->curl, CURLOPT_XOAUTH2_BEARER, bearer);
    if (is_same_origin) {
        copy_part(self->first_url, self->url, CURLUPART_USER);
        copy_part(self->first_url, self->url, CURLUPART_PASSWORD);
    }
}

/* Sets *route to a CURLOPT_CONNECT_TO list if the host is loopback. The list omits a trailing dot,
 * with which "localhost." would be resolved through DNS. */
static CURLcode find_loopback_route(CURLU *url, struct curl_slist **route) {
    char *host, entry[NI_MAXHOST];
    *route = nullptr;
    CURLUcode code = curl_url_get(url, CURLUPART_HOST, &host, 0);
    if (code != CURLUE_OK) /* libcurl rejects a URL without a host, and names its scheme */
        return code == CURLUE_NO_HOST ? CURLE_OK : CURLE_OUT_OF_MEMORY;
    size_t length = strlen(host);
    if (length && host[length - 1] == '.')
        host[length - 1] = '\0';
    snprintf(entry, sizeof entry, "::%s:", host);
    host[strcspn(host, "]")] = '\0';
    bool is_loopback = is_loopback_host(host + (*host == '['));
    curl_free(host);
    if (!is_loopback)
        return CURLE_OK;
    *route = curl_slist_append(nullptr, entry);
    return *route ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

static CURLcode send_request(transfer *self) {
    struct curl_slist *route;
    char *url = nullptr;
    CURLcode code = find_loopback_route(self->url, &route);
    set_credentials(self);
    curl_url_get(self->url, CURLUPART_URL, &url, 0);
    curl_easy_setopt(self->curl, CURLOPT_URL, url);
    curl_easy_setopt(self->curl, CURLOPT_CONNECT_TO, route);
    self->received_bytes = 0;
    /* "" disables proxies, and null selects those of the environment. */
    if (code == CURLE_OK)
        code = curl_easy_setopt(self->curl, CURLOPT_PROXY, route ? "" : nullptr);
    if (code == CURLE_OK)
        code = curl_easy_perform(self->curl);
    curl_slist_free_all(route);
    curl_free(url);
    http_response response = {get_status(self), has_first_origin(self), get_header, self->curl};
    self->call->status = response.status;
    self->call->retry_after_seconds = read_retry_delay(&response);
    if (response.status && self->call->on_response)
        self->call->on_response(self->call->user_data, &response);
    return code;
}

/* CURLOPT_FOLLOWLOCATION would apply the first URL's proxy setting to every redirect. */
static CURLcode follow_redirects(transfer *self) {
    if (curl_url_set(self->url, CURLUPART_URL, self->call->url,
                     CURLU_GUESS_SCHEME | CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK)
        return CURLE_URL_MALFORMAT;
    self->first_url = curl_url_dup(self->url);
    if (!self->first_url)
        return CURLE_OUT_OF_MEMORY;
    for (int redirect_count = 0; redirect_count <= MAX_REDIRECTS; redirect_count++) {
        const char *location = nullptr;
        CURLcode code = send_request(self);
        curl_easy_getinfo(self->curl, CURLINFO_REDIRECT_URL, &location);
        if (code != CURLE_OK || !is_redirect(self) || !location)
            return code;
        if (curl_url_set(self->url, CURLUPART_URL, location, CURLU_ALLOW_SPACE | CURLU_URLENCODE) !=
            CURLUE_OK)
            return CURLE_URL_MALFORMAT;
    }
    return CURLE_TOO_MANY_REDIRECTS;
}

static http_outcome classify_result(const transfer *self, CURLcode code) {
    curl_off_t connect_microseconds = 0;
    switch (code) {
    case CURLE_OK:
        return HTTP_COMPLETE;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        return HTTP_UNREACHABLE;
    case CURLE_OPERATION_TIMEDOUT:
        curl_easy_getinfo(self->curl, CURLINFO_CONNECT_TIME_T, &connect_microseconds);
        return self->call->json       ? HTTP_FAILED
               : connect_microseconds ? HTTP_INTERRUPTED
                                      : HTTP_UNREACHABLE;
    case CURLE_GOT_NOTHING:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
        return HTTP_INTERRUPTED;
    default:
        return HTTP_FAILED;
    }
}

static void perform_call(http_call *call) {
    static_assert(sizeof call->failure >= CURL_ERROR_SIZE, "libcurl writes its message there");
    CURL *curl = curl_easy_init();
    transfer self = {.call = call, .curl = curl, .url = curl_url()};
    struct curl_slist *headers = curl_slist_append(nullptr, "Content-Type: application/json");
    CURLcode code = CURLE_OUT_OF_MEMORY;
    *call->failure = '\0';
    call->status = 0;
    call->retry_after_seconds = -1;
    if (curl && headers && self.url &&
        (!call->header || curl_slist_append(headers, call->header))) {
        configure_transfer(curl, call, headers);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, &self);
        code = follow_redirects(&self);
    }
    call->outcome = classify_result(&self, code);
    curl_easy_cleanup(curl);
    curl_url_cleanup(self.first_url);
    curl_url_cleanup(self.url);
    curl_slist_free_all(headers);
    if (self.received_bytes > call->max_response_bytes)
        snprintf(call->failure, sizeof call->failure,
                 "the reply is over the limit of %" PRIu64 " bytes", call->max_response_bytes);
    else if (!*call->failure)
        snprintf(call->failure, sizeof call->failure, "%s", curl_easy_strerror(code));
}

VIDX_EXPORT const http_client vidx_http = {perform_call};
