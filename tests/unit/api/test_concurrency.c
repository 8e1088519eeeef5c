/* Threads, processes and fork. */
#include "../support.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr int DIMENSION = 4;
constexpr int BATCH_SIZE = 20;
constexpr int ADD_COUNT = 25;

static const float origin[BATCH_SIZE * DIMENSION];

static size_t count_visible_items(vidx_index *index) {
    search_results results = run_search(
        index, (vidx_queries){.vectors = origin, .count = BATCH_SIZE, .dimension = DIMENSION},
        (vidx_search_options){.k = 1000000});
    free_search_results(results);
    return results.count / BATCH_SIZE;
}

static bool add_batch(vidx_index *index) {
    return vidx_add_vectors(index, origin, BATCH_SIZE, DIMENSION, nullptr, nullptr) == VIDX_OK;
}

typedef struct shared_state {
    vidx_index *index;
    atomic_bool is_finished;
    atomic_int failure_count;
} shared_state;

static void *read_until_finished(void *argument) {
    shared_state *state = argument;
    for (size_t before = 0, round = 0; !state->is_finished; round++) {
        vidx_index *private_index = nullptr;
        state->failure_count +=
            round % 2 && vidx_open("busy", VIDX_READ, nullptr, &private_index) != VIDX_OK;
        size_t item_count = count_visible_items(private_index ? private_index : state->index);
        state->failure_count += item_count % BATCH_SIZE != 0 || item_count < before;
        before = item_count;
        vidx_close(private_index);
    }
    return nullptr;
}

static void *add_batches(void *argument) {
    shared_state *state = argument;
    for (int i = 0; i < ADD_COUNT; i++)
        state->failure_count += !add_batch(state->index);
    return nullptr;
}

/* Each add spans several segments, and merging and retraining delete files that the readers use. */
static void test_readers_see_consistent_snapshots() {
    shared_state state = {
        .index = create_index("busy", create_config("index.backend=test-trained index.threads=3"))};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], nullptr, i < 2 ? add_batches : read_until_finished, &state);
    for (int i = 0; i < 4; i++) {
        state.is_finished = i >= 2;
        pthread_join(threads[i], nullptr);
    }
    CU_ASSERT_EQUAL(state.failure_count, 0);
    CU_ASSERT_EQUAL(count_visible_items(state.index), 2 * ADD_COUNT * BATCH_SIZE);
    ASSERT_OK(vidx_verify(state.index));
    vidx_close(state.index);
}

/* The parent closes its handle between the child's adds. If the child kept the inherited
 * connection, the parent would delete the WAL that the child then writes to. */
static void test_handle_is_usable_after_fork() {
    vidx_index *index = create_index("forked", create_config("index.backend=flat index.threads=4"));
    CU_ASSERT(add_batch(index) && count_visible_items(index) == BATCH_SIZE);
    int to_child[2] = {}, to_parent[2] = {}, status = 1;
    char token = 0;
    CU_ASSERT_FATAL(pipe(to_child) == 0 && pipe(to_parent) == 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool has_succeeded = count_visible_items(index) == BATCH_SIZE && add_batch(index);
        has_succeeded &= write(to_parent[1], &token, 1) == 1 && read(to_child[0], &token, 1) == 1;
        _exit(!(has_succeeded && add_batch(index)));
    }
    close(to_parent[1]);
    CU_ASSERT(read(to_parent[0], &token, 1) == 1);
    CU_ASSERT_EQUAL(count_visible_items(index), 2 * BATCH_SIZE);
    vidx_close(index);
    CU_ASSERT(write(to_child[1], &token, 1) == 1 && waitpid(child, &status, 0) == child &&
              status == 0);
    index = open_index("forked", nullptr);
    CU_ASSERT_EQUAL(count_visible_items(index), 3 * BATCH_SIZE);
    vidx_close(index);
}

static void test_child_does_not_remove_new_index() {
    vidx_index *index;
    int status = 1;
    ASSERT_OK(vidx_open("new", VIDX_WRITE_OR_CREATE, nullptr, &index));
    pid_t child = fork();
    if (child == 0) {
        vidx_close(index);
        _exit(0);
    }
    CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
    CU_ASSERT(add_batch(index));
    vidx_close(index);
}

static void test_snapshot_stays_at_its_commit() {
    vidx_index *index = create_index("snapshot", create_config("index.backend=flat")), *snapshot;
    vidx_add_options options = {sizeof options, .names = (const char *[]){"first"},
                                .name_count = 1};
    uint64_t removed_count;
    int64_t id = -1;
    ASSERT_OK(vidx_add_vectors(index, origin, 1, DIMENSION, &options, nullptr));
    ASSERT_OK(vidx_open_snapshot(index, true, &snapshot));
    ASSERT_OK(
        vidx_remove(index, &(vidx_selection){.names = options.names, .count = 1}, &removed_count));
    CU_ASSERT(add_batch(index));
    ASSERT_OK(vidx_ids(snapshot, options.names, 1, &id));
    CU_ASSERT(id == 0 && count_visible_items(snapshot) == 1 &&
              count_visible_items(index) == BATCH_SIZE);
    ASSERT_STATUS(VIDX_BAD_CONFIG, vidx_compact(snapshot));
    vidx_close(snapshot);
    vidx_close(index);
}

static bool request_cancellation(void *, const char *, uint64_t, uint64_t) {
    return false;
}

static void test_waiting_writer_times_out_or_is_cancelled() {
    vidx_index *default_timeout = create_index("locked", nullptr);
    vidx_index *zero_timeout = open_index("locked", create_config("index.lock_timeout=0"));
    CU_ASSERT(add_batch(default_timeout));
    int other_writer = open("locked", O_RDONLY);
    CU_ASSERT_FATAL(flock(other_writer, LOCK_EX) == 0);
    ASSERT_STATUS(VIDX_BUSY, vidx_compact(zero_timeout));
    vidx_observe(default_timeout, &(vidx_observer){.progress = request_cancellation});
    ASSERT_STATUS(VIDX_CANCELLED, vidx_compact(default_timeout));
    CU_ASSERT_EQUAL(count_visible_items(zero_timeout), BATCH_SIZE);
    close(other_writer);
    ASSERT_OK(vidx_compact(zero_timeout));
    vidx_close(default_timeout);
    vidx_close(zero_timeout);
}

static void *add_until_finished(void *argument) {
    shared_state *state = argument;
    while (!state->is_finished)
        state->failure_count += !add_batch(state->index);
    return nullptr;
}

/* Each round lets the other writer take the lock, which it releases only between adds. */
static void test_busy_writer_does_not_starve_others() {
    shared_state state = {.index = create_index("busy", create_config("index.backend=flat"))};
    uint64_t before, after, starved_count = 0;
    pthread_t writer;
    pthread_create(&writer, nullptr, add_until_finished, &state);
    for (int round = 0; round < ADD_COUNT; round++) {
        usleep(1000);
        ASSERT_OK(vidx_count(state.index, &before));
        CU_ASSERT(add_batch(state.index));
        ASSERT_OK(vidx_count(state.index, &after));
        starved_count += after - before > UINT64_C(4) * BATCH_SIZE;
    }
    state.is_finished = true;
    pthread_join(writer, nullptr);
    CU_ASSERT(state.failure_count == 0 && starved_count < ADD_COUNT / 2);
    vidx_close(state.index);
}

CU_TestInfo concurrency_tests[] = {
    {"a busy writer does not starve others", test_busy_writer_does_not_starve_others},
    {"readers see consistent snapshots", test_readers_see_consistent_snapshots},
    {"a waiting writer times out or is cancelled", test_waiting_writer_times_out_or_is_cancelled},
    {"a snapshot stays at its commit", test_snapshot_stays_at_its_commit},
    {CAN_FORK ? "a handle is usable after fork" : nullptr, test_handle_is_usable_after_fork},
    {"a child does not remove its parent's new index", test_child_does_not_remove_new_index},
    CU_TEST_INFO_NULL,
};
