// Matrix products through cuBLASLt, which is column-major: it sees each of our matrices as its transpose.
//
// A product takes the heuristic's first choice. Timing the candidates would make the bits differ from run to run.
#include "kernels/cuda/device.h"

#include "base/random.h"

#include <cublasLt.h>
#include <stdlib.h>

#define FUNCTIONS(X)                        \
    X(cublasLtCreate)                       \
    X(cublasLtDestroy)                      \
    X(cublasLtGetStatusString)              \
    X(cublasLtMatmul)                       \
    X(cublasLtMatmulAlgoGetHeuristic)       \
    X(cublasLtMatmulDescCreate)             \
    X(cublasLtMatmulDescDestroy)            \
    X(cublasLtMatmulDescSetAttribute)       \
    X(cublasLtMatmulPreferenceCreate)       \
    X(cublasLtMatmulPreferenceDestroy)      \
    X(cublasLtMatmulPreferenceSetAttribute) \
    X(cublasLtMatrixLayoutCreate)           \
    X(cublasLtMatrixLayoutDestroy)

enum { WORKSPACE_BYTES = 32 << 20 }; // what NVIDIA advises for Hopper
enum { PLAN_SETS = 64, PLANS_A_SET = 4 };

// d (m x n) = op(a) (m x k) times op(b) (k x n), plus the bias or the old d.
typedef struct {
    uint64_t m, n, k;
    bool transpose_a, transpose_b, add;
    const void *a, *b, *bias;
    void *d;
    hs_type d_type;
} product;

// All that the choice of an algorithm depends on.
typedef struct {
    uint64_t words[4];
} plan_key;

typedef struct {
    plan_key key;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, d;
    cublasLtMatmulHeuristicResult_t choice;
} plan;

struct hs_cublas {
    FUNCTIONS(HS_CUDA_FUNCTION)
    cublasLtHandle_t handle;
    cublasLtMatmulPreference_t preference;
    void *workspace;
    plan plans[PLAN_SETS][PLANS_A_SET];
};

static bool check(hs_gpu *gpu, cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ||
           hs_cuda_fail(gpu, "cuBLASLt: %s", gpu->cublas->cublasLtGetStatusString(status));
}

static bool prefer(hs_gpu *gpu, cublasLtMatmulPreferenceAttributes_t what, const void *value, size_t size) {
    return check(gpu, gpu->cublas->cublasLtMatmulPreferenceSetAttribute(gpu->cublas->preference, what, value, size));
}

bool hs_cublas_open(hs_gpu *gpu) {
    hs_cublas *cublas = gpu->cublas = calloc(1, sizeof *cublas);
    if (!cublas)
        return hs_cuda_fail(gpu, "out of host memory");
#define SYMBOL(name) {#name, &cublas->name},
    const hs_cuda_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    hs_error err;
    if (!hs_cuda_load(HS_CUDA_LIBRARY("cublasLt", CUBLAS_VER_MAJOR), symbols, HS_COUNT(symbols), &err))
        return hs_cuda_fail(gpu, "%s", err.message);
    const uint64_t workspace_bytes = WORKSPACE_BYTES;
    return check(gpu, cublas->cublasLtCreate(&cublas->handle)) &&
           check(gpu, cublas->cublasLtMatmulPreferenceCreate(&cublas->preference)) &&
           prefer(gpu, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes) &&
           hs_cuda_check(gpu, cudaMalloc(&cublas->workspace, WORKSPACE_BYTES), "making cuBLASLt's workspace");
}

static void drop_plan(hs_cublas *cublas, plan *old) {
    const cublasLtMatrixLayout_t layouts[] = {old->a, old->b, old->d};
    for (int i = 0; i < 3; i++)
        if (layouts[i])
            cublas->cublasLtMatrixLayoutDestroy(layouts[i]);
    if (old->operation)
        cublas->cublasLtMatmulDescDestroy(old->operation);
    *old = (plan){0};
}

void hs_cublas_close(hs_cublas *cublas) {
    if (cublas && cublas->handle) {
        for (int set = 0; set < PLAN_SETS; set++)
            for (int way = 0; way < PLANS_A_SET; way++)
                drop_plan(cublas, &cublas->plans[set][way]);
        if (cublas->preference)
            cublas->cublasLtMatmulPreferenceDestroy(cublas->preference);
        cublas->cublasLtDestroy(cublas->handle);
        cudaFree(cublas->workspace);
    }
    free(cublas);
}

static int alignment_bits(const void *pointer) {
    return __builtin_ctzll((uintptr_t)pointer | 256);
}

static plan_key key_of(const product *job) {
    const int traits[] = {job->transpose_a,       job->transpose_b,         (int)job->d_type,
                          job->bias != NULL,      alignment_bits(job->a),   alignment_bits(job->b),
                          alignment_bits(job->d), alignment_bits(job->bias)};
    uint64_t packed = 0;
    for (size_t i = 0; i < HS_COUNT(traits); i++)
        packed = packed << 4 | (uint64_t)traits[i];
    return (plan_key){{job->m, job->n, job->k, packed}};
}

static bool set(hs_gpu *gpu, const plan *target, cublasLtMatmulDescAttributes_t what, const void *value, size_t size) {
    return check(gpu, gpu->cublas->cublasLtMatmulDescSetAttribute(target->operation, what, value, size));
}

static bool set_bias(hs_gpu *gpu, const plan *target, const void *bias) {
    return !bias || set(gpu, target, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
}

// The sizes are those after the transposition, if any.
static bool lay_out(hs_gpu *gpu, cublasLtMatrixLayout_t *layout, hs_type type, uint64_t rows, uint64_t columns,
                    bool transposed) {
    const uint64_t height = transposed ? columns : rows, width = transposed ? rows : columns;
    return check(gpu, gpu->cublas->cublasLtMatrixLayoutCreate(layout, type == HS_TYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F,
                                                              height, width, (int64_t)height));
}

static bool promise_alignment(hs_gpu *gpu, cublasLtMatmulPreferenceAttributes_t matrix, const void *pointer) {
    const uint32_t bytes = 1U << alignment_bits(pointer);
    return prefer(gpu, matrix, &bytes, sizeof bytes);
}

// The partial sums of a product that is split along k must stay in fp32. In an fp32 output they may be added in place,
// in a fixed order, which is the only way to split a weight's gradient whose parts outgrow the workspace.
static bool allow_splitting(hs_gpu *gpu, hs_type d_type) {
    const uint32_t ways =
        d_type == HS_TYPE_FP32 ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    return prefer(gpu, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &ways, sizeof ways);
}

static bool make_plan(hs_gpu *gpu, plan *made, const product *job) {
    hs_cublas *cublas = gpu->cublas;
    const int32_t op_a = job->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N,
                  op_b = job->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const uint32_t epilogue = job->bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    int found = 0;
    // CUBLAS_COMPUTE_32F, unlike its FAST forms, never narrows fp32 inputs to TF32.
    return check(gpu, cublas->cublasLtMatmulDescCreate(&made->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F)) &&
           set(gpu, made, CUBLASLT_MATMUL_DESC_TRANSA, &op_a, sizeof op_a) &&
           set(gpu, made, CUBLASLT_MATMUL_DESC_TRANSB, &op_b, sizeof op_b) &&
           set(gpu, made, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue) &&
           set_bias(gpu, made, job->bias) &&
           lay_out(gpu, &made->a, gpu->device.type, job->m, job->k, job->transpose_a) &&
           lay_out(gpu, &made->b, gpu->device.type, job->k, job->n, job->transpose_b) &&
           lay_out(gpu, &made->d, job->d_type, job->m, job->n, false) && allow_splitting(gpu, job->d_type) &&
           promise_alignment(gpu, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, job->a) &&
           promise_alignment(gpu, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, job->b) &&
           promise_alignment(gpu, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, job->d) &&
           promise_alignment(gpu, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, job->d) &&
           check(gpu, cublas->cublasLtMatmulAlgoGetHeuristic(cublas->handle, made->operation, made->a, made->b, made->d,
                                                             made->d, cublas->preference, 1, &made->choice, &found)) &&
           (found > 0 || hs_cuda_fail(gpu, "cuBLASLt has no algorithm for a product of %zu x %zu x %zu", (size_t)job->m,
                                      (size_t)job->n, (size_t)job->k));
}

// Scoring brings ever new numbers of rows, so old plans give way.
static const plan *find_plan(hs_gpu *gpu, const product *job) {
    const plan_key key = key_of(job);
    uint64_t hash = 0;
    for (size_t i = 0; i < HS_COUNT(key.words); i++)
        hash = hs_random_at(hash, key.words[i]);
    plan *candidates = gpu->cublas->plans[hash % PLAN_SETS];
    for (int way = 0; way < PLANS_A_SET; way++)
        if (memcmp(&candidates[way].key, &key, sizeof key) == 0)
            return &candidates[way];
    drop_plan(gpu->cublas, &candidates[PLANS_A_SET - 1]);
    memmove(candidates + 1, candidates, (PLANS_A_SET - 1) * sizeof *candidates);
    *candidates = (plan){0};
    if (!make_plan(gpu, candidates, job))
        return NULL;
    candidates->key = key;
    return candidates;
}

static void multiply(hs_gpu *gpu, const product *job) {
    const plan *chosen = hs_cuda_enter(gpu) ? find_plan(gpu, job) : NULL;
    if (!chosen || !set_bias(gpu, chosen, job->bias))
        return;
    const float alpha = 1, beta = job->add;
    check(gpu, gpu->cublas->cublasLtMatmul(gpu->cublas->handle, chosen->operation, &alpha, job->a, chosen->a, job->b,
                                           chosen->b, &beta, job->d, chosen->d, job->d, chosen->d, &chosen->choice.algo,
                                           gpu->cublas->workspace, WORKSPACE_BYTES, gpu->stream));
}

void hs_cuda_linear(hs_device *device, const hs_linear *op, void *out, hs_type out_type, const void *in) {
    multiply(hs_gpu_of(device), &(product){op->outputs, op->rows, op->inputs, .transpose_a = true, .a = op->weight,
                                           .b = in, .bias = op->bias, .d = out, .d_type = out_type});
}

void hs_cuda_linear_backward_input(hs_device *device, const hs_linear *op, void *d_in, const void *d_out) {
    multiply(hs_gpu_of(device), &(product){op->inputs, op->rows, op->outputs, .a = op->weight, .b = d_out, .d = d_in,
                                           .d_type = device->type});
}

void hs_cuda_linear_backward_weight(hs_device *device, const hs_linear *op, float *d_weight, bool add, float *d_bias,
                                    const void *d_out, const void *in) {
    hs_gpu *gpu = hs_gpu_of(device);
    if (d_bias)
        hs_cuda_add_tall_columns(gpu, d_bias, d_out, op->rows, op->outputs);
    multiply(gpu, &(product){op->inputs, op->outputs, op->rows, .transpose_b = true, .add = add, .a = in, .b = d_out,
                             .d = d_weight, .d_type = HS_TYPE_FP32});
}
