// What the outer step's files share: its arrays, and a pass over the model in which each worker holds one band.
#pragma once

#include "node/train/host_array.h"
#include "node/train/outer.h"

enum { HS_SCRATCH_BANDS = 4 };

typedef struct {
    bool failed;
    hs_error err; // the first
} hs_sweeper;

struct hs_outer {
    const hs_spec *spec;
    const hs_layout *layout;
    hs_model *model;
    hs_pool *pool;
    hs_host_array base, residual;
    bool is_in_flight; // the shared weights have not been heard since the last own update
    float *scratch;    // HS_SCRATCH_BANDS bands for each worker
    hs_sweeper sweepers[];
};

// One band in one worker's hands.
typedef struct {
    hs_outer *outer;
    const hs_band *extent;
    size_t index, size;
    uint64_t offset;
    float *own, *base, *spare, *extra; // scratch
    hs_buffer *out;                    // while a body is written
    hs_error *err;
} hs_piece;

hs_piece hs_piece_of(hs_outer *outer, size_t band, int worker, hs_error *err);

typedef bool hs_band_action(const hs_piece *band, void *context);
bool hs_sweep(hs_outer *outer, hs_band_action *action, void *context, hs_error *err);
// The same, for an action that appends its band's tiles to `out`.
bool hs_sweep_into_body(hs_outer *outer, hs_band_action *action, void *context, hs_buffer *body, hs_error *err);

// Between the model and `own`.
bool hs_piece_read_own(const hs_piece *band);
bool hs_piece_write_own(const hs_piece *band);
// The base itself, or a copy in `base`.
float *hs_piece_view_base(const hs_piece *band);
void hs_piece_write_base(const hs_piece *band, const float *values);
// Makes `to` the base, and keeps the progress in `own`. Where the base stays as it is, so does `own`, to the bit.
void hs_piece_move_base(const hs_piece *band, const float *from, const float *to);
bool hs_piece_check_finite(const hs_piece *band, const float *values);
