/* The readers of vector files. HDF5 is omitted, since libhdf5 parses it. */
#include "fuzz.h"

#define NPY(version, dictionary) "x.npy", "\x93NUMPY" version dictionary

/* Valid files of 128 bytes, or of 176 with a .npy header. The rest of each is zeros. */
static const struct {
    const char *path;
    uint8_t bytes[176];
} samples[] = {
    {NPY("\1\0\x76\0", "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }")},
    {NPY("\1\0\x76\0", "{'descr': '>f2', 'fortran_order': True, 'shape': (12, 2), }")},
    {NPY("\2\0\x74\0\0\0", "{'descr': '<u8', 'fortran_order': False, 'shape': (6,), }")},
    {NPY("\3\0\x74\0\0\0", "{'shape': (6L, 8L), \"descr\": '|i1', 'fortran_order': True}")},
    {NPY("\1\0\x76\0", "{'descr': '<V2', 'fortran_order': False, 'shape': (1, 6, 1, 4), }")},
    {"x.i8bin", {10, [4] = 12}},
    {"x.f16bin", {6, [4] = 10}},
    {"x.ibin", {3, [4] = 10}},
    {"x.fvecs", {15, [64] = 15}},
    {"x.ivecs", {31}},
    {"x.bvecs", {60, [64] = 60}},
    {"x.fbin", {5, [4] = 6}},
    {"x.u8bin", {12, [4] = 10}},
};

/* The input is either an entire file, or edits to a sample. */
void fuzz_vector_file(const fuzz_input *input) {
    size_t sample_index = input->variant / 4 % COUNT_OF(samples);
    const char *path = samples[sample_index].path;
    bool is_npy = strcmp(path, "x.npy") == 0, reads_integers = input->variant & 1;
    uint8_t edited[sizeof samples->bytes];
    size_t length = is_npy ? sizeof edited : 128;
    apply_edits(input, memcpy(edited, samples[sample_index].bytes, length), &length);
    if (input->variant & 2)
        write_file(path, input->bytes, length = input->length);
    else
        write_file(path, edited, length);
    vidx_array array;
    vidx_status status = vidx_load_array(path, nullptr, reads_integers, &array);
    REQUIRE(status == VIDX_OK || ((status == VIDX_BAD_INPUT || status == VIDX_LIMIT) &&
                                  (input->length || input->variant & 3)));
    /* No header may declare more than its file could hold. */
    REQUIRE(array.rows <= length && (!array.rows || array.columns <= length / array.rows));
    free(array.values);
}
