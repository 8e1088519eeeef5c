#include "catalog/vfs_descriptor.h"

#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct idle_descriptor {
    lock_descriptor *file;
    struct idle_descriptor *next;
} idle_descriptor;

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static idle_descriptor *idle_descriptors;

static lock_descriptor *remove_entry(idle_descriptor **link) {
    idle_descriptor *entry = *link;
    lock_descriptor *file = entry->file;
    *link = entry->next;
    free(entry);
    return file;
}

static bool is_reusable(int descriptor, const char *path, int flags) {
    struct stat opened, at_path;
    return fstat(descriptor, &opened) == 0 && stat(path, &at_path) == 0 &&
           opened.st_dev == at_path.st_dev && opened.st_ino == at_path.st_ino &&
           (fcntl(descriptor, F_GETFL) & O_ACCMODE) == (flags & O_ACCMODE);
}

lock_descriptor *vfs_descriptor_open(const char *path, int flags, const char *template_path) {
    lock_fork_safe(&list_mutex);
    idle_descriptor **link = &idle_descriptors;
    while (*link && !is_reusable((*link)->file->descriptor, path, flags))
        link = &(*link)->next;
    lock_descriptor *file = *link ? remove_entry(link) : nullptr;
    unlock_fork_safe(&list_mutex);
    if (file)
        return file;
    bool has_template = template_path && (flags & O_CREAT);
    file = lock_descriptor_open(path, flags | O_NOFOLLOW, has_template ? 0600 : 0644);
    struct stat status;
    if (file && has_template && fstat(file->descriptor, &status) == 0 && !status.st_size)
        copy_permissions(template_path, file->descriptor);
    return file;
}

/* Returns an idle descriptor of a file that is no longer locked, or nullptr. */
static lock_descriptor *remove_unlocked_descriptor() {
    lock_fork_safe(&list_mutex);
    idle_descriptor **link = &idle_descriptors;
    while (*link && get_range_lock((*link)->file, 0, 0) != F_UNLCK)
        link = &(*link)->next;
    lock_descriptor *file = *link ? remove_entry(link) : nullptr;
    unlock_fork_safe(&list_mutex);
    return file;
}

void vfs_descriptor_close(lock_descriptor *file, bool has_foreign_connection) {
    set_range_lock(file, F_UNLCK, 0, 0);
    for (lock_descriptor *unlocked; (unlocked = remove_unlocked_descriptor());)
        lock_descriptor_close(unlocked);
    idle_descriptor *entry = has_foreign_connection ? malloc(sizeof *entry) : nullptr;
    if (!entry) {
        lock_descriptor_close(file);
        return;
    }
    lock_fork_safe(&list_mutex);
    *entry = (idle_descriptor){file, idle_descriptors};
    idle_descriptors = entry;
    unlock_fork_safe(&list_mutex);
}
