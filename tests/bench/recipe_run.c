// Trains a swarm in one process, node after node, through the real outer step and ledger. With no network or clock in
// the way, a run is repeatable and its delays are exact. It prints a line of JSON for each round that it scores.
#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/random.h"
#include "node/cli/call.h"
#include "node/config/found.h"
#include "node/model/evaluate.h"
#include "node/train/outer.h"
#include "node/train/schedule.h"
#include "tests/plain_body.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_NODES = 64 };

typedef struct {
    hs_model *model;
    hs_outer *outer;
    uint64_t steps;
} member;

typedef struct {
    int64_t nodes, slow;
    double delay, broken;
    bool alone;
    hs_config config;
    hs_pool *pool;
    hs_tokenizer *tokenizer;
    hs_loader *loader;
    hs_model *judge; // holds the shared weights, to score them
    hs_initial *initial;
    hs_ledger *ledger;
    member members[MOST_NODES];
    hs_buffer bodies[MOST_NODES + 1], batch;
    hs_contribution updates[MOST_NODES + 1];
    uint64_t tokens, bytes; // the whole swarm's, and the first node's
} swarm;

static const hs_layout *layout_of(const swarm *run) {
    return &hs_model_tensors(run->judge)->layout;
}

static hs_data_options data_of(const swarm *run, const hs_strings *sources) {
    const hs_spec *spec = &run->config.spec;
    return (hs_data_options){
        sources,          run->config.settings.data.field, run->tokenizer, spec->shape.vocab, spec->train.context,
        spec->train.seed, hs_pool_size(run->pool)};
}

static hs_model *open_model(const swarm *run, uint32_t batch, hs_error *err) {
    const hs_spec *spec = &run->config.spec;
    const hs_model_options options = {&spec->shape, spec->train.context, batch, &run->config.settings.compute,
                                      run->pool};
    return hs_model_open(&options, err);
}

static bool open_swarm(swarm *run, const char *assets, hs_error *err) {
    const hs_spec *spec = &run->config.spec;
    const int threads = run->config.settings.compute.threads;
    const hs_path tokenizer = hs_path_of("%s/tokenizer.json", assets);
    if (!(run->pool = hs_pool_open(threads ? threads : hs_processor_count(), err)) ||
        !(run->tokenizer = hs_tokenizer_open(hs_file_exists(tokenizer.text) ? tokenizer.text : NULL, err)))
        return false;
    const hs_data_options data = data_of(run, &run->config.settings.data.train);
    if (!(run->loader = hs_loader_open(&data, err)) || !(run->judge = open_model(run, 0, err)) ||
        !(run->initial = hs_initial_open(assets, hs_model_tensors(run->judge), spec->train.seed, err)) ||
        !(run->ledger = hs_ledger_open(spec, layout_of(run), err)))
        return false;
    hs_loader_assign(run->loader, 0, UINT64_C(1) << 40);
    for (member *node = run->members; node < run->members + run->nodes; node++)
        if (!(node->model = open_model(run, spec->train.batch, err)) ||
            !(node->outer = hs_outer_open(spec, node->model, run->pool, err)) ||
            !hs_outer_reset(node->outer, &(hs_weights){run->initial, run->ledger}, err))
            return false;
    return hs_buffer_reserve(&run->batch, 2 * hs_spec_step_tokens(spec) * sizeof(int32_t)) || hs_fail_memory(err);
}

static void close_swarm(swarm *run) {
    for (member *node = run->members; node < run->members + run->nodes; node++) {
        hs_outer_close(node->outer);
        hs_model_close(node->model);
    }
    for (size_t i = 0; i < HS_COUNT(run->bodies); i++)
        hs_buffer_free(&run->bodies[i]);
    hs_buffer_free(&run->batch);
    hs_ledger_close(run->ledger);
    hs_initial_close(run->initial);
    hs_model_close(run->judge);
    hs_loader_close(run->loader);
    hs_tokenizer_close(run->tokenizer);
    hs_pool_close(run->pool);
    hs_config_free(&run->config);
}

static bool take_step(swarm *run, member *node, uint32_t step, hs_error *err) {
    const hs_training *train = &run->config.spec.train;
    int32_t *tokens = (int32_t *)run->batch.data, *targets = tokens + hs_spec_step_tokens(&run->config.spec);
    const hs_step_options options = {(float)hs_learning_rate(train, step), (float)train->beta1, (float)train->beta2,
                                     (float)train->weight_decay,           (float)train->clip,  ++node->steps};
    size_t filled;
    hs_step_result result;
    return hs_loader_read(run->loader, train->batch, tokens, targets, &filled, err) &&
           hs_model_step(node->model, tokens, targets, &options, &result, err);
}

static double update_bytes(const swarm *run, double link_bytes) {
    const hs_coding coding = hs_coding_for(&run->config.spec, layout_of(run), link_bytes);
    return hs_coding_bytes(&coding, layout_of(run));
}

// The link takes `delay` of a round over the recipe's densest update.
static double link_bytes_of(const swarm *run) {
    return run->delay > 0 ? update_bytes(run, 0) / (10 * run->delay) : 0;
}

// The node hears of the last round part of the way through this one.
static bool train_round(swarm *run, size_t index, uint32_t round, hs_error *err) {
    const hs_spec *spec = &run->config.spec;
    member *node = &run->members[index];
    const uint32_t pace = index && (int64_t)index == run->nodes - 1 ? (uint32_t)run->slow : 1;
    const uint32_t steps = HS_CEIL_DIV(hs_spec_round_steps(spec, round), pace);
    const double delay = run->delay * (update_bytes(run, link_bytes_of(run)) / update_bytes(run, 0));
    for (uint32_t step = 0; step <= steps; step++) {
        if (step == lround(delay * steps) &&
            !hs_outer_rebase(node->outer, &(hs_weights){run->initial, run->ledger}, step, err))
            return false;
        if (step < steps && !take_step(run, node, round * spec->outer.every + step * pace, err))
            return false;
    }
    run->updates[index].tokens = steps * hs_spec_step_tokens(spec);
    run->tokens += run->updates[index].tokens;
    if (run->alone)
        return hs_outer_enter_dense(node->outer, run->ledger, err);
    const hs_outer_round known = {round, steps, (uint32_t)run->nodes + (run->broken > 0), link_bytes_of(run)};
    run->bodies[index].size = 0;
    return hs_outer_encode(node->outer, &known, &run->bodies[index], err);
}

static bool check_update(swarm *run, size_t index, hs_error *err) {
    hs_contribution *update = &run->updates[index];
    update->body = hs_buffer_slice(&run->bodies[index]);
    return hs_body_check(layout_of(run), update->body, run->pool, &update->norm, err);
}

// Noise with `broken` times the norm of the first node's update. The first try finds the scale.
static bool add_broken_update(swarm *run, uint32_t round, hs_error *err) {
    const size_t index = run->nodes, params = layout_of(run)->params;
    float *noise = malloc(params * sizeof *noise);
    bool ok = noise || hs_fail_memory(err);
    double scale = run->config.spec.train.lr;
    for (int try = 0; ok && try < 2; try++) {
        hs_random random = {round};
        for (size_t i = 0; i < params; i++)
            noise[i] = (float)(scale * (hs_random_unit(&random) - 0.5));
        run->bodies[index].size = 0;
        ok = write_plain_body(&run->config.spec, layout_of(run), noise, run->pool, &run->bodies[index], err) &&
             check_update(run, index, err);
        scale *= run->broken * (double)run->updates[0].norm / (double)run->updates[index].norm;
    }
    run->updates[index].tokens = run->updates[0].tokens;
    free(noise);
    return ok;
}

static bool enter_round(swarm *run, uint32_t round, hs_error *err) {
    for (int64_t i = 0; i < run->nodes; i++)
        if (!check_update(run, i, err))
            return false;
    run->bytes += run->bodies[0].size;
    const hs_round_set set = {round, run->updates, run->nodes + (run->broken > 0)};
    return (run->broken <= 0 || add_broken_update(run, round, err)) &&
           hs_ledger_revise(run->ledger, &(hs_round_set){round}, &set, run->pool, err);
}

static bool report(swarm *run, uint32_t rounds, hs_error *err) {
    const hs_spec *spec = &run->config.spec;
    const hs_data_options data = data_of(run, &run->config.settings.data.val);
    hs_held_out score;
    if (!hs_weights_visit(&(hs_weights){run->initial, run->ledger}, 0, layout_of(run)->band_count, hs_model_write_band,
                          run->judge, run->pool, err) ||
        !hs_evaluate_loss(run->judge, &data, run->config.settings.eval.tokens, &score, err))
        return false;
    printf(
        "{\"round\": %u, \"steps\": %u, \"tokens\": %llu, \"bytes\": %llu, \"bits_per_param\": %.4f, \"loss\": %.4f}\n",
        rounds, HS_MIN(rounds * spec->outer.every, spec->train.steps), (unsigned long long)run->tokens,
        (unsigned long long)run->bytes, 8.0 * (double)run->bytes / rounds / (double)layout_of(run)->params, score.loss);
    fflush(stdout);
    return true;
}

static bool train_swarm(swarm *run, hs_error *err) {
    const uint32_t rounds = hs_spec_rounds(&run->config.spec), every = run->config.settings.eval.every;
    for (uint32_t round = 0; round < rounds; round++) {
        for (int64_t i = 0; i < run->nodes; i++)
            if (!train_round(run, i, round, err))
                return false;
        if (!run->alone && !enter_round(run, round, err))
            return false;
        if ((round + 1 == rounds || (every && (round + 1) % every == 0)) && !report(run, round + 1, err))
            return false;
    }
    return true;
}

static bool run_recipe(const hs_call *call, json_t *result, hs_error *err) {
    (void)result;
    const char *assets = hs_call_text(call, "assets");
    swarm run = {.nodes = 1, .slow = 1, .alone = !hs_call_has(call, "nodes")};
    const bool ok =
        hs_call_integer(call, "nodes", 1, MOST_NODES, &run.nodes, err) &&
        hs_call_integer(call, "slow", 1, 100, &run.slow, err) && hs_call_real(call, "delay", 0, 1, &run.delay, err) &&
        hs_call_real(call, "broken", 0, 1e6, &run.broken, err) &&
        hs_config_load(hs_call_operands(call)->items[0], hs_call_all(call, "set"), &run.config, err) &&
        (run.config.settings.data.val.count || hs_fail_call(err, "the config needs data.val")) &&
        hs_config_resolve(&run.config, assets, err) && open_swarm(&run, assets, err) && train_swarm(&run, err);
    close_swarm(&run);
    return ok;
}

static const hs_option options[] = {
    {"assets", "DIR", "A new folder for the tokenizer and any pretrained weights", .required = true},
    {"nodes", "N", "Train a swarm of N; without it one node trains alone, uncompressed"},
    {"delay", "ROUNDS", "Updates arrive this share of a round late; with outer.topk=auto, the densest would"},
    {"slow", "FACTOR", "The last node is this many times slower"},
    {"broken", "SIZE", "One more member sends noise, of this many times a good update's norm"},
    {"set", "KEY=VALUE", "Override a config key"},
    {0},
};

int main(int argc, char **argv) {
    const hs_command command = {"recipe_run", "CONFIG", 1, 1, "Trains a swarm in one process.", options, run_recipe};
    hs_error err = {0};
    hs_call *call = hs_call_parse(&command, argv + 1, (size_t)argc - 1, &err);
    if (call && hs_call_has(call, "help"))
        hs_command_print_help(&command);
    const bool ok = call && (hs_call_has(call, "help") || command.run(call, NULL, &err));
    if (!ok)
        hs_log("error: %s", err.message);
    hs_call_free(call);
    return !ok;
}
