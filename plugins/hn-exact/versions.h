/* Declarations that both versions of hn-exact share. */
#pragma once

#include "kernels/kernels.h"

extern const vidx_backend hn1_backend, hn2_backend;

static inline double square(double value) {
    return value * value;
}

/* Unlike fmax, this compiles to one instruction. Returns `minimum` if `value` is NaN. */
static inline double clamp_min(double value, double minimum) {
    return value > minimum ? value : minimum;
}
