// Vectors as wide as the instruction set that this file is being compiled for.
#pragma once

#include "kernels/bf16.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX2__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

typedef float vector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef uint32_t vector_bits __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

// The build defines HS_LEVEL, which becomes the suffix of a name.
#define HS_PASTE(name, level) name##_##level
#define HS_EXPAND(name, level) HS_PASTE(name, level)
#define HS_AT_LEVEL(name) HS_EXPAND(name, HS_LEVEL)

HS_FORMULA float lane_sum(vector value) {
#ifdef __AVX512F__
    return _mm512_reduce_add_ps(value);
#else
    float quarters[4] = {0};
    for (int lane = 0; lane < LANES; lane++)
        quarters[lane % 4] += value[lane];
    return (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
#endif
}

// Transposes a square of LANES x LANES words. Each round interleaves the two halves of the rows.
HS_FORMULA void transpose_square(void *out, size_t out_stride, const void *in, size_t in_stride) {
#if defined(__AVX512F__)
#define LOWER_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define UPPER_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
#define LOWER_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define UPPER_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LOWER_HALVES 0, 4, 1, 5
#define UPPER_HALVES 2, 6, 3, 7
#endif
    vector_bits rows[LANES], next[LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        rows[i] = *(const vector_bits *)((const uint32_t *)in + i * in_stride);
#pragma GCC unroll 4
    for (size_t round = 1; round < LANES; round *= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES / 2; i++) {
            next[2 * i] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], LOWER_HALVES);
            next[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], UPPER_HALVES);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        *(vector_bits *)((uint32_t *)out + i * out_stride) = rows[i];
}
