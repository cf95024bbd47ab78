// Chooses how to compute attention: cuDNN for long bf16 sequences, else our flash kernels, else the plain ones.
//
// cuDNN compiles its kernels on the spot, for this card and this shape, so no test has seen them. A new plan must
// therefore agree with the flash kernels on its first real input before it is trusted.
#include "kernels/cuda/attention.h"

#include "base/log.h"

#include <stdlib.h>

// A plan takes seconds to compile. It repays that for a few long shapes, and not for each length that scoring brings.
enum { MOST_PLANS = 8, SHORTEST_FOR_CUDNN = 256, CUDNN_LENGTH_STEP = 128 };
// bf16's rounding gives a tenth of this.
static const double tolerance = 0.05;

typedef struct {
    hs_attention shape;
    bool backward;
    hs_cudnn_plan *plan; // NULL if cuDNN failed at this shape
    size_t scratch_bytes;
} choice;

struct hs_attention_choices {
    hs_cudnn *cudnn;
    int count;
    choice items[MOST_PLANS];
};

void hs_attention_choices_close(hs_attention_choices *choices) {
    if (choices)
        hs_cudnn_close(choices->cudnn);
    free(choices);
}

static bool flash_takes(const hs_gpu *gpu, const hs_attention_job *job) {
    const uintptr_t addresses = (uintptr_t)job->qkv | (uintptr_t)job->keys | (uintptr_t)job->out |
                                (uintptr_t)job->d_out | (uintptr_t)job->d_qkv;
    return gpu->device.type == HS_TYPE_BF16 && job->head_size <= HS_FLASH_WIDEST_HEAD && job->head_size % 8 == 0 &&
           addresses % 16 == 0;
}

static void run_ours(hs_gpu *gpu, hs_attention_job job) {
    if (job.d_qkv) {
        job.deltas = hs_cuda_scratch(gpu, (size_t)job.sequences * job.heads * job.length * sizeof(float));
        hs_attention_deltas(gpu, &job);
    }
    if (flash_takes(gpu, &job))
        hs_attention_flash(gpu, &job);
    else
        hs_attention_plain(gpu, &job);
}

static bool run_cudnn(hs_gpu *gpu, const choice *chosen, const hs_attention_job *job, hs_error *err) {
    void *scratch = hs_cuda_scratch(gpu, chosen->scratch_bytes);
    return !scratch || hs_cudnn_attend(chosen->plan, job, scratch, err);
}

static bool columns_agree(const hs_bf16 *theirs, const hs_bf16 *ours, size_t rows, size_t stride, size_t first,
                          size_t end) {
    double error = 0, size = 0;
    for (size_t row = 0; row < rows; row++)
        for (size_t at = row * stride + first; at < row * stride + end; at++) {
            const double value = hs_bf16_to_float(ours[at]), difference = hs_bf16_to_float(theirs[at]) - value;
            error += difference * difference;
            size += value * value;
        }
    return !isfinite(size) || error <= tolerance * tolerance * size;
}

// What a pass leaves for its last sequence, on the host.
typedef struct {
    hs_bf16 *rows; // the output, or the gradient
    float *log_sums;
} outcome;

static size_t result_stride(const hs_attention_job *job) {
    return job->d_qkv ? job->qkv_stride : job->out_stride;
}

static bool fetch_outcome(hs_gpu *gpu, const hs_attention_job *job, outcome *found, hs_error *err) {
    const size_t count = result_stride(job) * job->length, sums = (size_t)job->heads * job->length;
    const hs_bf16 *result = job->d_qkv ? job->d_qkv : job->out;
    *found = (outcome){calloc(count, sizeof(hs_bf16)), calloc(sums, sizeof(float))};
    if (!found->rows || !found->log_sums)
        return hs_fail_memory(err);
    hs_cuda_download(&gpu->device, found->rows, result + (job->sequences - 1) * count, count * sizeof(hs_bf16));
    hs_cuda_download(&gpu->device, found->log_sums, job->log_sums + (job->sequences - 1) * sums, sums * sizeof(float));
    return true;
}

static bool outcomes_agree(const hs_attention_job *job, const outcome *theirs, const outcome *ours) {
    const size_t stride = result_stride(job), key_columns = (size_t)job->kv_heads * job->head_size;
    // The gradients of queries, keys and values differ in size, so each is judged alone.
    for (size_t first = 0, end = job->out_stride; first < stride; first = end, end += key_columns)
        if (!columns_agree(theirs->rows, ours->rows, job->length, stride, first, end))
            return false;
    // Either backward pass takes these on trust. A pretrained model's may be so large that fp32's rounding shows.
    for (size_t i = 0; i < (size_t)job->heads * job->length; i++) {
        const double sum = ours->log_sums[i];
        if (isfinite(sum) && !(fabs(theirs->log_sums[i] - sum) <= tolerance + 1e-5 * fabs(sum)))
            return false;
    }
    return true;
}

// Runs both ways and compares. This is the one place where a step waits for the GPU.
static bool prove(hs_gpu *gpu, const choice *chosen, const hs_attention_job *job, hs_error *err) {
    outcome theirs = {0}, ours = {0};
    bool sound = hs_cuda_finish(gpu, "running kernels") && run_cudnn(gpu, chosen, job, err) &&
                 hs_cuda_finish(gpu, "trying cuDNN's attention, which HEARSAY_CUDNN=0 turns off") &&
                 fetch_outcome(gpu, job, &theirs, err);
    if (sound) {
        run_ours(gpu, *job);
        sound = fetch_outcome(gpu, job, &ours, err) &&
                (outcomes_agree(job, &theirs, &ours) || hs_fail(err, "cuDNN's result does not agree with them"));
    }
    free(theirs.rows), free(theirs.log_sums);
    free(ours.rows), free(ours.log_sums);
    return sound;
}

static hs_attention_choices *open_choices(hs_gpu *gpu) {
    hs_attention_choices *choices = calloc(1, sizeof *choices);
    const char *wanted = getenv("HEARSAY_CUDNN");
    if (!choices || (wanted && strcmp(wanted, "0") == 0))
        return choices;
    hs_error err;
    choices->cudnn = hs_cudnn_open(gpu->stream, &err);
    if (!choices->cudnn)
        hs_log("attention uses the built-in kernels, not cuDNN's: %s", err.message);
    return choices;
}

static const choice *choose(hs_gpu *gpu, const hs_attention *shape, const hs_attention_job *job) {
    if (!flash_takes(gpu, job) || (uintptr_t)job->log_sums % 16 != 0 || job->length < SHORTEST_FOR_CUDNN ||
        job->length % CUDNN_LENGTH_STEP != 0)
        return NULL;
    if (!gpu->attention)
        gpu->attention = open_choices(gpu);
    hs_attention_choices *choices = gpu->attention;
    if (!choices || !choices->cudnn)
        return NULL;
    const bool backward = job->d_qkv != NULL;
    for (const choice *known = choices->items; known < choices->items + choices->count; known++)
        if (known->backward == backward && memcmp(&known->shape, shape, sizeof *shape) == 0)
            return known;
    if (choices->count == MOST_PLANS || gpu->capturing)
        return NULL;
    choice *fresh = &choices->items[choices->count++];
    hs_error err;
    *fresh = (choice){*shape, backward};
    fresh->plan = hs_cudnn_plan_attention(choices->cudnn, job, &fresh->scratch_bytes, &err);
    if (fresh->plan && !prove(gpu, fresh, job, &err))
        fresh->plan = NULL;
    if (!fresh->plan && !gpu->failed)
        hs_warn("attention's %s pass uses the built-in kernels: %s", backward ? "backward" : "forward", err.message);
    return fresh;
}

static void run(hs_gpu *gpu, const hs_attention *shape, const hs_attention_job *job) {
    if (!hs_cuda_enter(gpu))
        return;
    const choice *chosen = choose(gpu, shape, job);
    hs_error err;
    if (!chosen || !chosen->plan)
        run_ours(gpu, *job);
    else if (!run_cudnn(gpu, chosen, job, &err))
        hs_cuda_fail(gpu, "%s; HEARSAY_CUDNN=0 does without cuDNN", err.message);
}

static hs_attention_job job_of(const hs_device *device, const hs_attention *op, const void *out, const void *qkv) {
    const size_t head_bytes = op->head_size * hs_type_size(device->type);
    const int stride = (int)((op->heads + 2 * op->kv_heads) * op->head_size);
    return (hs_attention_job){.sequences = (int)op->sequences,
                              .length = (int)op->length,
                              .heads = (int)op->heads,
                              .kv_heads = (int)op->kv_heads,
                              .head_size = (int)op->head_size,
                              .qkv_stride = stride,
                              .key_stride = stride,
                              .out_stride = (int)(op->heads * op->head_size),
                              .scale = 1 / sqrtf((float)op->head_size),
                              .qkv = qkv,
                              .keys = (const char *)qkv + op->heads * head_bytes,
                              .values = (const char *)qkv + (op->heads + op->kv_heads) * head_bytes,
                              .out = (void *)out};
}

void hs_cuda_attention(hs_device *device, const hs_attention *op, void *out, float *log_sums, const void *qkv) {
    hs_attention_job job = job_of(device, op, out, qkv);
    job.log_sums = log_sums;
    run(hs_gpu_of(device), op, &job);
}

void hs_cuda_attention_backward(hs_device *device, const hs_attention *op, void *d_qkv, const void *d_out,
                                const void *out, const float *log_sums, const void *qkv) {
    hs_attention_job job = job_of(device, op, out, qkv);
    job.log_sums = (float *)log_sums;
    job.d_out = d_out;
    job.d_qkv = d_qkv;
    run(hs_gpu_of(device), op, &job);
}

void hs_cuda_attention_cached(hs_device *device, const hs_attention *op, void *out, void *cache, const void *qkv) {
    hs_gpu *gpu = hs_gpu_of(device);
    if (!hs_cuda_enter(gpu))
        return;
    hs_attention_job job = job_of(device, op, out, qkv);
    job.first_position = (int)op->first_position;
    job.key_stride = job.qkv_stride - job.out_stride;
    const size_t element = hs_type_size(device->type), row_bytes = job.key_stride * element;
    hs_cuda_check(gpu,
                  cudaMemcpy2DAsync((char *)cache + op->first_position * row_bytes, row_bytes, job.keys,
                                    job.qkv_stride * element, row_bytes, op->length, cudaMemcpyDeviceToDevice,
                                    gpu->stream),
                  "storing keys and values");
    job.keys = cache;
    job.values = (char *)cache + row_bytes / 2;
    run_ours(gpu, job);
}
