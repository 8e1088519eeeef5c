/* This program interposes some functions of libc and SQLite, to count the calls that libvidx and
 * SQLite make and to fail one of them. No sync reaches the disk. */
#pragma once

#include <stdint.h>

typedef enum fault_kind {
    NO_FAULT,
    FAULT_WRITE,           /* to a file */
    FAULT_SYNC,            /* of a file or a directory */
    FAULT_DIRECTORY_SYNC,  /* only of a directory, and only by libvidx */
    FAULT_DIRECTORY_ENTRY, /* link, rename, mkdir or unlink */
    FAULT_ALLOCATION,
    FAULT_THREAD,
    FAULT_SQLITE,
} fault_kind;

/* Fails the call of `kind` that follows `skip_count` others, and with `is_persistent` all later
 * ones. */
void fault_arm(fault_kind kind, int64_t skip_count, bool is_persistent);

/* Returns whether a call failed since fault_arm. */
bool fault_disarm();

/* Of the allocations within SQLite's statements, only one in this many counts, and can fail. */
extern int64_t sqlite_allocation_stride;

int64_t count_live_allocations();

/* Called, unless null, after each call that changes the disk. `synced_descriptor` is -1 unless that
 * call was a sync. The callback's own calls do not trigger it. */
extern void (*disk_change_callback)(int synced_descriptor);
