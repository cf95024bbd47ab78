// From a bit mask to the positions of its ones, a byte at a time and without a branch on the data.
#pragma once

#include "kernels/bf16.h"

typedef uint16_t hs_eight_positions __attribute__((vector_size(16), aligned(2), may_alias));

// For each byte, where its ones lie, from the lowest.
const hs_eight_positions *hs_ones_table(void);

// Writes `first` plus the place of each one, and returns how many there are. It scribbles on eight positions.
HS_FORMULA size_t hs_list_ones(const hs_eight_positions *table, uint8_t byte, size_t first, uint16_t *positions) {
    *(hs_eight_positions *)positions = table[byte] + (uint16_t)first;
    return __builtin_popcount(byte);
}
