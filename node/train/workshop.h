// All that the trainer works with, opened in step with the keeper.
#pragma once

#include "node/monitor/metrics.h"
#include "node/train/assess.h"
#include "node/train/checkpoint.h"
#include "node/train/trainer.h"

typedef struct {
    hs_pool *pool;
    hs_model *model;
    hs_outer *outer;
    hs_tokenizer *tokenizer;
    hs_batches batches;
    hs_assessor assessor;
    hs_metrics metrics;
    bool has_bookmark;    // a checkpoint was loaded
    hs_bookmark bookmark; // zero without one
} hs_workshop;

// Refuses a run whose model does not fit this machine, as opening would, and allocates none of it.
bool hs_workshop_check_fit(const hs_spec *spec, const hs_compute_settings *compute, bool alone, hs_error *err);
// Fails too if the node stops meanwhile. Close the workshop whether or not it opened.
bool hs_workshop_open(hs_workshop *shop, const hs_trainer_options *options, hs_progress *progress, hs_error *err);
void hs_workshop_close(hs_workshop *shop);
