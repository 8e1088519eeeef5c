/* Replaces libFuzzer with a short, deterministic run that any compiler can build. The arguments are
 * the paths of regression inputs. */
#include "fuzz.h"

int main(int argc, char **argv) {
    constexpr size_t INPUT_COUNT = 200;
    constexpr size_t MAX_EDITS = 3;
    uint8_t bytes[1 + 8 * MAX_EDITS];
    generator random = create_generator(0);
    LLVMFuzzerInitialize(&argc, &argv);
    for (size_t trial = 0; trial < INPUT_COUNT; trial++) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)random_below(&random, 256);
        LLVMFuzzerTestOneInput(bytes, 1 + 8 * (trial % (MAX_EDITS + 1)));
    }
    for (int i = 1; i < argc; i++) {
        uint8_t saved_input[4096];
        FILE *file = fopen(argv[i], "rb");
        REQUIRE(file);
        size_t length = fread(saved_input, 1, sizeof saved_input, file);
        fclose(file);
        LLVMFuzzerTestOneInput(saved_input, length);
    }
    return 0;
}
