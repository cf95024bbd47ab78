// The DCT, as inline code that tile.c compiles once for each instruction set.
//
// One pass transforms all columns at once, so it only adds and scales whole rows. A DCT of even size folds into the
// sums of mirrored rows, whose DCT of half the size gives the even frequencies, and their differences, which give the
// odd ones through a matrix. For 64 rows that is a third of the plain product, with the same accuracy.
#pragma once

#include "kernels/codec/cosines.h"
#include "kernels/codec/tile.h"
#include "kernels/lanes.h"

typedef struct {
    _Alignas(64) float at[HS_TILE_SIDE];
} tile_row;

// Output j, which goes to out[j x out_step], is the sum over i below `count` of
// weights[j x next_weights + i x weight_step] x rows[i x row_step].
typedef struct {
    const tile_row *rows;
    ptrdiff_t row_step, count;
    const float *weights;
    ptrdiff_t weight_step, next_weights;
    tile_row *out;
    ptrdiff_t out_step;
} mixture;

// The piece of a mixture that is kept in registers.
enum { MIXED_ROWS = 4, MIXED_VECTORS = LANES == 16 ? 4 : 2 };

HS_FORMULA void mix_block(mixture mix, ptrdiff_t first, ptrdiff_t outputs, ptrdiff_t column) {
    const float *weights = mix.weights + first * mix.next_weights;
    vector sums[MIXED_ROWS * MIXED_VECTORS];
#pragma GCC unroll 16
    for (ptrdiff_t j = 0; j < outputs * MIXED_VECTORS; j++)
        sums[j] =
            weights[j / MIXED_VECTORS * mix.next_weights] * ((const vector *)&mix.rows->at[column])[j % MIXED_VECTORS];
    for (ptrdiff_t i = 1; i < mix.count; i++) {
        const vector *row = (const vector *)&mix.rows[i * mix.row_step].at[column];
#pragma GCC unroll 16
        for (ptrdiff_t j = 0; j < outputs * MIXED_VECTORS; j++)
            sums[j] += weights[j / MIXED_VECTORS * mix.next_weights + i * mix.weight_step] * row[j % MIXED_VECTORS];
    }
#pragma GCC unroll 16
    for (ptrdiff_t j = 0; j < outputs * MIXED_VECTORS; j++)
        ((vector *)&mix.out[(first + j / MIXED_VECTORS) * mix.out_step].at[column])[j % MIXED_VECTORS] = sums[j];
}

// Makes as many outputs as there are rows.
HS_FORMULA void mix_rows(mixture mix) {
    for (ptrdiff_t column = 0; column < HS_TILE_SIDE; column += MIXED_VECTORS * LANES) {
        ptrdiff_t first = 0;
        for (; first + MIXED_ROWS <= mix.count; first += MIXED_ROWS)
            mix_block(mix, first, MIXED_ROWS, column);
        for (; first < mix.count; first++)
            mix_block(mix, first, 1, column);
    }
}

// The first half of the rows become sums with their mirror images, and those become the differences.
HS_FORMULA void fold_rows(tile_row *rows, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count / 2; i++) {
        float *restrict near = rows[i].at, *restrict far = rows[count - 1 - i].at;
        for (int column = 0; column < HS_TILE_SIDE; column++) {
            const float sum = near[column] + far[column];
            far[column] = near[column] - far[column];
            near[column] = sum;
        }
    }
}

// Destroys `in`.
static inline void transform_columns(tile_row *in, ptrdiff_t size, tile_row *out) {
    const float *matrix = hs_dct_matrix((uint32_t)size);
    ptrdiff_t part = size, step = 1;
    for (; part % 2 == 0; part /= 2, step *= 2) {
        fold_rows(in, part);
        mix_rows(
            (mixture){in + part - 1, -1, part / 2, matrix + step * size, 1, 2 * step * size, out + step, 2 * step});
    }
    mix_rows((mixture){in, 1, part, matrix, 1, step * size, out, step});
}

static inline void restore_columns(const tile_row *in, ptrdiff_t size, tile_row *out) {
    const float *matrix = hs_dct_matrix((uint32_t)size);
    ptrdiff_t step = size & -size, part = size / step;
    mix_rows((mixture){in, step, part, matrix, step * size, 1, out, 1});
    while (step > 1) {
        step /= 2, part *= 2;
        mix_rows(
            (mixture){in + step, 2 * step, part / 2, matrix + step * size, 2 * step * size, 1, out + part - 1, -1});
        fold_rows(out, part);
    }
}

// Rows of `in` from `count` on are first set to zero.
HS_FORMULA void transpose(tile_row *restrict in, uint32_t count, tile_row *restrict out) {
    memset(in + count, 0, (HS_TILE_SIDE - count) * sizeof *in);
    for (int row = 0; row < HS_TILE_SIDE; row += LANES)
        for (int column = 0; column < HS_TILE_SIDE; column += LANES)
            transpose_square(&out[column].at[row], HS_TILE_SIDE, &in[row].at[column], HS_TILE_SIDE);
}

// A copy of fixed size compiles to a few moves.
HS_FORMULA void copy_row(float *restrict to, const float *restrict from, uint32_t count) {
    if (count == HS_TILE_SIDE)
        memcpy(to, from, sizeof(tile_row));
    else
        memcpy(to, from, count * sizeof(float));
}

HS_FORMULA void load_rows(const float *values, size_t stride, uint32_t rows, uint32_t columns, tile_row *out) {
    if (columns < HS_TILE_SIDE)
        memset(out, 0, rows * sizeof *out);
    for (uint32_t row = 0; row < rows; row++)
        copy_row(out[row].at, values + row * stride, columns);
}

static inline void dct(const float *values, size_t stride, uint32_t rows, uint32_t columns, float *coefficients) {
    tile_row front[HS_TILE_SIDE], back[HS_TILE_SIDE];
    load_rows(values, stride, rows, columns, front);
    transform_columns(front, rows, back);
    transpose(back, rows, front);
    transform_columns(front, columns, back);
    for (uint32_t column = 0; column < columns; column++)
        copy_row(coefficients + column * rows, back[column].at, rows);
}

static inline void subtract_idct(const float *coefficients, uint32_t rows, uint32_t columns, float *values,
                                 size_t stride) {
    tile_row front[HS_TILE_SIDE], back[HS_TILE_SIDE];
    load_rows(coefficients, rows, columns, rows, front);
    restore_columns(front, columns, back);
    transpose(back, columns, front);
    restore_columns(front, rows, back);
    for (uint32_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            values[row * stride + column] -= back[row].at[column];
}
