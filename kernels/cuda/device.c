// Opening a GPU, its memory and failures, and the replay of a step as a CUDA graph.
#include "kernels/cuda/device.h"

#include "base/log.h"
#include "base/units.h"
#include "kernels/cuda/attention.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// A graph takes memory for each launch, on the card and the host, beyond what a plan leaves free. A step with more
// launches than this is one of many large micro-batches, whose kernels outlast their launches anyway.
enum { MOST_LAUNCHES_IN_GRAPH = 8192 };

bool hs_cuda_fail(hs_gpu *gpu, const char *format, ...) {
    pthread_mutex_lock(&gpu->failure_lock);
    if (!gpu->failed) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(gpu->failure.message, sizeof gpu->failure.message, format, arguments);
        va_end(arguments);
        hs_fail_in(&gpu->failure, "cuda:%d", gpu->index);
        gpu->failed = true;
    }
    pthread_mutex_unlock(&gpu->failure_lock);
    return false;
}

bool hs_cuda_check(hs_gpu *gpu, cudaError_t status, const char *doing) {
    return status == cudaSuccess || hs_cuda_fail(gpu, "%s: %s", doing, cudaGetErrorString(status));
}

bool hs_cuda_enter(hs_gpu *gpu) {
    pthread_mutex_lock(&gpu->failure_lock);
    const bool failed = gpu->failed;
    gpu->launches++;
    pthread_mutex_unlock(&gpu->failure_lock);
    return !failed && hs_cuda_check(gpu, cudaSetDevice(gpu->index), "choosing the GPU");
}

bool hs_cuda_finish(hs_gpu *gpu, const char *doing) {
    return hs_cuda_enter(gpu) && hs_cuda_check(gpu, cudaStreamSynchronize(gpu->stream), doing);
}

static bool wait(hs_device *device, hs_error *err) {
    hs_gpu *gpu = hs_gpu_of(device);
    return hs_cuda_finish(gpu, "running kernels") || hs_fail(err, "%s", gpu->failure.message);
}

static uint64_t free_bytes(hs_gpu *gpu) {
    size_t left = 0, total = 0;
    if (hs_cuda_enter(gpu))
        hs_cuda_check(gpu, cudaMemGetInfo(&left, &total), "reading the free memory");
    return left;
}

static uint64_t used_bytes(hs_device *device) {
    const uint64_t left = free_bytes(hs_gpu_of(device));
    return device->free_bytes - HS_MIN(left, device->free_bytes);
}

static void clear(hs_device *device, void *memory, size_t bytes) {
    hs_gpu *gpu = hs_gpu_of(device);
    if (hs_cuda_enter(gpu))
        hs_cuda_check(gpu, cudaMemsetAsync(memory, 0, bytes, gpu->stream), "clearing memory");
}

// cudaMalloc also reports the fault of an earlier kernel, which must not pass for a lack of room.
static void *reserve(hs_gpu *gpu, size_t bytes) {
    if (!hs_cuda_enter(gpu))
        return NULL;
    void *memory = NULL;
    const cudaError_t status = cudaMalloc(&memory, HS_MAX(bytes, 1));
    return status != cudaErrorMemoryAllocation && hs_cuda_check(gpu, status, "running kernels") ? memory : NULL;
}

static void *allocate(hs_device *device, size_t bytes) {
    void *memory = reserve(hs_gpu_of(device), bytes);
    if (memory)
        clear(device, memory, bytes);
    return memory;
}

// Works on a failed device too.
static void release(hs_device *device, void *memory) {
    hs_gpu *gpu = hs_gpu_of(device);
    if (!memory || cudaSetDevice(gpu->index) != cudaSuccess)
        return;
    cudaStreamSynchronize(gpu->stream);
    cudaFree(memory);
}

static void drop_scratch(hs_gpu *gpu) {
    release(&gpu->device, gpu->scratch);
    gpu->scratch = NULL;
    gpu->scratch_bytes = 0;
    if (gpu->replay) // it holds the old address
        cudaGraphExecDestroy(gpu->replay);
    gpu->replay = NULL;
}

void *hs_cuda_scratch(hs_gpu *gpu, size_t bytes) {
    if (gpu->scratch && bytes <= gpu->scratch_bytes)
        return gpu->scratch;
    if (gpu->capturing) {
        hs_cuda_fail(gpu, "a repeated step needs more scratch memory than it did at first");
        return NULL;
    }
    drop_scratch(gpu);
    gpu->scratch = reserve(gpu, bytes);
    if (gpu->scratch)
        gpu->scratch_bytes = bytes;
    else
        hs_cuda_fail(gpu, "out of GPU memory: a further %s is needed; lower train.micro_batch or node.memory",
                     hs_show_bytes((double)bytes).text);
    return gpu->scratch;
}

// Nothing runs during a capture, so a failure in it has done no harm, and the step can still be issued plainly.
static void capture(hs_gpu *gpu, void (*issue)(void *context), void *context) {
    cudaGraph_t graph = NULL;
    if (hs_cuda_check(gpu, cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeThreadLocal), "capturing")) {
        gpu->capturing = true;
        issue(context);
        gpu->capturing = false;
        hs_cuda_check(gpu, cudaStreamEndCapture(gpu->stream, &graph), "capturing");
    }
    if (!gpu->failed)
        hs_cuda_check(gpu, cudaGraphInstantiate(&gpu->replay, graph, 0), "making a graph");
    if (graph)
        cudaGraphDestroy(graph);
    if (gpu->failed) {
        hs_warn("%s; going on without CUDA graphs", gpu->failure.message);
        gpu->replay = NULL;
        gpu->cannot_capture = true;
        gpu->failed = false;
    }
}

// The first call runs plainly, since it makes the plans and the scratch memory.
static void repeat(hs_device *device, void (*issue)(void *context), void *context) {
    hs_gpu *gpu = hs_gpu_of(device);
    if (!hs_cuda_enter(gpu))
        return;
    if (gpu->worth_capturing && !gpu->replay && !gpu->cannot_capture)
        capture(gpu, issue, context);
    if (gpu->replay) {
        hs_cuda_check(gpu, cudaGraphLaunch(gpu->replay, gpu->stream), "launching a graph");
        return;
    }
    gpu->launches = 0;
    issue(context);
    gpu->worth_capturing = gpu->launches <= MOST_LAUNCHES_IN_GRAPH;
}

static void close_device(hs_device *device) {
    hs_gpu *gpu = hs_gpu_of(device);
    if (gpu->stream) {
        cudaSetDevice(gpu->index);
        cudaStreamSynchronize(gpu->stream);
        drop_scratch(gpu);
        hs_attention_choices_close(gpu->attention);
        hs_cublas_close(gpu->cublas);
        hs_cuda_staging_close(gpu->staging);
        cudaStreamDestroy(gpu->stream);
    }
    pthread_mutex_destroy(&gpu->failure_lock);
    free(gpu);
}

#define ENTRY(name) .name = hs_cuda_##name,
static const hs_backend backend = {.close = close_device,
                                   .allocate = allocate,
                                   .release = release,
                                   .clear = clear,
                                   .wait = wait,
                                   .used_bytes = used_bytes,
                                   .repeat = repeat,
                                   HS_CUDA_OPERATIONS(ENTRY)};

// Dense operations that one multiprocessor does in a clock, with fp32 sums, by NVIDIA's data sheets. 0 if unknown.
static double operations_a_clock(const struct cudaDeviceProp *card, hs_type type) {
    const int generation = 10 * card->major + card->minor;
    if (type == HS_TYPE_FP32)
        return generation == 80 ? 128 : 256;
    if (generation == 86 || generation == 89 || generation == 120)
        return strstr(card->name, "GeForce") ? 512 : 1024;
    return generation == 80 ? 2048 : generation == 90 ? 4096 : generation == 100 ? 8192 : 0;
}

static bool describe(hs_gpu *gpu) {
    struct cudaDeviceProp card;
    int kilohertz = 0;
    if (!hs_cuda_check(gpu, cudaGetDeviceProperties(&card, gpu->index), "reading the GPU's properties") ||
        !hs_cuda_check(gpu, cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, gpu->index), "reading its clock"))
        return false;
    if (card.major < 8)
        return hs_cuda_fail(gpu, "%s has compute capability %d.%d, and 8.0 (Ampere) or later is needed", card.name,
                            card.major, card.minor);
    snprintf(gpu->device.name, sizeof gpu->device.name, "cuda:%d (%.64s)", gpu->index, card.name);
    gpu->processors = card.multiProcessorCount;
    gpu->device.peak_flops = operations_a_clock(&card, gpu->device.type) * gpu->processors * kilohertz * 1e3;
    return true;
}

static bool start(hs_gpu *gpu) {
    if (describe(gpu) && hs_cuda_enter(gpu) &&
        hs_cuda_check(gpu, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "making a stream") &&
        hs_cuda_staging_open(gpu) && hs_cublas_open(gpu))
        gpu->device.free_bytes = free_bytes(gpu);
    return !gpu->failed;
}

// Returns -1 for a driver that is there and cannot be used.
static int count_cards(hs_error *why) {
    int count = 0, driver = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0)
        return count;
    cudaDriverGetVersion(&driver);
    if (driver == 0 || status == cudaErrorStubLibrary)
        return hs_fail(why, "no NVIDIA driver is installed");
    if (status == cudaSuccess || status == cudaErrorNoDevice)
        return hs_fail(why, "the NVIDIA driver shows no GPU");
    if (status == cudaErrorInsufficientDriver)
        hs_fail(why, "the NVIDIA driver is for CUDA %d and this build is for CUDA %d; update the driver, or build here",
                driver / 1000, CUDART_VERSION / 1000);
    else
        hs_fail(why, "the NVIDIA driver does not start: %s", cudaGetErrorString(status));
    return -1;
}

// A broken driver counts as one card, so that nobody falls to the CPU without opening it and hearing why.
int hs_cuda_count(hs_error *why) {
    return abs(count_cards(why));
}

uint64_t hs_cuda_free_bytes(int index) {
    size_t left = 0, total = 0;
    if (cudaSetDevice(index) != cudaSuccess)
        return 0;
    const bool known = cudaMemGetInfo(&left, &total) == cudaSuccess;
    cudaDeviceReset(); // ends this process's context only
    return known ? left : 0;
}

hs_device *hs_cuda_open(int index, hs_type type, hs_error *err) {
    const int count = count_cards(err);
    if (count <= 0)
        return NULL;
    if (index < 0 || index >= count) {
        hs_fail_call(err, "there is no cuda:%d; this machine's last GPU is cuda:%d", index, count - 1);
        return NULL;
    }
    hs_gpu *gpu = malloc(sizeof *gpu);
    if (!gpu) {
        hs_fail_memory(err);
        return NULL;
    }
    *gpu =
        (hs_gpu){.device = {.ops = &backend, .type = type}, .index = index, .failure_lock = PTHREAD_MUTEX_INITIALIZER};
    if (start(gpu))
        return &gpu->device;
    *err = gpu->failure;
    close_device(&gpu->device);
    return NULL;
}
