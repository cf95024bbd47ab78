// Some of a tile's coefficients as bytes. A tile is two such layers, whose values add, so that a few outliers need not
// share their levels with the rest. Fields are packed from the lowest bit of each byte up:
//
//     count (13 bits), and if it is not 0: bits - 1 (5), low (32), and if bits > 1: step (32)
//     for each coefficient: the low r bits of its gap, then its code (`bits`); zeros to the end of the byte
//     for each coefficient, unless all are there: gap >> r zeros and a one; zeros to the end of the byte
//
// A gap is the number of positions passed over, and r follows from the density. That is a Rice code, within 3% of the
// entropy of scattered positions. Keeping its unary halves apart lets both parts be read without a branch on the data.
#pragma once

#include "base/bytes.h"
#include "kernels/codec/tile.h"

enum { HS_TILE_LAYERS = 2 };

// A code is a sign (bit 0) and a level, which stands for the magnitude low + step x level.
typedef struct {
    uint32_t bits, low, step;
} hs_levels;

typedef struct {
    uint32_t count;
    hs_levels levels;
    uint16_t positions[HS_POSITIONS_ROOM]; // rising
    uint32_t codes[HS_TILE_SIZE];
} hs_tile_layer;

// Wraps around, so that every code has a value.
static inline int32_t hs_code_value(const hs_levels *levels, uint32_t code) {
    const uint32_t sign = -(code & 1);
    return (int32_t)(((levels->low + levels->step * (code >> 1)) ^ sign) - sign);
}

typedef unsigned __int128 hs_wide;
// The sum of the squares of its values.
hs_wide hs_layer_energy(const hs_tile_layer *layer);

// No layer of `size` coefficients takes more bytes.
size_t hs_layer_limit(uint32_t size);
// The usual cost of `count` scattered coefficients.
double hs_layer_usual_bits(uint32_t size, uint32_t count, uint32_t bits);

void hs_layer_write(const hs_tile_layer *layer, uint32_t size, hs_buffer *out);
// Takes a layer off the front of `bytes`, or returns false if it is malformed. Eight bytes after them must be readable.
bool hs_layer_read(hs_slice *bytes, uint32_t size, hs_tile_layer *layer);
