// X X' and its inverse, as inline code that tile.c compiles once for each instruction set. oneDNN has no symmetric
// product, and its general one takes three times as long on a band.
#pragma once

#include "base/macros.h"
#include "kernels/codec/tile.h"
#include "kernels/lanes.h"

// The piece of the product that is kept in registers.
enum { GRAM_ROWS = 4, GRAM_COLUMNS = LANES == 16 ? 4 : 2 };

// At the edge, the last row stands in for those that are missing.
HS_FORMULA void gram_block(const float *values, size_t rows, size_t columns, size_t top, size_t left, float *out) {
    enum { SIZE = GRAM_ROWS * GRAM_COLUMNS };
    size_t down[SIZE], across[SIZE], k = 0;
    vector sums[SIZE];
#pragma GCC unroll 16
    for (size_t i = 0; i < SIZE; i++) {
        down[i] = HS_MIN(top + i / GRAM_COLUMNS, rows - 1);
        across[i] = HS_MIN(left + i % GRAM_COLUMNS, rows - 1);
        sums[i] = (vector){0};
    }
    for (; k + LANES <= columns; k += LANES) {
#pragma GCC unroll 16
        for (size_t i = 0; i < SIZE; i++)
            sums[i] +=
                *(const vector *)&values[down[i] * columns + k] * *(const vector *)&values[across[i] * columns + k];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < SIZE; i++) {
        float sum = lane_sum(sums[i]);
        for (size_t rest = k; rest < columns; rest++)
            sum += values[down[i] * columns + rest] * values[across[i] * columns + rest];
        out[down[i] * rows + across[i]] = out[across[i] * rows + down[i]] = sum;
    }
}

static inline void gram(const float *values, size_t rows, size_t columns, float *out) {
    for (size_t top = 0; top < rows; top += GRAM_ROWS)
        for (size_t left = top; left < rows; left += GRAM_COLUMNS)
            gram_block(values, rows, columns, top, left, out);
}

// Gauss-Jordan, which needs no pivoting on such a matrix. The pivot's column is cleared ahead of the rows' loop, since
// a vector load stalls right after a narrower store.
HS_FORMULA void invert_any(float *matrix, size_t size) {
    float factors[HS_MOST_INVERTED], chosen[HS_MOST_INVERTED];
    for (size_t pivot = 0; pivot < size; pivot++) {
        for (size_t row = 0; row < size; row++) {
            factors[row] = matrix[row * size + pivot];
            matrix[row * size + pivot] = row == pivot;
        }
        const float scale = 1 / factors[pivot];
        for (size_t column = 0; column < size; column++)
            chosen[column] = matrix[pivot * size + column] * scale;
        for (size_t row = 0; row < size; row++) {
            for (size_t column = 0; column < size; column++)
                matrix[row * size + column] -= factors[row] * chosen[column];
        }
        memcpy(matrix + pivot * size, chosen, size * sizeof *chosen);
    }
}

static inline void invert(float *matrix, size_t size) {
    if (size == HS_TILE_SIDE) // the usual size, unrolled
        invert_any(matrix, HS_TILE_SIDE);
    else
        invert_any(matrix, size);
}
