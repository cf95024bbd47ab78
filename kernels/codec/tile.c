// GCC's unroll-and-jam moves the DCT's sums from registers to memory.
#ifndef __clang__
#pragma GCC optimize("no-loop-unroll-and-jam", "fp-contract=off")
#endif

#include "kernels/codec/tile.h"

#include "kernels/codec/dct.h"
#include "kernels/codec/top_k.h"

HS_FORMULA float energy(const float *values, size_t count) {
    float sums[HS_TILE_SIDE] = {0}, sum = 0;
    for (; count >= HS_TILE_SIDE; count -= HS_TILE_SIDE, values += HS_TILE_SIDE)
        for (int lane = 0; lane < HS_TILE_SIDE; lane++)
            sums[lane] += values[lane] * values[lane];
    for (size_t lane = 0; lane < HS_TILE_SIDE; lane++)
        sum += sums[lane] + (lane < count ? values[lane] * values[lane] : 0);
    return sum;
}

// Gauss-Jordan, which needs no pivoting on such a matrix. The pivot's column is cleared ahead of the rows' loop, since
// a vector load stalls right after a narrower store.
HS_FORMULA void invert(float *matrix, size_t size) {
    float factors[HS_MOST_INVERTED];
    for (size_t pivot = 0; pivot < size; pivot++) {
        for (size_t row = 0; row < size; row++) {
            factors[row] = matrix[row * size + pivot];
            matrix[row * size + pivot] = row == pivot;
        }
        float *restrict chosen = matrix + pivot * size;
        const float scale = 1 / factors[pivot];
        for (size_t column = 0; column < size; column++)
            chosen[column] *= scale;
        for (size_t row = 0; row < size; row++) {
            float *restrict other = matrix + row * size;
            const float factor = factors[row];
            if (row != pivot)
                for (size_t column = 0; column < size; column++)
                    other[column] -= factor * chosen[column];
        }
    }
}

// NOLINTBEGIN(bugprone-macro-parentheses): an attribute cannot stand in parentheses.
#define DEFINE_KERNELS(set, target)                                                                                 \
    target static void dct_##set(const float *values, size_t stride, uint32_t rows, uint32_t columns, float *out) { \
        dct(values, stride, rows, columns, out);                                                                    \
    }                                                                                                               \
    target static void idct_##set(const float *in, uint32_t rows, uint32_t columns, float *values, size_t stride) { \
        subtract_idct(in, rows, columns, values, stride);                                                           \
    }                                                                                                               \
    target static void top_k_##set(const float *values, uint32_t count, uint32_t keep, uint16_t *positions) {       \
        top_k(values, count, keep, positions);                                                                      \
    }                                                                                                               \
    target static float energy_##set(const float *values, size_t count) {                                           \
        return energy(values, count);                                                                               \
    }                                                                                                               \
    target static void invert_##set(float *matrix, size_t size) {                                                   \
        invert(matrix, size);                                                                                       \
    }                                                                                                               \
    static const hs_tile_kernels set = {#set, dct_##set, idct_##set, top_k_##set, energy_##set, invert_##set}
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_KERNELS(baseline, );
#ifdef __x86_64__
DEFINE_KERNELS(avx2, __attribute__((target("avx2"))));
DEFINE_KERNELS(avx512, __attribute__((target("avx512f"))));
#endif

const hs_tile_kernels *hs_tile_kernels_at(size_t rank) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && !rank--)
        return &avx512;
    if (__builtin_cpu_supports("avx2") && !rank--)
        return &avx2;
#endif
    return rank ? NULL : &baseline;
}
