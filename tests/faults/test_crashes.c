/* After each call that changes the disk, the index is copied as a kill would leave it. After each
 * sync, it is copied as a power failure would: with only the bytes and the names that were synced.
 */
#include "inject.h"
#include "scenarios.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr int PATH_BYTES = 512;

static int kill_count, power_failure_count;

#define FORMAT_PATH(name, ...)                                                                     \
    char name[PATH_BYTES];                                                                         \
    snprintf(name, sizeof(name), __VA_ARGS__)

/* "synced" has a file for each inode: a file's bytes, or a line for each of a directory's entries.
 * Every inode that it mentions is held open, so that no later file gets its number. */
static int held_descriptors[4096];
static size_t held_count;

static unsigned long retain_inode(const char *path, bool *is_directory) {
    struct stat status = {};
    CU_ASSERT_FATAL(held_count < COUNT_OF(held_descriptors));
    held_descriptors[held_count] = open(path, O_PATH | O_CLOEXEC);
    CU_ASSERT_FATAL(held_descriptors[held_count] >= 0);
    CU_ASSERT_FATAL(fstat(held_descriptors[held_count++], &status) == 0);
    *is_directory = S_ISDIR(status.st_mode);
    return status.st_ino;
}

static void record_synced_state(const char *path) {
    bool is_directory;
    FORMAT_PATH(record, "synced/%lu", retain_inode(path, &is_directory));
    if (!is_directory) {
        copy_file(path, record);
        return;
    }
    DIR *directory = opendir(path);
    FILE *list = fopen(record, "w");
    CU_ASSERT_FATAL(directory && list);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        FORMAT_PATH(entry_path, "%.200s/%s", path, entry->d_name);
        unsigned long inode = retain_inode(entry_path, &is_directory);
        fprintf(list, "%lu %c %s\n", inode, is_directory ? 'd' : 'f', entry->d_name);
    }
    closedir(directory);
    fclose(list);
}

static int record_entry(const char *path, const struct stat *, int, struct FTW *) {
    record_synced_state(path);
    return 0;
}

static void restore_synced_state(const char *inode, bool is_directory, const char *path) {
    FORMAT_PATH(record, "synced/%s", inode);
    bool was_synced = access(record, F_OK) == 0;
    if (!is_directory) {
        copy_file(was_synced ? record : "/dev/null", path);
        return;
    }
    CU_ASSERT(mkdir(path, 0777) == 0);
    FILE *list = was_synced ? fopen(record, "r") : nullptr;
    char number[32], type, name[100];
    while (list && fscanf(list, "%31s %c %99s", number, &type, name) == 3) {
        FORMAT_PATH(entry_path, "%.400s/%s", path, name);
        restore_synced_state(number, type == 'd', entry_path);
    }
    if (list)
        fclose(list);
}

static void save_power_failure_image() {
    struct stat status = {};
    stat("work", &status);
    FORMAT_PATH(root, "%lu", (unsigned long)status.st_ino);
    FORMAT_PATH(image, "images/power-failure-%d", power_failure_count++);
    restore_synced_state(root, true, image);
}

static void save_crash_image(int synced_descriptor) {
    if (synced_descriptor < 0) {
        FORMAT_PATH(image, "images/kill-%d", kill_count++);
        copy_tree("work", image);
        return;
    }
    FORMAT_PATH(path, "/proc/self/fd/%d", synced_descriptor);
    record_synced_state(path);
    save_power_failure_image();
}

static void check_images(const fixture *test_fixture, const char *kind, int count) {
    for (int i = 0; i < count; i++) {
        FORMAT_PATH(image, "images/%s-%d", kind, i);
        vidx_index *index;
        const char *error = vidx_open(image, VIDX_WRITE, nullptr, &index) == VIDX_OK
                                ? check_recovery(test_fixture, index, i == count - 1)
                                : vidx_last_error();
        if (error)
            fprintf(stderr, "%s, %s %d of %d: %s\n", test_fixture->scenario->name, kind, i, count,
                    error);
        CU_ASSERT_PTR_NULL(error);
        vidx_close(index);
    }
}

static void test_crash_at_every_point() {
    int total_kill_count = 0, total_power_failure_count = 0;
    for (size_t i = 0; i < scenario_count; i++) {
        fixture test_fixture = create_fixture(&scenarios[i]);
        copy_tree("start", "work");
        CU_ASSERT_FATAL(mkdir("synced", 0777) == 0 && mkdir("images", 0777) == 0);
        CU_ASSERT_FATAL(symlink("../texts", "images/texts") == 0); /* an image's root */
        nftw("work", record_entry, 8, FTW_PHYS);
        vidx_index *index = open_index("work", create_config("index.threads=1"));
        kill_count = power_failure_count = 0;
        disk_change_callback = save_crash_image;
        vidx_status status = test_fixture.scenario->run_operation(index);
        disk_change_callback = nullptr;
        ASSERT_OK(status);
        save_crash_image(-1); /* the last of each kind is the state at acknowledgement */
        save_power_failure_image();
        vidx_close(index);
        check_images(&test_fixture, "kill", kill_count);
        check_images(&test_fixture, "power-failure", power_failure_count);
        CU_ASSERT(kill_count > 1 && power_failure_count > 1);
        total_kill_count += kill_count;
        total_power_failure_count += power_failure_count;
        while (held_count)
            close(held_descriptors[--held_count]);
        remove_tree("synced");
        remove_tree("images");
    }
    printf("%d kills and %d power failures, ", total_kill_count, total_power_failure_count);
}

CU_TestInfo crash_tests[] = {
    {"a kill or a power failure at any point", test_crash_at_every_point},
    CU_TEST_INFO_NULL,
};
