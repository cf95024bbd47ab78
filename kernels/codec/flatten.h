// Filters that tell a matrix's dominant directions from its weak ones, on its shorter side, which is at most
// HS_MOST_INVERTED. Below, s is a direction's singular value and `mean` is the mean of s^2.
//
// Each node uses them for itself, so unlike the DCT they need not give the same bits everywhere. They fail only for
// want of memory.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Takes s to a multiple of s / (s^2 + mean / 2): middling ones come out about equal, and dominant ones small. `out` has
// the norm of `values`, unless that would take stretching some direction more than 4.25 times.
bool hs_flatten(const float *values, uint32_t rows, uint32_t columns, float *out);

// Adds `values` to `sum`, times scale / (1 + s^2 / (4 x mean)) in each direction of `judge`.
bool hs_add_weak_part(const float *judge, const float *values, uint32_t rows, uint32_t columns, float scale,
                      float *sum);
