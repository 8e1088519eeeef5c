/* Calls on a handle while another thread's first search is blocked in the backend's `open`. A call
 * that waits for that search never returns, so these tests fail by the watchdog's SIGALRM. */
#include "../support.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

constexpr unsigned WATCHDOG_SECONDS = 120;
constexpr size_t ITEM_COUNT = 3;
static const float vectors[ITEM_COUNT] = {0, 1, 2};
static const char *const names[ITEM_COUNT] = {"a", "b", "c"};

/* The observer cancels this thread's call when the count reaches 0. At 0 it never cancels. */
static thread_local int reports_until_cancellation;

typedef struct blocked_search {
    vidx_index *index;
    pthread_t thread;
    int test_socket, plugin_socket;
    vidx_status status;
    size_t hit_count;
} blocked_search;

static bool count_down_to_cancellation(void *, const char *, uint64_t, uint64_t) {
    return !reports_until_cancellation || --reports_until_cancellation;
}

static vidx_status count_hits(void *hit_count, const vidx_answer *result) {
    *(size_t *)hit_count += result->count;
    return VIDX_OK;
}

static vidx_status search_one_vector(vidx_index *index, size_t *hit_count) {
    vidx_queries queries = {.size = sizeof queries, .dimension = 1, .vectors = vectors, .count = 1};
    return vidx_search(index, &queries, nullptr, count_hits, hit_count, nullptr);
}

static void *run_first_search(void *argument) {
    blocked_search *search = argument;
    search->status = search_one_vector(search->index, &search->hit_count);
    return nullptr;
}

/* Returns when the thread is inside the `open` of test-blocking. */
static void start_blocked_search(blocked_search *search) {
    vidx_index *writer = create_index("loading", create_config("index.backend=test-blocking"));
    vidx_add_options options = {.size = sizeof options, .names = names, .name_count = ITEM_COUNT};
    ASSERT_OK(vidx_add_vectors(writer, vectors, ITEM_COUNT, 1, &options, nullptr));
    vidx_close(writer);

    int sockets[2] = {};
    char descriptor[16];
    CU_ASSERT_FATAL(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    snprintf(descriptor, sizeof descriptor, "%d", sockets[1]);
    setenv("VIDX_TEST_OPEN_SOCKET", descriptor, 1);
    alarm(WATCHDOG_SECONDS);
    *search = (blocked_search){.index = open_index("loading", nullptr),
                               .test_socket = sockets[0],
                               .plugin_socket = sockets[1]};
    vidx_observe(search->index, &(vidx_observer){.progress = count_down_to_cancellation});
    CU_ASSERT_FATAL(pthread_create(&search->thread, nullptr, run_first_search, search) == 0);
    CU_ASSERT(read(search->test_socket, &(char){}, 1) == 1);
}

/* Releases `open`. The first search, and a later one, must then succeed. */
static void finish_blocked_search(blocked_search *search) {
    close(search->test_socket);
    pthread_join(search->thread, nullptr);
    CU_ASSERT(search->status == VIDX_OK && search->hit_count == ITEM_COUNT);
    size_t hit_count = 0;
    CU_ASSERT(search_one_vector(search->index, &hit_count) == VIDX_OK && hit_count == ITEM_COUNT);
    alarm(0);
    vidx_close(search->index);
    unsetenv("VIDX_TEST_OPEN_SOCKET");
    close(search->plugin_socket);
}

static void test_count_and_names_do_not_wait() {
    blocked_search search;
    start_blocked_search(&search);
    uint64_t item_count = 0;
    char **actual_names = nullptr;
    CU_ASSERT(vidx_count(search.index, &item_count) == VIDX_OK && item_count == ITEM_COUNT);
    CU_ASSERT(vidx_names(search.index, (int64_t[]){1}, 1, &actual_names) == VIDX_OK &&
              strcmp(actual_names[0], names[1]) == 0);
    free((void *)actual_names);
    finish_blocked_search(&search);
}

static void test_waiting_search_can_be_cancelled() {
    blocked_search search;
    start_blocked_search(&search);
    size_t hit_count = 0;
    reports_until_cancellation = 3; /* the first report might precede the wait */
    CU_ASSERT_EQUAL(search_one_vector(search.index, &hit_count), VIDX_CANCELLED);
    CU_ASSERT(reports_until_cancellation == 0 && hit_count == 0);
    finish_blocked_search(&search);
}

CU_TestInfo loading_tests[] = {
    {"count and names do not wait for a backend's open", test_count_and_names_do_not_wait},
    {"a search that waits for a backend's open can be cancelled",
     test_waiting_search_can_be_cancelled},
    CU_TEST_INFO_NULL,
};
