// The architecture of a run's model.
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef enum { HS_ARCH_LLAMA, HS_ARCH_GPT2, HS_ARCH_QWEN2 } hs_arch;

enum { HS_MOST_LAYERS = 1024, HS_MOST_HIDDEN = 1 << 16, HS_MOST_FFN = 1 << 18, HS_MOST_HEADS = 1024 };
enum { HS_MOST_HEAD_SIZE = 256, HS_MOST_VOCAB = 1 << 21, HS_MOST_POSITIONS = 1 << 24 };

// Llama 3's stretching of the rotary frequencies. A factor of 0 leaves them as they are.
typedef struct {
    double factor, low_frequency_factor, high_frequency_factor;
    uint32_t original_context;
} hs_rope_scaling;

typedef struct {
    hs_arch arch;
    uint32_t layers, hidden, ffn, heads, kv_heads, head_size, vocab;
    uint32_t positions; // the longest context that the model takes; GPT-2 learns this many
    bool tie_embeddings;
    double norm_epsilon, rope_theta;
    hs_rope_scaling rope_scaling;
} hs_shape;

// Refuses a shape that is inconsistent or past a limit, naming the config key at fault.
bool hs_shape_check(const hs_shape *shape, hs_error *err);
// The same for a shape whose ledger could not be sent to a joiner.
bool hs_shape_check_joinable(const hs_shape *shape, hs_error *err);
