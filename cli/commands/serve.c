#include "commands/commands.h"
#include "http/encoding.h"
#include "server/gallery.h"
#include "server/token.h"

#include <signal.h>
#include <unistd.h>

constexpr int DEFAULT_PORT = 8642;
constexpr int MAX_UPLOAD_BYTES = 64 << 20;
constexpr int MAX_BUFFERED_BYTES = 1 << 30;

enum { PORT, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    [PORT] = {"port", "N", "the default is 8642; 0 selects any free port"},
};

static const char *const headers[] = {
    "Content-Security-Policy",
    ("default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"),
    "Cross-Origin-Resource-Policy",
    "same-origin",
    "Referrer-Policy",
    "same-origin",
    "X-Content-Type-Options",
    "nosniff",
    nullptr,
};

static vidx_status serve_gallery(const invocation *call, uint16_t port, gallery *state) {
    const http_server *server;
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    TRY(load_http_server(&server));
    TRY(load_token(&state->token));
    TRY(index_source_open(&state->source, call->arguments.strings[0], call->config));
    pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr); /* before any thread starts */
    /* This also loads the model, so that the first text query does not wait for it. */
    vidx_status text_status = index_source_call(&state->source, check_text_search, nullptr);
    if (text_status != VIDX_OK)
        print_message("There is no search by text: %s", take_error_message(text_status));
    /* More threads than processors, so that a slow request blocks few others. */
    http_application application = {.port = port,
                                    .thread_count = 2 * (unsigned)sysconf(_SC_NPROCESSORS_ONLN),
                                    .max_upload_bytes = MAX_UPLOAD_BYTES,
                                    .max_buffered_bytes = MAX_BUFFERED_BYTES,
                                    .headers = headers,
                                    .user_data = state,
                                    .authorize = authorize_request,
                                    .handle = handle_request,
                                    .make_error = make_error_reply};
    void *daemon = server->start(&application);
    if (!daemon)
        return fail(VIDX_IO_ERROR, "cannot listen on port %u: %s; --port chooses another", port,
                    strerror(errno));
    print_message("Serving %s at http://127.0.0.1:%u/?token=%s until Ctrl-C.",
                  call->arguments.strings[0], application.port, percent_encode(state->token, ""));
    sigwait(&stop_signals, &(int){});
    server->stop(daemon);
    return VIDX_OK;
}

static vidx_status run(invocation *call) {
    uint64_t port = DEFAULT_PORT;
    TRY(parse_integer_option(call, PORT, 0, UINT16_MAX, &port));
    gallery state = {};
    vidx_status status = serve_gallery(call, (uint16_t)port, &state);
    index_source_close(&state.source);
    return status;
}

const command_spec serve_command = {
    .name = "serve",
    .usage = "INDEX [--port N]",
    .summary = "Browse and search an index of photos in a web browser",
    .details =
        "Serves one page and a read-only JSON API, to this machine only. Open the URL that it\n"
        "prints. Every request needs the token in that URL, which is VIDX_TOKEN or else random.",
    .examples = "  vidx serve photos.vidx\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {1, 1},
    .run = run,
};
