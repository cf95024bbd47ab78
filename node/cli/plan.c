// What a run will need, without allocating any of it.
#include "base/macros.h"
#include "base/units.h"
#include "node/cli/commands.h"
#include "node/config/found.h"
#include "node/model/buffers.h"
#include "node/model/device.h"
#include "node/train/outer.h"
#include "proto/encoder.h"
#include "proto/job.h"

// Rough rates of useful arithmetic, for the length of a round when --speed is not given.
#define GPU_FLOPS 300e12
#define GPU_SHARE_OF_PEAK 0.45
#define THREAD_FLOPS 150e9

typedef struct {
    const hs_spec *spec;
    hs_model_options options;
    hs_tensors tensors;
    hs_arrangement arrangement;
    uint32_t nodes;
    double speed; // tokens a second
    hs_target target;
    char device[128];
} study;

static hs_shown bytes(uint64_t count) {
    return hs_show_bytes((double)count);
}

static hs_target absent_gpu(const study *run, uint64_t budget) {
    return (hs_target){.type = run->options.compute->precision == HS_PRECISION_FP32 ? HS_TYPE_FP32 : HS_TYPE_BF16,
                       .device_budget = budget,
                       .host_budget = UINT64_MAX};
}

static hs_footprint least_on_gpu(const study *run) {
    const hs_target too_small = absent_gpu(run, 0);
    hs_plan plan;
    hs_plan_choose(&run->options, &run->arrangement, &too_small, &plan, &(hs_error){0});
    return hs_plan_footprint(&run->options, &run->arrangement, &too_small, &plan);
}

// node.memory is taken at its word, since the plan may be for another machine.
static void find_target(study *run) {
    const hs_compute_settings *compute = run->options.compute;
    hs_device *gpu;
    hs_model_options looking = run->options;
    looking.batch = 0;
    double flops = GPU_FLOPS;
    if (hs_open_gpu(&looking, &gpu, &(hs_error){0})) {
        run->target = hs_target_here(compute, hs_thread_count(compute), gpu);
        snprintf(run->device, sizeof run->device, "%s", gpu ? gpu->name : "this machine's CPU");
        if (!gpu)
            flops = THREAD_FLOPS * run->target.threads * (run->target.type == HS_TYPE_BF16 ? 2 : 1);
        else if (gpu->peak_flops)
            flops = GPU_SHARE_OF_PEAK * gpu->peak_flops;
    } else {
        run->target = absent_gpu(run, least_on_gpu(run).device);
        snprintf(run->device, sizeof run->device, "%s", compute->memory ? "a GPU" : "the smallest GPU that would do");
    }
    if (gpu)
        gpu->ops->close(gpu);
    if (compute->memory)
        *(run->target.is_host ? &run->target.host_budget : &run->target.device_budget) = compute->memory;
    if (!run->speed)
        run->speed = flops / hs_token_flops(&run->options, &run->arrangement);
}

// A checkpoint holds the ledger, own weights, base, residual and moments. The next is written beside it.
static uint64_t disk_bytes(const study *run, const hs_plan *plan, const hs_footprint *needs) {
    const uint64_t params = run->tensors.layout.params;
    return 2 * (params * (sizeof(int32_t) + (plan->bf16_weights ? 6 : 12)) + needs->moments);
}

// Updates stay on disk while their round is open, and until the ledger is next stored.
static uint64_t stored_update_bytes(const study *run) {
    const hs_coding densest = hs_coding_for(run->spec, &run->tensors.layout, INFINITY);
    const uint32_t rounds = HS_MIN(hs_spec_rounds(run->spec), run->spec->outer.window + HS_MOST_UNSTORED_ROUNDS);
    return (uint64_t)(hs_coding_bytes(&densest, &run->tensors.layout) * run->nodes * rounds);
}

static void report_memory(const study *run, json_t *result) {
    hs_plan plan;
    hs_error refusal;
    const hs_target *target = &run->target;
    const bool fits = hs_plan_choose(&run->options, &run->arrangement, target, &plan, &refusal);
    const hs_footprint needs = hs_plan_footprint(&run->options, &run->arrangement, target, &plan);
    const hs_plan_text text = hs_plan_describe(&run->options, &plan);
    const uint64_t disk = disk_bytes(run, &plan, &needs), updates = stored_update_bytes(run);
    printf("Device         %s, with %s\n", run->device,
           bytes(target->is_host ? target->host_budget : target->device_budget).text);
    if (!fits)
        printf("Does not fit   %s\n", refusal.message);
    printf("Plan           %s\n", text.text);
    printf("%s %s: weights %s, moments %s, gradients %s, activations %s\n",
           target->is_host ? "Model memory  " : "GPU memory    ", bytes(needs.device).text, bytes(needs.weights).text,
           bytes(needs.moments).text, bytes(needs.gradients).text, bytes(needs.activations).text);
    printf("Host memory    %s in all, with %s for the ledger, base, residual and updates\n", bytes(needs.host).text,
           bytes(run->options.other_host_bytes[plan.bf16_weights]).text);
    printf("Disk           %s for two checkpoints and up to %s for updates, beside any pretrained weights and kept "
           "rounds\n",
           bytes(disk).text, bytes(updates).text);
    json_object_update_new(result, json_pack("{ss ss sb sI sI sI sI}", "device", target->is_host ? "cpu" : "cuda",
                                             "plan", text.text, "fits", fits, "device_bytes", (json_int_t)needs.device,
                                             "host_bytes", (json_int_t)needs.host, "disk_bytes", (json_int_t)disk,
                                             "stored_update_bytes", (json_int_t)updates));
}

static void report_least(const study *run, json_t *result) {
    const hs_footprint needs = least_on_gpu(run);
    printf("Least on a GPU %s, and %s on its host\n", bytes(needs.device).text, bytes(needs.host).text);
    json_object_update_new(result, json_pack("{sI sI}", "least_gpu_bytes", (json_int_t)needs.device,
                                             "least_gpu_host_bytes", (json_int_t)needs.host));
}

// Each node receives every other's update once, and on average passes on as much.
static void report_traffic(const study *run, json_t *result) {
    const hs_coding coding = hs_coding_for(run->spec, &run->tensors.layout, 0);
    const double update = hs_coding_bytes(&coding, &run->tensors.layout), traffic = update * (run->nodes - 1);
    const double seconds = (double)hs_spec_round_tokens(run->spec, 0) / run->speed, link = 8 * traffic / (seconds / 10);
    printf("Round          %u steps, about %s at %s tokens a second\n", hs_spec_round_steps(run->spec, 0),
           hs_show_seconds(seconds).text, hs_show_count(run->speed).text);
    printf("Traffic        %s an update; with %u node%s, %s each way a round\n", hs_show_bytes(update).text, run->nodes,
           run->nodes == 1 ? "" : "s", hs_show_bytes(traffic).text);
    printf("Link           %.*f Mbit/s each way, to carry that in a tenth of a round\n", link < 1e7 ? 2 : 0,
           link / 1e6);
    json_object_update_new(result, json_pack("{sI sI sf sf}", "update_bytes", (json_int_t)update, "round_bytes",
                                             (json_int_t)traffic, "round_seconds", seconds, "link_bits_per_s", link));
}

static bool report(study *run, const hs_config *config, json_t *result, hs_error *err) {
    const hs_spec *spec = run->spec;
    if (!hs_tensors_of(&spec->shape, &run->tensors, err) ||
        !hs_arrangement_make(&run->arrangement, &spec->shape, &run->tensors, err))
        return false;
    const hs_layout *layout = &run->tensors.layout;
    run->options = (hs_model_options){&spec->shape, spec->train.context, spec->train.batch, &config->settings.compute};
    for (int narrow = 0; narrow < 2; narrow++)
        run->options.other_host_bytes[narrow] = hs_outer_host_bytes(spec, layout, narrow, run->nodes);
    find_target(run);
    printf("Model          %s parameters, %u x %u tokens a step\n", hs_show_count((double)layout->params).text,
           spec->train.batch, spec->train.context);
    json_object_set_new(result, "params", json_integer((json_int_t)layout->params));
    report_memory(run, result);
    report_least(run, result);
    report_traffic(run, result);
    return true;
}

static bool run_plan(const hs_call *call, json_t *result, hs_error *err) {
    int64_t nodes = 4;
    hs_config config;
    study run = {.spec = &config.spec};
    if (!hs_call_integer(call, "nodes", 1, 4096, &nodes, err) ||
        !hs_call_real(call, "speed", 0.001, 1e9, &run.speed, err) ||
        !hs_config_load(hs_call_operands(call)->items[0], hs_call_all(call, "set"), &config, err))
        return false;
    run.nodes = (uint32_t)nodes;
    const bool ok = hs_config_resolve(&config, NULL, err) && report(&run, &config, result, err);
    hs_arrangement_free(&run.arrangement);
    hs_tensors_free(&run.tensors);
    hs_config_free(&config);
    return ok;
}

const hs_command hs_command_plan = {
    .name = "plan",
    .operands = "CONFIG",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Show the memory, disk and link that a run needs\n"
               "For a GPU that is not in this machine, add --set node.device=cuda --set node.memory=24GB.",
    .options =
        (const hs_option[]){
            {"nodes", "N", "The size of the swarm (default: 4)"},
            {"speed", "TOKENS", "A node's tokens a second, from `bench train` (default: a rough guess)"},
            {"set", "KEY=VALUE", "Override a config key"},
            {0},
        },
    .run = run_plan,
};
