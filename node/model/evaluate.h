// Judging a model: held-out loss, HellaSwag and samples. Scoring polls `data->cancel` between passes.
#pragma once

#include "node/data/loader.h"
#include "node/model/model.h"

typedef struct {
    double loss;
    uint64_t tokens;
} hs_held_out;

bool hs_evaluate_loss(hs_model *model, const hs_data_options *data, uint64_t most_tokens, hs_held_out *result,
                      hs_error *err);

typedef struct {
    double accuracy; // choosing by loss a token
    uint64_t examples;
} hs_hellaswag;

// Of `data`, these take the tokenizer, context and cancel.
bool hs_evaluate_hellaswag(hs_model *model, const hs_data_options *data, const char *path, hs_hellaswag *result,
                           hs_error *err);
// Fails where scoring would fail on the file, without a model.
bool hs_check_hellaswag(const hs_data_options *data, const char *path, hs_error *err);

typedef struct {
    const char *prompt;
    bool chat;              // the prompt is a user's message, to be answered in the tokenizer's chat format
    uint32_t tokens, top_k; // top_k 0 keeps all
    uint32_t context, vocab;
    double temperature;
    uint64_t seed;
    void (*emit)(void *context, hs_slice text); // the continuation, in pieces of valid UTF-8
    void *emit_context;
    hs_buffer *ids; // optional; gets the int32 ids of the continuation
} hs_generation;

// Stops early at the end-of-text token. Past `context` tokens, it goes on from the latter half of them.
bool hs_generate(hs_model *model, const hs_tokenizer *tokenizer, const hs_generation *generation, hs_error *err);
