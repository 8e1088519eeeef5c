/* Authentication for `serve`: a token, and the cookie that replaces it in a browser. */
#pragma once

#include "http/http.h"
#include "support/command.h"

/* Reads VIDX_TOKEN, or generates a token if that is unset or empty. */
vidx_status load_token(const char **token);

/* Accepts "Authorization: Bearer TOKEN", "/?token=TOKEN", and the cookie of set_login_cookie. */
bool is_authenticated(const char *token, const http_request *request);

/* Adds a Set-Cookie header to `reply` if `request` is for "/?token=TOKEN". */
void set_login_cookie(const char *token, const http_request *request, http_reply *reply);
