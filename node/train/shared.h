// The shared model as a running node holds it. The keeper fills it in, stage by stage (node/train/board.h).
#pragma once

#include "node/hf/weights.h"
#include "node/store/state.h"

#include <uv.h>

typedef struct {
    const char *folder;
    hs_run run;
    bool alone;          // no port and no peers: the trainer enters each round dense and settled, and stores it
    uint32_t keep_every; // rounds; 0 keeps none

    hs_spec spec; // from HS_STAGE_SPEC, as are the tensors
    hs_tensors tensors;

    hs_initial *initial; // from HS_STAGE_ASSETS, as is the rest
    hs_state state;
    hs_replica replica;
    uv_rwlock_t lock; // for the ledger and `replica.whole`; for all of the replica, in a node that is alone
} hs_shared;

static inline bool hs_shared_keeps(const hs_shared *shared, uint32_t round) {
    return round && shared->keep_every && round % shared->keep_every == 0;
}
