// The codec's arithmetic on one tile. Every instruction set gives the same bits: vectors only ever hold independent
// columns, so each sum runs in one order, and nothing is fused.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { HS_TILE_SIDE = 64, HS_TILE_SIZE = HS_TILE_SIDE * HS_TILE_SIDE };
// Positions are written eight at a time.
enum { HS_POSITIONS_ROOM = HS_TILE_SIZE + 8 };
// The shorter side of a band is never longer.
enum { HS_MOST_INVERTED = 256 };

typedef struct {
    // The orthonormal DCT-II of rows x columns values, each 1 to 64, whose rows lie `stride` apart. The coefficient of
    // vertical frequency u and horizontal frequency v goes to v x rows + u, which saves a transposition.
    void (*dct)(const float *values, size_t stride, uint32_t rows, uint32_t columns, float *coefficients);
    // Subtracts the inverse transform from `values`.
    void (*subtract_idct)(const float *coefficients, uint32_t rows, uint32_t columns, float *values, size_t stride);
    // The positions, rising, of the `keep` largest magnitudes among `count` <= 4,096; of equal ones the first.
    // `positions` has room for HS_POSITIONS_ROOM.
    void (*top_k)(const float *values, uint32_t count, uint32_t keep, uint16_t *positions);
    // The sum of the squares of any number of values.
    float (*energy)(const float *values, size_t count);
    // X X', for an X of any size. This alone rounds differently from one instruction set to the next.
    void (*gram)(const float *values, size_t rows, size_t columns, float *out);
    // In place, for a positive definite matrix whose side is at most HS_MOST_INVERTED.
    void (*invert)(float *matrix, size_t size);
} hs_tile_kernels;

// The versions that this processor can run, fastest first; NULL after the last.
const hs_tile_kernels *hs_tile_kernels_at(size_t rank);
