/* Readers in threads and processes, while others replace items, compact and rebuild. */
#include "../support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* A group's items are always replaced together, by vectors whose norm is the group's version. */
constexpr int GROUP_COUNT = 20;
constexpr int GROUP_SIZE = 15;
constexpr int ITEM_COUNT = GROUP_COUNT * GROUP_SIZE;
constexpr int DIMENSION = 4;
constexpr int ROUND_COUNT = 12;

typedef struct shared_state {
    vidx_index *index;
    atomic_int acknowledged_versions[GROUP_COUNT];
    atomic_int failure_count, snapshot_count;
    atomic_bool is_finished;
} shared_state;

static bool replace_item_group(vidx_index *index, int item_group, int version) {
    float vectors[GROUP_SIZE][DIMENSION] = {{0}};
    int64_t ids[GROUP_SIZE];
    for (int i = 0; i < GROUP_SIZE; i++) {
        vectors[i][i % DIMENSION] = (float)version;
        ids[i] = item_group * GROUP_SIZE + i;
    }
    vidx_add_options options = {sizeof options, .replace = true, .ids = ids,
                                .id_count = GROUP_SIZE};
    return vidx_add_vectors(index, vectors[0], GROUP_SIZE, DIMENSION, &options, nullptr) == VIDX_OK;
}

/* Each item must occur once, and each group at one version, no older than the acknowledged one. */
static bool is_snapshot_consistent(shared_state *state, vidx_index *index) {
    static const float origin[DIMENSION];
    double min_scores[GROUP_COUNT], group_scores[GROUP_COUNT] = {};
    bool is_seen[ITEM_COUNT] = {};
    for (int item_group = 0; item_group < GROUP_COUNT; item_group++)
        min_scores[item_group] = pow(state->acknowledged_versions[item_group], 2);
    search_results results =
        run_search(index, (vidx_queries){.vectors = origin, .count = 1, .dimension = DIMENSION},
                   (vidx_search_options){.k = 1000000});
    bool is_consistent = results.count == ITEM_COUNT;
    for (const vidx_hit *hit = results.hits; is_consistent && hit < results.hits + results.count;
         hit++) {
        int64_t item_group = hit->id / GROUP_SIZE;
        is_consistent = !is_seen[hit->id] && hit->score >= min_scores[item_group] &&
                        (group_scores[item_group] == 0 || group_scores[item_group] == hit->score);
        is_seen[hit->id] = true;
        group_scores[item_group] = hit->score;
    }
    free_search_results(results);
    return is_consistent;
}

static void *read_until_finished(void *argument) {
    shared_state *state = argument;
    for (int round = 0; !state->is_finished; round++) {
        vidx_index *private_index = nullptr;
        state->failure_count +=
            round % 8 == 0 && vidx_open("shared", VIDX_READ, nullptr, &private_index) != VIDX_OK;
        state->failure_count +=
            !is_snapshot_consistent(state, private_index ? private_index : state->index);
        state->failure_count += round % 64 == 0 && vidx_verify(state->index) != VIDX_OK;
        state->snapshot_count++;
        vidx_close(private_index);
        usleep(200); /* there may be only one processor */
    }
    return nullptr;
}

static void *replace_until_finished(void *argument) {
    shared_state *state = argument;
    for (uint64_t round = 0; !state->is_finished; round++) {
        int item_group = (int)(vidx_scramble(round) % GROUP_COUNT),
            next_version = state->acknowledged_versions[item_group] + 1;
        state->failure_count += !replace_item_group(state->index, item_group, next_version);
        state->acknowledged_versions[item_group] = next_version;
    }
    return nullptr;
}

static void compact_and_rebuild(shared_state *state) {
    static const char *const backends[] = {
        "index.backend=buffer-merge buffer-merge.main=ivfpq ivfpq.nlist=4",
        "index.backend=hn-exact",
        "index.backend=buffer-merge buffer-merge.main=flat buffer-merge.merge_threshold=40",
    };
    int total_snapshot_count = 0;
    for (int round = 0; round < ROUND_COUNT; round++) {
        vidx_config *config = create_config("%s", backends[round % COUNT_OF(backends)]);
        state->failure_count += vidx_rebuild(state->index, config) != VIDX_OK;
        vidx_config_free(config);
        int before = state->snapshot_count;
        for (int wait_count = 0; state->snapshot_count < before + 20 && wait_count < 2000;
             wait_count++)
            usleep(1000);
        total_snapshot_count += state->snapshot_count - before;
        state->failure_count += vidx_compact(state->index) != VIDX_OK;
    }
    /* The loop waits for 20 per round. This bound is far lower, so only blocked readers fail. */
    CU_ASSERT(total_snapshot_count >= ROUND_COUNT);
}

static void run_workers(bool uses_processes) {
    void *(*const workers[])(void *) = {read_until_finished, read_until_finished,
                                        replace_until_finished};
    shared_state *state =
        mmap(nullptr, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CU_ASSERT_FATAL(state != MAP_FAILED);
    state->index = create_index("shared", create_config("index.threads=3"));
    for (int item_group = 0; item_group < GROUP_COUNT; item_group++) {
        CU_ASSERT(replace_item_group(state->index, item_group, 1));
        state->acknowledged_versions[item_group] = 1;
    }
    pthread_t threads[COUNT_OF(workers)];
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        if (!uses_processes) {
            pthread_create(&threads[i], nullptr, workers[i], state);
        } else if (fork() == 0) {
            alarm(300);
            _exit(workers[i](state) != nullptr);
        }
    }
    compact_and_rebuild(state);
    state->is_finished = true;
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        int status = 0;
        CU_ASSERT(uses_processes ? wait(&status) > 0 && status == 0
                                 : !pthread_join(threads[i], nullptr));
    }
    CU_ASSERT_EQUAL(state->failure_count, 0);
    CU_ASSERT(is_snapshot_consistent(state, state->index));
    ASSERT_OK(vidx_verify(state->index));
    vidx_close(state->index);
    munmap(state, sizeof *state);
}

static void test_threads_see_consistent_snapshots() {
    run_workers(false);
}

static void test_processes_see_consistent_snapshots() {
    run_workers(true);
}

CU_TestInfo snapshot_tests[] = {
    {"threads see consistent snapshots during compactions and rebuilds",
     test_threads_see_consistent_snapshots},
    {CAN_FORK ? "processes see consistent snapshots" : nullptr,
     test_processes_see_consistent_snapshots},
    CU_TEST_INFO_NULL,
};
