/* Paths, bitmaps, string choices, Unicode spellings and the polled lock. */
#include "base/bitmap.h"
#include "base/call.h"
#include "base/paths.h"
#include "base/unicode.h"
#include "suites.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void test_common_prefix_ends_at_a_component() {
    CU_ASSERT_EQUAL(get_common_prefix_length("/a/bc/d", "/a/bc/e"), strlen("/a/bc"));
    CU_ASSERT_EQUAL(get_common_prefix_length("/a/b", "/a/bc"), strlen("/a"));
    CU_ASSERT_EQUAL(get_common_prefix_length("/a/b", "/a/b"), strlen("/a/b"));
    CU_ASSERT_EQUAL(get_common_prefix_length("/a", "/b"), 0);
    CU_ASSERT_EQUAL(get_common_prefix_length("/", "/"), 0);
}

static void test_joining_inverts_a_relative_path() {
    static const struct {
        const char *origin, *target, *relative;
    } cases[] = {
        {"/a/b", "/a/b", "."},      {"/a", "/a/b/c", "b/c"}, {"/a/b/c", "/a", "../.."},
        {"/a/b", "/a/bc", "../bc"}, {"/", "/a", "a"},        {"/a", "/", ".."},
    };
    SCOPED_ARENA(arena);
    const char *path;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_OK(make_relative_path(&arena, cases[i].origin, cases[i].target, &path));
        CU_ASSERT_STRING_EQUAL(path, cases[i].relative);
        ASSERT_OK(join_paths(&arena, cases[i].origin, cases[i].relative, &path));
        CU_ASSERT_STRING_EQUAL(path, cases[i].target);
    }
    ASSERT_OK(join_paths(&arena, "/a", "../../b/.//c/", &path));
    CU_ASSERT_STRING_EQUAL(path, "/b/c");
    ASSERT_OK(join_paths(&arena, "/a", "/b", &path));
    CU_ASSERT_STRING_EQUAL(path, "/b");
}

static void test_path_under_root() {
    static const struct {
        const char *directory, *expected_prefix;
    } cases[] = {
        {"root", ""},
        {"root/sub", "sub/"},
        {"root/outward-link", "outward-link/"},
        {"inward-link", "sub/"},
        {"root-sibling", nullptr},
    };
    SCOPED_ARENA(arena);
    CU_ASSERT_FATAL(!mkdir("root", 0777) && !mkdir("root/sub", 0777) &&
                    !mkdir("root-sibling", 0777));
    CU_ASSERT_FATAL(!symlink("../root-sibling", "root/outward-link") &&
                    !symlink("root/sub", "inward-link"));
    char *root;
    ASSERT_OK(resolve_path(&arena, "root", &root));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *prefix;
        ASSERT_OK(get_path_under_root(&arena, root, cases[i].directory, &prefix));
        CU_ASSERT(is_same_string(prefix, cases[i].expected_prefix));
    }
}

/* count_set_bits counts entire words, so it also detects a set bit after the last row. */
static void test_bitmaps_at_word_boundaries() {
    static const uint32_t row_counts[] = {1, 63, 64, 65, 128, 129};
    SCOPED_ARENA(arena);
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        uint32_t row_count = row_counts[i];
        CU_ASSERT_EQUAL(count_set_bits(nullptr, row_count), row_count);
        uint64_t *bitmap = bitmap_copy(&arena, nullptr, row_count);
        CU_ASSERT_FATAL(bitmap != nullptr);
        CU_ASSERT_EQUAL(count_set_bits(bitmap, row_count), row_count);
        bitmap_clear(bitmap, row_count - 1);
        CU_ASSERT_FALSE(vidx_has_row(bitmap, row_count - 1));
        CU_ASSERT_EQUAL(count_set_bits(bitmap_copy(&arena, bitmap, row_count), row_count),
                        row_count - 1);
    }
    CU_ASSERT_EQUAL(count_bitmap_words(0), 0);
    CU_ASSERT_EQUAL(count_bitmap_words(UINT32_MAX), (size_t)1 << 26);
}

static void test_choices_match_entirely_in_any_case() {
    CU_ASSERT_EQUAL(find_choice("ab|a|abc", "A"), 1);
    CU_ASSERT_EQUAL(find_choice("ab|a|abc", "aBc"), 2);
    CU_ASSERT_EQUAL(find_choice("ab|a|abc", "abcd"), -1);
    CU_ASSERT_EQUAL(find_choice("ab|a|abc", "ab|a"), -1);
    CU_ASSERT_EQUAL(find_choice("ab|a|abc", ""), -1);
    CU_ASSERT(has_suffix("a.tar.JPG", "png|jpg"));
    CU_ASSERT_FALSE(has_suffix("jpg", "png|jpg"));
    CU_ASSERT_FALSE(has_suffix("a.jpg/b", "png|jpg"));
}

static void test_normalization_composes_and_keeps_invalid_utf8() {
    SCOPED_ARENA(arena);
    const char *normalized;
    ASSERT_OK(normalize_string(&arena, "cafe\u0301", &normalized));
    CU_ASSERT_STRING_EQUAL(normalized, "caf\u00e9");
    ASSERT_OK(normalize_string(&arena, "e\u0301\xff", &normalized));
    CU_ASSERT_STRING_EQUAL(normalized, "e\u0301\xff");
}

/* `expected` ends with a null pointer, and its order does not matter. */
static void assert_next_spellings(const char **string, const char *const *expected) {
    SCOPED_ARENA(arena);
    string_list spellings;
    ASSERT_OK(list_cluster_spellings(&arena, string, &spellings));
    size_t expected_count = 0;
    for (; expected[expected_count]; expected_count++) {
        size_t match_count = 0;
        for (size_t i = 0; i < spellings.count; i++)
            match_count += is_same_string(spellings.strings[i], expected[expected_count]);
        CU_ASSERT_EQUAL(match_count, 1);
    }
    CU_ASSERT_EQUAL(spellings.count, expected_count);
}

static void test_spellings_of_each_grapheme_cluster() {
    const char *string = "ae\u0301\u1ec7\xff";
    assert_next_spellings(&string, (const char *[]){"a", nullptr});
    assert_next_spellings(&string, (const char *[]){"e\u0301", "\u00e9", nullptr});
    assert_next_spellings(&string, (const char *[]){"\u1ec7", "e\u0323\u0302", "\u1eb9\u0302",
                                                    "\u00ea\u0323", nullptr});
    assert_next_spellings(&string, (const char *[]){"\xff", nullptr});
    CU_ASSERT_STRING_EQUAL(string, "");
}

static bool request_cancellation(void *, const char *, uint64_t, uint64_t) {
    return false;
}

/* Returns VIDX_CANCELLED if it has to wait. */
static vidx_status try_polled_lock(polled_lock *lock) {
    static const vidx_observer observer = {.progress = request_cancellation};
    return acquire_polled_lock(lock, call_start(&(call_context){}, 1, VIDX_SCALAR, &observer));
}

static void *try_polled_lock_in_thread(void *lock) {
    return (void *)(intptr_t)try_polled_lock(lock);
}

static void test_polled_lock_excludes_threads_and_reentry() {
    polled_lock lock = 0;
    pthread_t thread;
    void *thread_status = nullptr;
    ASSERT_OK(try_polled_lock(&lock));
    ASSERT_STATUS(VIDX_BUSY, try_polled_lock(&lock));
    CU_ASSERT_FATAL(pthread_create(&thread, nullptr, try_polled_lock_in_thread, &lock) == 0);
    pthread_join(thread, &thread_status);
    CU_ASSERT_EQUAL((intptr_t)thread_status, VIDX_CANCELLED);
    lock = 0;
    ASSERT_OK(try_polled_lock(&lock));
}

static void test_polled_lock_is_free_in_a_forked_child() {
    polled_lock lock = 0;
    int wait_status = 1;
    ASSERT_OK(try_polled_lock(&lock));
    pid_t child = fork();
    if (child == 0)
        _exit(try_polled_lock(&lock));
    CU_ASSERT(waitpid(child, &wait_status, 0) == child && wait_status == 0);
    ASSERT_STATUS(VIDX_BUSY, try_polled_lock(&lock));
}

CU_TestInfo base_tests[] = {
    {"a common prefix ends at a component", test_common_prefix_ends_at_a_component},
    {"joining inverts a relative path", test_joining_inverts_a_relative_path},
    {"the path under a root", test_path_under_root},
    {"bitmaps at word boundaries", test_bitmaps_at_word_boundaries},
    {"choices and suffixes", test_choices_match_entirely_in_any_case},
    {"NFC normalization", test_normalization_composes_and_keeps_invalid_utf8},
    {"spellings of each grapheme cluster", test_spellings_of_each_grapheme_cluster},
    {"a polled lock excludes threads and reentry", test_polled_lock_excludes_threads_and_reentry},
    {CAN_FORK ? "a polled lock is free in a forked child" : nullptr,
     test_polled_lock_is_free_in_a_forked_child},
    CU_TEST_INFO_NULL,
};
