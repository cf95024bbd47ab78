// Every combination of the ways to save memory is tried. Each gets the largest micro-batch and the least recomputation
// that it has room for, and the one with the lowest estimated cost wins.
#include "node/model/plan.h"

#include "base/macros.h"
#include "base/units.h"
#include "node/model/buffers.h"

#include <stdio.h>

enum { MEGABYTE = 1 << 20 };
// The program with its libraries, tokenizer and data in flight; each thread's packed tiles; and on a GPU the driver's
// and libraries' own memory on either side.
enum { PROCESS_MEGABYTES = 36, THREAD_MEGABYTES = 8, CUDA_HOST_MEGABYTES = 1024, CUDA_DEVICE_MEGABYTES = 1024 };

typedef struct {
    const hs_model_options *options;
    const hs_arrangement *arrangement;
    const hs_target *target;
} problem;

hs_footprint hs_plan_footprint(const hs_model_options *options, const hs_arrangement *arrangement,
                               const hs_target *target, const hs_plan *plan) {
    const hs_shape *shape = options->shape;
    hs_footprint bytes = hs_buffers_measure(options, arrangement, plan);
    bytes.device = bytes.weights + bytes.moments + bytes.gradients + bytes.activations;
    bytes.host = (uint64_t)PROCESS_MEGABYTES * MEGABYTE + options->other_host_bytes[plan->bf16_weights];
    if (target->is_host) {
        const uint64_t attention = (uint64_t)options->context * (shape->head_size + 32) * 20;
        bytes.device += (uint64_t)target->threads * ((uint64_t)THREAD_MEGABYTES * MEGABYTE + attention);
        bytes.host += bytes.device;
    } else {
        const uint64_t attention =
            (uint64_t)plan->micro_batch * options->context * shape->heads * shape->head_size * 16;
        bytes.device += (uint64_t)CUDA_DEVICE_MEGABYTES * MEGABYTE + attention;
        bytes.host += (uint64_t)CUDA_HOST_MEGABYTES * MEGABYTE;
    }
    return bytes;
}

static hs_footprint footprint(const problem *task, const hs_plan *plan) {
    return hs_plan_footprint(task->options, task->arrangement, task->target, plan);
}

static bool fits(const problem *task, const hs_plan *plan) {
    const hs_footprint bytes = footprint(task, plan);
    return bytes.host <= task->target->host_budget &&
           (task->target->is_host || bytes.device <= task->target->device_budget);
}

// Relative time for a token. Each micro-batch reads the weights and rewrites the gradients, which takes as long as the
// arithmetic for so many tokens; so does each chunk of logits for the output layer. The lean formats cost little time,
// but are charged a few percent so that exactness is not given up for less.
static double cost(const problem *task, const hs_plan *plan) {
    const hs_model_options *options = task->options;
    const double tokens_for_pass = task->target->is_host ? 60 : 400;
    const hs_layer *table = &task->arrangement->layers[HS_ROLE_TOKENS];
    const double output_share = (double)table->rows * table->columns / (double)task->arrangement->size;
    const double moment_charges[] = {[HS_MOMENTS_FP32] = 0, [HS_MOMENTS_BF16] = 0.02, [HS_MOMENTS_8BIT] = 0.05};
    return 1 + plan->recomputed / (3.0 * options->shape->layers) + (plan->span ? 1 / 3.0 : 0) +
           tokens_for_pass * (1.0 / plan->micro_batch / options->context + output_share / plan->logit_rows) +
           moment_charges[plan->moments] + 0.06 * plan->bf16_weights + 0.04 * plan->step_in_backward +
           (plan->type != task->target->type);
}

// Past this, a CPU loses more to its caches than it gains, and a GPU gains nothing.
static uint32_t largest_micro_batch(const problem *task) {
    const hs_model_options *options = task->options;
    const uint32_t host_tokens =
        options->batch ? HS_MAX(2048, 256 * task->target->threads) : 256 * task->target->threads;
    const uint32_t tokens = task->target->is_host ? host_tokens : options->batch ? 65536 : 16384;
    const uint32_t asked = options->compute->micro_batch,
                   sequences = asked ? asked : HS_MAX(tokens / options->context, 1);
    return options->batch ? HS_MIN(sequences, options->batch) : sequences;
}

static uint32_t most_logit_rows(const problem *task) {
    const hs_shape *shape = task->options->shape;
    if (task->target->is_host)
        return HS_MAX(HS_MIN(shape->hidden, 1024), 128 * (uint32_t)task->target->threads);
    return shape->vocab > 65536 ? 4096 : 8192;
}

// Leaves the fewest recomputed blocks with which the plan fits, or else all.
static void recompute_to_fit(const problem *task, hs_plan *plan) {
    uint32_t high = task->options->batch ? task->options->shape->layers : 0, low = plan->span ? high : 0;
    while (low < high) {
        plan->recomputed = (low + high) / 2;
        if (fits(task, plan))
            high = plan->recomputed;
        else
            low = plan->recomputed + 1;
    }
    plan->recomputed = low;
}

typedef struct {
    hs_plan fastest, smallest;
    bool any_fits;
    uint64_t least_bytes;
} search;

static void consider(const problem *task, hs_plan plan, search *best) {
    recompute_to_fit(task, &plan);
    if (fits(task, &plan) && (!best->any_fits || cost(task, &plan) < cost(task, &best->fastest))) {
        best->fastest = plan;
        best->any_fits = true;
    }
    const hs_footprint bytes = footprint(task, &plan);
    if (bytes.device + bytes.host < best->least_bytes) {
        best->smallest = plan;
        best->least_bytes = bytes.device + bytes.host;
    }
}

static void consider_sizes(const problem *task, hs_plan plan, search *best) {
    const hs_model_options *options = task->options;
    for (uint32_t most = largest_micro_batch(task); most; most = options->compute->micro_batch ? 0 : most * 2 / 3) {
        // As many passes as `most` would need, of equal size.
        const bool even_out = options->batch && !options->compute->micro_batch;
        plan.micro_batch = even_out ? HS_CEIL_DIV(options->batch, HS_CEIL_DIV(options->batch, most)) : most;
        for (uint32_t shrink = 1; shrink <= 4; shrink *= 4) {
            plan.logit_rows = HS_MIN(most_logit_rows(task) / shrink, (uint64_t)plan.micro_batch * options->context);
            consider(task, plan, best);
        }
    }
}

// The inputs that exist at once number layers / span + span. With few blocks that saves nothing.
static uint32_t best_span(const problem *task) {
    const uint32_t layers = task->options->shape->layers;
    return layers < 6 ? 0 : (uint32_t)ceil(sqrt(layers));
}

static void consider_formats(const problem *task, hs_type type, search *best) {
    const bool narrow = type == HS_TYPE_BF16;
    if (!task->options->batch) {
        consider_sizes(task, (hs_plan){.type = type, .bf16_weights = narrow}, best);
        return;
    }
    for (int bf16_weights = 0; bf16_weights <= narrow; bf16_weights++)
        for (hs_moment_format moments = HS_MOMENTS_FP32; moments <= HS_MOMENTS_8BIT; moments++)
            for (int thrift = 0; thrift <= 2; thrift++)
                consider_sizes(
                    task, (hs_plan){type, bf16_weights, moments, thrift > 0, .span = thrift > 1 ? best_span(task) : 0},
                    best);
}

static hs_plan leanest(const problem *task) {
    const hs_model_options *options = task->options;
    const hs_type type = task->target->may_narrow ? HS_TYPE_BF16 : task->target->type;
    const uint32_t micro_batch = options->compute->micro_batch ? largest_micro_batch(task) : 1;
    return (hs_plan){type,
                     type == HS_TYPE_BF16,
                     HS_MOMENTS_8BIT,
                     true,
                     options->shape->layers,
                     micro_batch,
                     HS_MIN(most_logit_rows(task) / 4, (uint64_t)micro_batch * options->context),
                     best_span(task)};
}

static bool refuse(const problem *task, const hs_plan *plan, hs_error *err) {
    const hs_footprint bytes = footprint(task, plan);
    const hs_target *target = task->target;
    const hs_compute_settings *compute = task->options->compute;
    const bool card = !target->is_host && bytes.device > target->device_budget;
    const uint64_t budget = card ? target->device_budget : target->host_budget;
    const char *source = budget == compute->memory ? "node.memory is"
                         : budget == (card ? compute->card_share : compute->host_share)
                             ? "each node's share of what is free is"
                             : "the free amount is";
    return hs_fail(err,
                   "the model needs at least %s of %s, and %s %s; lower %s%smodel.context, %sor use a smaller model",
                   hs_show_bytes((double)(card ? bytes.device : bytes.host)).text, card ? "GPU memory" : "memory",
                   source, hs_show_bytes((double)budget).text, plan->micro_batch > 1 ? "train.micro_batch or " : "",
                   task->options->batch > 1 ? "train.batch or " : "",
                   plan->type == HS_TYPE_FP32 ? "set node.precision to bf16, " : "");
}

bool hs_plan_choose(const hs_model_options *options, const hs_arrangement *arrangement, const hs_target *target,
                    hs_plan *plan, hs_error *err) {
    const problem task = {options, arrangement, target};
    if (options->batch && options->compute->plan == HS_PLAN_LEANEST) {
        *plan = leanest(&task);
        return fits(&task, plan) || refuse(&task, plan, err);
    }
    search best = {.least_bytes = UINT64_MAX};
    consider_formats(&task, target->type, &best);
    if (target->may_narrow)
        consider_formats(&task, HS_TYPE_BF16, &best);
    *plan = best.any_fits ? best.fastest : best.smallest;
    return best.any_fits || refuse(&task, plan, err);
}

double hs_token_flops(const hs_model_options *options, const hs_arrangement *arrangement) {
    const hs_shape *shape = options->shape;
    const double attention = (double)shape->heads * shape->head_size * options->context;
    return 6 * (shape->layers * ((double)arrangement->groups[1].matrices + attention) +
                (double)shape->vocab * shape->hidden);
}

hs_plan_text hs_plan_describe(const hs_model_options *options, const hs_plan *plan) {
    const char *const moments[] = {"fp32", "bf16", "8-bit"};
    const char *type = plan->type == HS_TYPE_BF16 ? "bf16" : "fp32";
    hs_plan_text line;
    char recomputed[48] = "";
    if (plan->recomputed)
        snprintf(recomputed, sizeof recomputed, ", %u of %u blocks recomputed%s", plan->recomputed,
                 options->shape->layers, plan->span ? " twice" : "");
    if (!options->batch)
        snprintf(line.text, sizeof line.text, "%s", type);
    else
        snprintf(line.text, sizeof line.text, "%s, %s weights, %s moments, micro-batch %u%s%s", type,
                 plan->bf16_weights ? "bf16" : "fp32", moments[plan->moments], plan->micro_batch, recomputed,
                 plan->step_in_backward ? ", step inside the backward pass" : "");
    return line;
}
