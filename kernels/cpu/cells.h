// The small matrix products inside attention, which are too small and too many for a library call each.
//
// A factor is made of 32-bit cells. A cell holds one float or, where the processor multiplies bf16, a pair of values
// that are neighbours along the sum. Everything else is written once for both.
#pragma once

#include "kernels/cpu/vector.h"

typedef uint32_t __attribute__((may_alias)) cell;

#ifdef __AVX512BF16__
enum { IN_CELL = 2 };
#define CELL_TYPE HS_TYPE_BF16
#else
enum { IN_CELL = 1 };
#define CELL_TYPE HS_TYPE_FP32
#endif

// The piece of a product that is kept in registers.
enum { TILE_ROWS = LANES == 16 ? 8 : 4, TILE_COLUMNS = 2 * LANES };

HS_FORMULA vector multiply_add(vector sum, cell left, vector_bits right) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, (__m512bh)right, (__m512bh)_mm512_set1_epi32((int)left));
#else
    return sum + hs_float_of_bits(left) * (vector)right;
#endif
}

// The left factor is read one cell at a time, so it may lie either way round.
typedef struct {
    const cell *cells;
    size_t row_stride, depth_stride;
} left_factor;

// out (rows x columns) = or += left (rows x depth) x right (depth x columns), with `depth` in cells. Rows and columns
// are whole tiles.
HS_FORMULA void multiply_cells(float *out, bool add, left_factor left, const cell *right, size_t rows, size_t columns,
                               size_t depth) {
    for (size_t row = 0; row < rows; row += TILE_ROWS) {
        for (size_t column = 0; column < columns; column += TILE_COLUMNS) {
            float *corner = out + row * columns + column;
            vector sums[TILE_ROWS][2];
#pragma GCC unroll 16
            for (size_t i = 0; i < TILE_ROWS * 2; i++)
                sums[i / 2][i % 2] = add ? ((vector *)(corner + i / 2 * columns))[i % 2] : (vector){0};
            for (size_t k = 0; k < depth; k++) {
                const vector_bits *pair = (const vector_bits *)(right + k * columns + column);
#pragma GCC unroll 8
                for (size_t i = 0; i < TILE_ROWS; i++) {
                    const cell value = left.cells[(row + i) * left.row_stride + k * left.depth_stride];
                    sums[i][0] = multiply_add(sums[i][0], value, pair[0]);
                    sums[i][1] = multiply_add(sums[i][1], value, pair[1]);
                }
            }
#pragma GCC unroll 16
            for (size_t i = 0; i < TILE_ROWS * 2; i++)
                ((vector *)(corner + i / 2 * columns))[i % 2] = sums[i / 2][i % 2];
        }
    }
}

// Cells that pair the same column of IN_CELL rows.
HS_FORMULA vector_bits cells_down(const vector *rows) {
#ifdef __AVX512BF16__
    const __m512i interleave = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22,
                                                6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    return (vector_bits)_mm512_permutexvar_epi16(interleave, (__m512i)_mm512_cvtne2ps_pbh(rows[1], rows[0]));
#else
    return (vector_bits)rows[0];
#endif
}

// One head's part of some rows of a wider matrix.
typedef struct {
    hs_type type;
    const void *values;
    size_t first, stride, rows, columns;
} head_rows;

// Zero beyond its edges.
HS_FORMULA vector head_at(const head_rows *head, size_t row, size_t column) {
    return row < head->rows && column < head->columns
               ? load(head->type, head->values, head->first + row * head->stride + column, head->columns - column)
               : (vector){0};
}

// Into rows x (width / IN_CELL) cells, for sums along a row.
HS_FORMULA void pack_across(cell *out, head_rows head, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < width; i += LANES)
            store(CELL_TYPE, out, row * width + i, LANES, head_at(&head, row, i));
}

// Into (rows / IN_CELL) x width cells, for sums down a column.
HS_FORMULA void pack_down(cell *out, head_rows head, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row += IN_CELL) {
        for (size_t i = 0; i < width; i += LANES) {
            vector values[IN_CELL];
            for (size_t j = 0; j < IN_CELL; j++)
                values[j] = head_at(&head, row + j, i);
            *(vector_bits *)&out[row / IN_CELL * width + i] = cells_down(values);
        }
    }
}

// As pack_across and then transposed, by way of `room`.
HS_FORMULA void pack_transposed(cell *out, head_rows head, size_t rows, size_t width, cell *room) {
    const size_t depth = width / IN_CELL;
    pack_across(room, head, rows, width);
    for (size_t row = 0; row < rows; row += LANES)
        for (size_t i = 0; i < depth; i += LANES)
            transpose_square(out + i * rows + row, rows, room + row * depth + i, depth);
}
