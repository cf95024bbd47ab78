// What a sender does to coefficients: keeps the largest, and quantises them. Receivers depend on none of it.
#pragma once

#include "proto/body.h"
#include "proto/spec.h"

typedef struct {
    uint32_t topk, bits; // for matrices; vectors go dense
    float unit;
    double restore; // the share of what top-k drops that is made up for by scaling what it keeps
} hs_coding;

// Where the recipe's topk is `auto`, it fits `link_bytes`, between the thrifty density and the default; 0 is unknown.
hs_coding hs_coding_for(const hs_spec *spec, const hs_layout *layout, double link_bytes);
// About how large a body comes out.
double hs_coding_bytes(const hs_coding *coding, const hs_layout *layout);

// Appends a tile of finite coefficients to `out`, and subtracts from them what is really sent.
void hs_encode_tile(const hs_coding *coding, const hs_band *band, const hs_tile *tile, float *coefficients,
                    hs_buffer *out);
