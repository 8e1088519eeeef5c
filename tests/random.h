/* Seeded random numbers that are the same on every platform. */
#pragma once

#include <math.h>
#include <vidx/bytes.h>

typedef struct generator {
    uint64_t counter;
} generator;

static inline generator create_generator(uint64_t seed) {
    return (generator){vidx_scramble(seed)};
}

static inline uint64_t random_below(generator *random, uint64_t bound) {
    return vidx_scramble(random->counter++) % bound;
}

/* Returns a uniform value in [-1, 1). */
static inline float random_uniform(generator *random) {
    return (float)random_below(random, 1 << 24) * 0x1p-23f - 1;
}
