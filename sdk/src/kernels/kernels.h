/* Definitions that the scalar and vector kernels of the SDK share. */
#pragma once

#include <math.h>
#include <vidx/kernels.h>
#include <vidx/topk.h>

constexpr int PARTIAL_SUMS = 16;

/* Adding and subtracting this rounds a small float32 to the nearest integer. */
constexpr float ROUNDING_CONSTANT = 0x1.8p23f;

/* Rounding errors are summed as integers, in units of step / 128 and rounded up, so that the order
 * of summation cannot change the result. */
constexpr int ERROR_UNITS = 128;

/* The lower bound keeps the step and its inverse within float32's normal range. */
static inline float compute_step(float max_magnitude, int code_limit) {
    return fmaxf(max_magnitude / (float)code_limit, 0x1p-100f);
}

/* A value's true error, in steps, exceeds the computed one by at most 127 * 2^-23, from rounding
 * the inverse and the product. That is less than 2^-9 of a unit, which the factor 1.003 covers. */
static inline float compute_error_bound(float step, int32_t squared_errors) {
    return step * sqrtf((float)squared_errors) * (1.003f / ERROR_UNITS);
}
