// Top-k, as inline code that tile.c compiles once for each instruction set. Counting the values above a threshold
// vectorises and sorting does not, so it searches for the threshold.
#pragma once

#include "kernels/codec/ones.h"
#include "kernels/codec/tile.h"

// Orders like the magnitude.
HS_FORMULA int32_t magnitude_key(float value) {
    return (int32_t)(hs_float_bits(value) & INT32_MAX);
}

HS_FORMULA uint32_t count_above(const float *values, uint32_t count, int32_t threshold) {
    uint32_t lanes[HS_TILE_SIDE] = {0}, above = 0; // several vectors of sums, so that none waits for the last
    for (; count >= HS_TILE_SIDE; count -= HS_TILE_SIDE, values += HS_TILE_SIDE)
        for (int lane = 0; lane < HS_TILE_SIDE; lane++)
            lanes[lane] += magnitude_key(values[lane]) > threshold;
    for (int lane = 0; lane < HS_TILE_SIDE; lane++)
        above += lanes[lane];
    for (size_t i = 0; i < count; i++)
        above += magnitude_key(values[i]) > threshold;
    return above;
}

HS_FORMULA int32_t largest_key(const float *values, uint32_t count) {
    int32_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = magnitude_key(values[i]) > largest ? magnitude_key(values[i]) : largest;
    return largest;
}

// The threshold has `keep` values above it or, where equal values make that impossible, as many as can be.
HS_FORMULA int32_t find_threshold(const float *values, uint32_t count, uint32_t keep, uint32_t *above) {
    enum { FACTOR_OF_FOUR = 2 << 23, GUESSES = 12 };
    int64_t low = -1, high = largest_key(values, count);
    uint32_t above_low = count;
    *above = 0;
    for (int pass = 0; *above < keep && high - low > 1; pass++) {
        // Step down until there are too many, then interpolate. Halving bounds the work on awkward values.
        int64_t step = (high - low) / 2;
        if (pass < GUESSES && low >= 0)
            step = 1 + (high - low - 2) * (keep - *above) / (above_low - *above);
        else if (pass < GUESSES && step > FACTOR_OF_FOUR)
            step = FACTOR_OF_FOUR;
        const uint32_t found = count_above(values, count, (int32_t)(high - step));
        if (found > keep)
            low = high - step, above_low = found;
        else
            high -= step, *above = found;
    }
    return (int32_t)high;
}

static inline void top_k(const float *values, uint32_t count, uint32_t keep, uint16_t *positions) {
    uint32_t above;
    const int32_t threshold = find_threshold(values, count, keep, &above);
    uint8_t is_kept[HS_TILE_SIZE + sizeof(uint64_t)];
    for (size_t i = 0; i < count; i++)
        is_kept[i] = magnitude_key(values[i]) > threshold;
    memset(is_kept + count, 0, sizeof(uint64_t));
    for (size_t i = 0; above < keep; i++)
        if (magnitude_key(values[i]) == threshold)
            is_kept[i] = 1, above++;
    const hs_eight_positions *table = hs_ones_table();
    for (size_t i = 0; i < count; i += sizeof(uint64_t)) {
        uint64_t flags;
        memcpy(&flags, is_kept + i, sizeof flags);
        positions += hs_list_ones(table, flags * 0x0102040810204080 >> 56, i, positions); // each byte gives a bit
    }
}
