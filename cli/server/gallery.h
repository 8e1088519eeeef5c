/* The routes of `serve`: the callbacks of http_application, with a gallery as user_data. */
#pragma once

#include "http/http.h"
#include "llm/index_source.h"

typedef struct gallery {
    index_source source;
    const char *token;
} gallery;

/* An index_callback that succeeds if the index supports text queries. Loads the model. */
vidx_status check_text_search(index_handle *handle, void *);

http_reply authorize_request(void *user_data, const http_request *request);
http_reply handle_request(void *user_data, const http_request *request);
http_reply make_error_reply(unsigned status, const char *cause);
