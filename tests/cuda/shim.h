// Lets a host compiler build kernels/cuda/*.cu: what nvcc and kernels/cuda/ptx.cuh would define, on top of the
// fibers of threads.cpp. The runtime's declarations are the toolkit's own.
#pragma once

#include "tests/cuda/stand_in.h"

#include <math.h>
#include <string.h>

#undef __shared__
#define __shared__ static // blocks run one after another
#undef __launch_bounds__
#define __launch_bounds__(...)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

void __syncthreads();
void __syncwarp();
float __shfl_xor_sync(unsigned mask, float value, int distance);

static inline float __uint_as_float(uint32_t bits) {
    return __builtin_bit_cast(float, bits);
}

static inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

static inline int min(int a, int b) {
    return a < b ? a : b;
}

char *dynamic_shared();
uint32_t pack_bf16(float low, float high);
void copy_async_16(void *to, const void *from, bool valid);
void copy_async_4(void *to, const void *from, bool valid);
void wait_for_copies();
void load_matrices(uint32_t (&to)[4], const void *row);
void load_matrices_transposed(uint32_t (&to)[4], const void *row);
void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

static inline float fast_exp2(float x) {
    return exp2f(x);
}

template <class Argument> void check_argument(Argument argument) {
    __builtin_clear_padding(&argument);
    refuse_host_pointers(&argument, sizeof argument);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters are limited to 4 kB");
    (check_argument<Parameters>(arguments), ...);
    auto call = [=] { kernel(arguments...); };
    return launch_kernel(
        config, (const void *)kernel, [](const void *closure) { (*(const decltype(call) *)closure)(); }, &call,
        sizeof call);
}
