/* Helpers for the benchmarks' C programs. Each exits on failure. */
#pragma once

#include "../tests/clock.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vidx.h>

static inline void exit_on_error(vidx_status status) {
    if (status != VIDX_OK) {
        fprintf(stderr, "%s\n", vidx_last_error());
        exit(1);
    }
}

static inline const uint8_t *map_file(const char *path, size_t *length) {
    int file = open(path, O_RDONLY);
    if (file < 0) {
        perror(path);
        exit(1);
    }
    *length = (size_t)lseek(file, 0, SEEK_END);
    void *bytes = mmap(nullptr, *length, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    if (bytes == MAP_FAILED) {
        perror(path);
        exit(1);
    }
    close(file);
    return (const uint8_t *)bytes;
}

static inline vidx_index *open_with_one_thread(const char *path) {
    vidx_config *config;
    vidx_index *index;
    exit_on_error(vidx_config_new(&config));
    exit_on_error(vidx_config_set(config, "index.threads", "1"));
    exit_on_error(vidx_open(path, VIDX_READ, config, &index));
    vidx_config_free(config);
    return index;
}

static inline vidx_status discard_result(void *, const vidx_answer *) {
    return VIDX_OK;
}
