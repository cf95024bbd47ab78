// The arithmetic of the outer step, between a model and the ledger, band by band. It keeps the invariant
//
//     own weights = base + own progress since the last own update
#pragma once

#include "node/hf/weights.h"
#include "node/model/model.h"

typedef struct hs_outer hs_outer;

// Host memory that a node needs for its ledger, base, residual and two rounds of updates.
uint64_t hs_outer_host_bytes(const hs_spec *spec, const hs_layout *layout, bool bf16_weights, uint32_t nodes);

// The spec, model and pool must outlive it. Call reset or load next.
hs_outer *hs_outer_open(const hs_spec *spec, hs_model *model, hs_pool *pool, hs_error *err);
void hs_outer_close(hs_outer *outer);

// Own weights and base become the shared weights, and the residual is emptied.
bool hs_outer_reset(hs_outer *outer, const hs_weights *shared, hs_error *err);
// Base becomes shared, and own weights shared + (own - base). The first time after an own update, the `steps` taken
// since were stale, and are merged as node/train/stride.h says.
bool hs_outer_rebase(hs_outer *outer, const hs_weights *shared, uint32_t steps, hs_error *err);

typedef struct {
    uint32_t round;
    uint32_t steps;    // taken since the last own update
    uint32_t authors;  // expected in this round, this node included
    double link_bytes; // how large an update the measured link carries in a tenth of a round; 0 if unknown
} hs_outer_round;

// Appends the body of an update for the progress so far, and sets base to own weights. Refuses progress that is not
// finite; after any failure, reset or load.
bool hs_outer_encode(hs_outer *outer, const hs_outer_round *round, hs_buffer *body, hs_error *err);
// The same for a node that trains alone: the progress goes into the ledger uncompressed. A refusal leaves the ledger
// as it was.
bool hs_outer_enter_dense(hs_outer *outer, hs_ledger *ledger, hs_error *err);

// Rebases, runs `visit` with the shared weights in the model, then puts own weights back. Meanwhile they wait in
// base's place, so it needs no memory, and `shared` is not read once `visit` has begun.
bool hs_outer_with_shared(hs_outer *outer, const hs_weights *shared, uint32_t steps,
                          bool (*visit)(void *context, hs_error *err), void *context, hs_error *err);

// Own weights, base, residual and outer momentum as a stream of pieces, for checkpoints. Saving refuses weights that
// are not finite. Loading takes what any plan saved.
bool hs_outer_save(hs_outer *outer, hs_piece_io *write, void *context, hs_error *err);
bool hs_outer_load(hs_outer *outer, hs_piece_io *read, void *context, hs_error *err);
