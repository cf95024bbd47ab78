// A transformer on one device, with its optimiser. One thread uses it at a time, except where said.
#pragma once

#include "base/pool.h"
#include "node/config/settings.h"
#include "node/model/tensors.h"

typedef struct hs_model hs_model;

// In `targets`: a position that is not scored.
enum { HS_NO_TARGET = -1 };

typedef struct {
    const hs_shape *shape;
    uint32_t context;
    uint32_t batch; // sequences in a step; 0 opens the model for scoring and generating only
    const hs_compute_settings *compute;
    hs_pool *pool;
    // Host memory that the rest of a training node needs, so that the budget can cover it: with fp32 weights, and
    // with bf16 weights.
    uint64_t other_host_bytes[2];
} hs_model_options;

// Picks the device and the fastest plan that fits, and refuses, before allocating, a model that cannot fit. The
// weights start undefined and the moments at zero.
hs_model *hs_model_open(const hs_model_options *options, hs_error *err);
// That refusal alone. It needs no pool.
bool hs_model_check_fit(const hs_model_options *options, hs_error *err);
void hs_model_close(hs_model *model);
const hs_tensors *hs_model_tensors(const hs_model *model);
// One line for the log: device, precision and plan.
const char *hs_model_describe(const hs_model *model);
bool hs_model_has_bf16_weights(const hs_model *model);
uint64_t hs_model_peak_bytes(const hs_model *model);

// Copy a range of the flat index. The pool's workers may call these at the same time, for different bands. With bf16
// weights, `write` rounds stochastically and leaves in `values` what it stored.
bool hs_model_read(hs_model *model, uint64_t offset, size_t count, float *values, hs_error *err);
bool hs_model_write(hs_model *model, uint64_t offset, size_t count, float *values, hs_error *err);
// `write` for a band, in the form that hs_weights_visit takes.
bool hs_model_write_band(void *model, const hs_band *band, float *values, hs_error *err);

typedef struct {
    float lr, beta1, beta2, weight_decay, clip;
    uint64_t moment_steps; // steps that the moments have seen, this one included, for their bias correction
} hs_step_options;

typedef struct {
    float loss, gradient_norm;
} hs_step_result;

// One AdamW step on batch x context tokens. A step whose loss or gradient is not finite reports that in `result`.
bool hs_model_step(hs_model *model, const int32_t *tokens, const int32_t *targets, const hs_step_options *options,
                   hs_step_result *result, hs_error *err);

// The loss at each position of any number of sequences of `length` <= context; 0 where there is no target.
bool hs_model_score(hs_model *model, const int32_t *tokens, const int32_t *targets, size_t sequences, uint32_t length,
                    float *losses, hs_error *err);

// Decoding with a KV cache: feeds `count` tokens that follow the first `position` fed, and gives the vocab logits
// after the last. Position 0 starts a new text, and a step forgets the text.
bool hs_model_decode(hs_model *model, const int32_t *tokens, uint32_t count, uint32_t position, float *logits,
                     hs_error *err);

// AdamW's moments as a stream of pieces, for checkpoints. Loading takes what any plan or device saved.
typedef bool hs_piece_io(void *context, void *data, size_t size, hs_error *err);
bool hs_model_save_moments(hs_model *model, hs_piece_io *write, void *context, hs_error *err);
bool hs_model_load_moments(hs_model *model, hs_piece_io *read, void *context, hs_error *err);
