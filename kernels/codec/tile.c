// Compiled once for each instruction set.
#include "kernels/codec/tile.h"

#include "kernels/codec/dct.h"
#include "kernels/codec/gram.h"
#include "kernels/codec/top_k.h"

static float energy(const float *values, size_t count) {
    float sums[HS_TILE_SIDE] = {0}, sum = 0;
    for (; count >= HS_TILE_SIDE; count -= HS_TILE_SIDE, values += HS_TILE_SIDE)
        for (int lane = 0; lane < HS_TILE_SIDE; lane++)
            sums[lane] += values[lane] * values[lane];
    for (size_t lane = 0; lane < HS_TILE_SIDE; lane++)
        sum += sums[lane] + (lane < count ? values[lane] * values[lane] : 0);
    return sum;
}

const hs_tile_kernels HS_AT_LEVEL(hs_tile_kernels) = {dct, subtract_idct, top_k, energy, gram, invert};
