/* DisableTelemetryEvents is too late: CreateEnv has by then stored a device id and queued an event.
 */
#include "telemetry.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE "ORT_DISABLE_TELEMETRY"

/* setenv may free the array that another thread's getenv is reading. So this publishes a copy with
 * one atomic store, and frees neither array. */
bool disable_runtime_telemetry() {
    static const char assignment[] = VARIABLE "=1";
    for (const char *value; !(value = getenv(VARIABLE)) || strcmp(value, "1") != 0;) {
        char **current = __atomic_load_n(&environ, __ATOMIC_ACQUIRE);
        size_t count = 0, copied_count = 0;
        while (current && current[count])
            count++;
        /* The string is in the same block, so that it outlives this plugin. */
        char **copy = calloc(1, (count + 2) * sizeof *copy + sizeof assignment);
        if (!copy)
            return false;
        copy[copied_count++] = memcpy(copy + count + 2, assignment, sizeof assignment);
        for (size_t i = 0; i < count && current[i]; i++)
            if (strncmp(current[i], assignment, strlen(VARIABLE "=")) != 0)
                copy[copied_count++] = current[i];
        if (!__atomic_compare_exchange_n(&environ, &current, copy, false, __ATOMIC_RELEASE,
                                         __ATOMIC_RELAXED))
            free(copy);
    }
    return true;
}
