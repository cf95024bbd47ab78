// A back end: the operations that a transformer needs, on one device's memory.
//
// Pointers are device addresses: the host may offset them, and must not follow them. A `void *` holds elements of the
// device's type, which is that of weights, activations and their gradients; the gradients of parameters are always
// fp32, and so is the arithmetic inside an operation. Matrices are dense and row-major, with a row for each token.
// No size need be round, nor any pointer aligned beyond its element.
//
// Operations run in order, perhaps after they return. They give the same bits every time, except cuDNN's backward
// attention. They report nothing: the first failure sticks, later operations do nothing, and `wait` tells of it. A
// back end keeps its own scratch memory.
#pragma once

#include "base/error.h"
#include "base/pool.h"
#include "kernels/adamw.h"

#include <stddef.h>

typedef enum { HS_TYPE_FP32, HS_TYPE_BF16 } hs_type;

static inline size_t hs_type_size(hs_type type) {
    return type == HS_TYPE_BF16 ? sizeof(hs_bf16) : sizeof(float);
}

typedef struct hs_backend hs_backend;

// The first member of each back end's own state.
typedef struct {
    const hs_backend *ops;
    hs_type type;
    bool is_host; // its memory is the process's own
    char name[96];
    uint64_t free_bytes; // when it was opened; 0 for the host
    double peak_flops;   // of matrix products in `type`; 0 if unknown
} hs_device;

// Row r is token_table[tokens[r]], plus position_table[first_position + r % length] where there is such a table.
typedef struct {
    const int32_t *tokens;
    size_t rows;
    uint32_t width, length, first_position;
} hs_embedding;

// out = in x weight^T + bias. The weight is outputs x inputs.
typedef struct {
    const void *weight, *bias; // the bias may be NULL
    size_t rows;
    uint32_t inputs, outputs;
} hs_linear;

// RMSNorm, or LayerNorm where there is a bias.
typedef struct {
    const void *weight, *bias;
    size_t rows;
    uint32_t width;
    float epsilon;
} hs_norm;

typedef enum { HS_SWIGLU, HS_GELU } hs_activation_kind;

// `width` is the output's. For SwiGLU an input row is twice as wide: the gate, then the value that it multiplies.
typedef struct {
    hs_activation_kind kind;
    size_t rows;
    uint32_t width;
} hs_activation;

// Causal attention, scaled by 1 / sqrt(head_size). A row of `qkv` holds the queries of all heads, then the keys, then
// the values; query head h uses key head h / (heads / kv_heads). A row of the output is heads x head_size.
typedef struct {
    uint32_t sequences, length, heads, kv_heads, head_size;
    uint32_t first_position; // 0 except for rope and attention_cached
} hs_attention;

// Rows of logits are `stride` wide, and only the first `vocab` of each count. A negative target is not scored.
typedef struct {
    const int32_t *targets;
    size_t rows;
    uint32_t vocab, stride;
} hs_cross_entropy;

// A run of parameters. `count` and `decayed` are multiples of HS_MOMENT_BLOCK.
typedef struct {
    void *weights;
    float *master; // on a bf16 device, the fp32 weights that `weights` are rounded from; NULL if there are none
    const float *gradients;
    hs_moment_format format;
    void *first, *second;
    float *first_scales, *second_scales; // for 8-bit moments
    size_t count, decayed;               // weight decay applies to the first `decayed`
    uint32_t first_index;                // element i takes hs_adamw_noise_at(step, first_index + i)
} hs_adamw;

struct hs_backend {
    void (*close)(hs_device *device);
    // Zeroed, and aligned to 256 bytes. NULL if there is no room, which does not stick.
    void *(*allocate)(hs_device *device, size_t bytes);
    void (*release)(hs_device *device, void *memory); // takes NULL
    // The host's side may be reused, or read, as soon as these return. Several threads may call them, and `wait`, at
    // once, while nothing else is being issued.
    void (*upload)(hs_device *device, void *to, const void *from, size_t bytes);
    void (*download)(hs_device *device, void *to, const void *from, size_t bytes);
    void (*clear)(hs_device *device, void *memory, size_t bytes);
    bool (*wait)(hs_device *device, hs_error *err);
    // As the system measures it: the process's peak on the host, and on a GPU what has been taken since it was opened.
    uint64_t (*used_bytes)(hs_device *device);
    // Does what `issue` does. That must be the same operations with the same arguments at every call on this device,
    // and no allocate, upload, download or wait, so that a back end may record it once and replay it.
    void (*repeat)(hs_device *device, void (*issue)(void *context), void *context);

    void (*embed)(hs_device *device, const hs_embedding *op, void *out, const void *token_table,
                  const void *position_table);
    // Adds to the tables' gradients; the second may be NULL.
    void (*embed_backward)(hs_device *device, const hs_embedding *op, float *d_token_table, float *d_position_table,
                           const void *d_out);

    // `out_type` is the device's type or, without a bias, fp32.
    void (*linear)(hs_device *device, const hs_linear *op, void *out, hs_type out_type, const void *in);
    void (*linear_backward_input)(hs_device *device, const hs_linear *op, void *d_in, const void *d_out);
    // Overwrites d_weight, or adds to it. Always adds to d_bias, which may be NULL.
    void (*linear_backward_weight)(hs_device *device, const hs_linear *op, float *d_weight, bool add, float *d_bias,
                                   const void *d_out, const void *in);

    // out = norm(in). With an addend, sum = in + addend and out = norm(sum as stored). `sum` may be `in`.
    void (*norm)(hs_device *device, const hs_norm *op, void *out, void *sum, const void *in, const void *addend);
    // `in` is what was normalised. Overwrites d_in, or adds to it. Always adds to d_weight and, for LayerNorm, d_bias.
    void (*norm_backward)(hs_device *device, const hs_norm *op, void *d_in, bool add, float *d_weight, float *d_bias,
                          const void *d_out, const void *in);

    void (*activate)(hs_device *device, const hs_activation *op, void *out, const void *in);
    // d_in may be `in`.
    void (*activate_backward)(hs_device *device, const hs_activation *op, void *d_in, const void *d_out,
                              const void *in);

    // Rotates queries and keys in place, pairing element i of a head with i + head_size / 2. `angles` has a row for
    // each position: head_size / 2 cosines, then as many sines. The inverse is the backward pass.
    void (*rope)(hs_device *device, const hs_attention *op, void *qkv, const float *angles, bool inverse);
    // `log_sums` is sequences x heads x length: the logarithm of each softmax's denominator.
    void (*attention)(hs_device *device, const hs_attention *op, void *out, float *log_sums, const void *qkv);
    void (*attention_backward)(hs_device *device, const hs_attention *op, void *d_qkv, const void *d_out,
                               const void *out, const float *log_sums, const void *qkv);
    // For one sequence: stores the new keys and values at first_position onwards, and attends to the earlier ones too.
    // The cache is 2 x kv_heads x head_size elements for each position: its keys, then its values.
    void (*attention_cached)(hs_device *device, const hs_attention *op, void *out, void *cache, const void *qkv);

    // A loss for each row, 0 where it is not scored. Unless d_logits is NULL, also the gradient of the losses' sum
    // times step->loss_scale, which is 0 in the padding and in rows that are not scored. May overwrite the logits.
    void (*cross_entropy)(hs_device *device, const hs_cross_entropy *op, float *losses, void *d_logits, float *logits,
                          const hs_step_scalars *step);

    void (*sum_squares)(hs_device *device, float *sum, const float *values, size_t count);
    // hs_set_clipping with the total of `sums`.
    void (*clip)(hs_device *device, hs_step_scalars *step, const float *sums, size_t count);
    // Does nothing if step->gradient_scale is 0.
    void (*adamw)(hs_device *device, const hs_adamw *op, const hs_step_scalars *step);
};

// Instruction sets, from the oldest. The CPU kernels are compiled once for each.
typedef enum { HS_CPU_BASELINE, HS_CPU_AVX2, HS_CPU_AVX512, HS_CPU_AVX512_BF16 } hs_cpu_level;

// The newest that this processor has and that ONEDNN_MAX_CPU_ISA, if set, allows.
hs_cpu_level hs_cpu_best_level(void);
// The pool, which may be NULL, must outlive the device. Either type works at every level.
hs_device *hs_cpu_open(hs_type type, hs_cpu_level level, hs_pool *pool, hs_error *err);

#ifdef HS_WITH_CUDA
// 0, with the reason in `why`, where there is no driver, library or card.
int hs_cuda_count(hs_error *why);
// For a process that has no GPU open, and leaves nothing on the card. 0 if the card cannot be asked.
uint64_t hs_cuda_free_bytes(int index);
hs_device *hs_cuda_open(int index, hs_type type, hs_error *err);
#endif
