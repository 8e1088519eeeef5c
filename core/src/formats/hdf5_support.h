/* Helpers shared by the files of the HDF5 module. */
#pragma once

#include <hdf5.h>

static inline void release_id(const hid_t *id) {
    if (*id >= 0)
        H5Idec_ref(*id);
}

/* An HDF5 identifier of any type that is closed at the end of its scope. */
#define SCOPED_ID [[gnu::cleanup(release_id)]] hid_t

/* Formats and returns this thread's message. An argument may point to the previous message. */
[[gnu::format(printf, 1, 2)]] const char *format_cause(const char *format, ...);

/* Describes the failure of the preceding HDF5 call. Any other HDF5 call clears that error. */
const char *get_library_error();

/* HDF5 substitutes a fill value for data that was never written or cannot be found. Returns the
 * cause if any value of `dataset` would be filled in, or else null. */
const char *find_missing_values(hid_t dataset);
