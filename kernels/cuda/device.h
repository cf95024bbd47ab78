// The CUDA back end's state, and what its files ask of each other. All work goes through one stream.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>
#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/macros.h"
#include "kernels/backend.h"

typedef struct hs_cuda_staging hs_cuda_staging;
typedef struct hs_cublas hs_cublas;
typedef struct hs_attention_choices hs_attention_choices;

typedef struct {
    hs_device device;
    int index, processors;
    cudaStream_t stream;

    pthread_mutex_t failure_lock;
    bool failed;
    hs_error failure;

    void *scratch;
    size_t scratch_bytes;

    size_t launches; // near enough: the calls of hs_cuda_enter, counted under the lock
    bool worth_capturing, capturing, cannot_capture;
    cudaGraphExec_t replay;

    hs_cuda_staging *staging;
    hs_cublas *cublas;
    hs_attention_choices *attention; // made when cuDNN first could help
} hs_gpu;

static inline hs_gpu *hs_gpu_of(hs_device *device) {
    return (hs_gpu *)device;
}

// Makes this the calling thread's GPU. False if it has failed, and then nothing may be issued.
bool hs_cuda_enter(hs_gpu *gpu);
// Both keep the first failure for `wait`, and return false for one.
bool hs_cuda_fail(hs_gpu *gpu, const char *format, ...) HS_PRINTF(2);
bool hs_cuda_check(hs_gpu *gpu, cudaError_t status, const char *doing);
// Waits for all that has been issued. False if the GPU has failed.
bool hs_cuda_finish(hs_gpu *gpu, const char *doing);
// Memory for one operation, aligned to 256 bytes. The next call may move it. NULL is a failure.
void *hs_cuda_scratch(hs_gpu *gpu, size_t bytes);

// library.c: NVIDIA's libraries are loaded on demand, so that the program starts without them, and never unloaded.
typedef struct {
    const char *name;
    void *pointer; // to the function pointer to fill
} hs_cuda_symbol;

#define HS_CUDA_QUOTE(text) #text
#define HS_CUDA_LIBRARY(name, version) "lib" name ".so." HS_CUDA_QUOTE(version)
#define HS_CUDA_FUNCTION(name) __typeof__(name) *(name);

bool hs_cuda_load(const char *library, const hs_cuda_symbol *symbols, size_t count, hs_error *err);

// transfer.c
bool hs_cuda_staging_open(hs_gpu *gpu);
void hs_cuda_staging_close(hs_cuda_staging *staging);

// linear.c
bool hs_cublas_open(hs_gpu *gpu);
void hs_cublas_close(hs_cublas *cublas);

// columns.cu: sets `sums` to the column sums of a matrix, or adds those to it. The second is quicker for a tall
// matrix, and takes the scratch memory.
void hs_cuda_sum_columns(hs_gpu *gpu, float *sums, bool add, const void *matrix, hs_type type, size_t rows,
                         size_t width);
void hs_cuda_add_tall_columns(hs_gpu *gpu, float *sums, const void *matrix, size_t rows, size_t width);

// Each operation is declared by its place in the table, so that the two cannot disagree.
#define HS_CUDA_OPERATIONS(X) \
    X(upload)                 \
    X(download)               \
    X(embed)                  \
    X(embed_backward)         \
    X(linear)                 \
    X(linear_backward_input)  \
    X(linear_backward_weight) \
    X(norm)                   \
    X(norm_backward)          \
    X(activate)               \
    X(activate_backward)      \
    X(rope)                   \
    X(attention)              \
    X(attention_backward)     \
    X(attention_cached)       \
    X(cross_entropy)          \
    X(sum_squares)            \
    X(clip)                   \
    X(adamw)

#define HS_CUDA_DECLARE(name) __typeof__(*((hs_backend *)0)->name) hs_cuda_##name;
HS_CUDA_OPERATIONS(HS_CUDA_DECLARE)

#ifdef __cplusplus
}
#endif
