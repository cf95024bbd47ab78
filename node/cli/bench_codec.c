// `hearsay bench codec`: times whole outer steps on a config's model, with noise in place of training.
#include "base/log.h"
#include "base/macros.h"
#include "base/random.h"
#include "base/units.h"
#include "node/cli/commands.h"
#include "node/config/found.h"
#include "node/train/outer.h"

#include <math.h>
#include <stdlib.h>

enum { USUAL_PEERS = 4, TIMED_STEPS = 3 };

typedef struct {
    hs_config config;
    int64_t peers;
    hs_pool *pool;
    hs_model *model;
    const hs_layout *layout;
    hs_initial *initial;
    hs_ledger *ledger;
    hs_outer *outer;
    float *band;
    hs_random random;
    hs_buffer bodies[HS_MOST_AUTHORS];
} bench;

typedef struct {
    double encode, check, combine, move, whole;
} timing;

static bool open_bench(bench *run, hs_error *err) {
    const hs_spec *spec = &run->config.spec;
    const hs_compute_settings *compute = &run->config.settings.compute;
    hs_tensors tensors;
    if (!(run->pool = hs_pool_open(compute->threads ? compute->threads : hs_processor_count(), err)) ||
        !hs_tensors_of(&spec->shape, &tensors, err))
        return false;
    hs_model_options options = {&spec->shape, spec->train.context, 1, compute, run->pool};
    for (int bf16 = 0; bf16 < 2; bf16++)
        options.other_host_bytes[bf16] = hs_outer_host_bytes(spec, &tensors.layout, bf16, (uint32_t)run->peers);
    hs_tensors_free(&tensors);
    if (!(run->model = hs_model_open(&options, err)))
        return false;
    run->layout = &hs_model_tensors(run->model)->layout;
    return ((run->band = malloc(run->layout->largest_band * sizeof(float))) || hs_fail_memory(err)) &&
           (run->initial = hs_initial_open(NULL, hs_model_tensors(run->model), spec->train.seed, err)) &&
           (run->ledger = hs_ledger_open(spec, run->layout, err)) &&
           (run->outer = hs_outer_open(spec, run->model, run->pool, err)) &&
           hs_outer_reset(run->outer, &(hs_weights){run->initial, run->ledger}, err);
}

static void close_bench(bench *run) {
    for (int64_t peer = 0; peer < run->peers; peer++)
        hs_buffer_free(&run->bodies[peer]);
    free(run->band);
    hs_outer_close(run->outer);
    hs_ledger_close(run->ledger);
    hs_initial_close(run->initial);
    hs_model_close(run->model);
    hs_pool_close(run->pool);
    hs_config_free(&run->config);
}

// Moves each weight about as far as a round's random walk would.
HS_VECTORISED static bool pretend_to_train(bench *run, hs_error *err) {
    const float reach = (float)(run->config.spec.train.lr * sqrt(run->config.spec.outer.every)) * 0x1p-31F;
    for (const hs_band *band = run->layout->bands; band < run->layout->bands + run->layout->band_count; band++) {
        if (!hs_model_read(run->model, band->offset, hs_band_size(band), run->band, err))
            return false;
        for (size_t i = 0; i < hs_band_size(band); i++)
            run->band[i] += reach * (float)(int32_t)hs_random_next(&run->random);
        if (!hs_model_write(run->model, band->offset, hs_band_size(band), run->band, err))
            return false;
    }
    return true;
}

static bool encode(bench *run, int64_t peer, hs_error *err) {
    const hs_spec *spec = &run->config.spec;
    const hs_outer_round round = {hs_spec_rounds(spec) / 2, spec->outer.every, (uint32_t)run->peers};
    hs_buffer_free(&run->bodies[peer]);
    return hs_outer_encode(run->outer, &round, &run->bodies[peer], err);
}

// Seconds since `*mark`, which becomes now.
static double lap(double *mark) {
    const double before = *mark;
    return (*mark = hs_now()) - before;
}

static bool time_step(bench *run, timing *took, hs_error *err) {
    hs_contribution updates[HS_MOST_AUTHORS];
    const hs_round_set none = {0}, all = {0, updates, run->peers};
    double mark = hs_now();
    bool ok = encode(run, 0, err);
    took->encode = lap(&mark);
    for (int64_t peer = 0; ok && peer < run->peers; peer++) {
        updates[peer] =
            (hs_contribution){hs_buffer_slice(&run->bodies[peer]), hs_spec_round_tokens(&run->config.spec, 0)};
        ok = hs_body_check(run->layout, updates[peer].body, run->pool, &updates[peer].norm, err);
    }
    took->check = lap(&mark);
    ok = ok && hs_ledger_revise(run->ledger, &none, &all, run->pool, err);
    took->combine = lap(&mark);
    ok = ok && hs_outer_rebase(run->outer, &(hs_weights){run->initial, run->ledger}, 0, err);
    took->move = lap(&mark);
    took->whole = took->encode + took->check + took->combine + took->move;
    return ok;
}

static int by_whole(const void *a, const void *b) {
    return HS_COMPARE(((const timing *)a)->whole, ((const timing *)b)->whole);
}

static bool measure(bench *run, json_t *result, hs_error *err) {
    for (int64_t peer = 1; peer < run->peers; peer++)
        if (!pretend_to_train(run, err) || !encode(run, peer, err))
            return false;
    timing steps[TIMED_STEPS];
    for (size_t i = 0; i < TIMED_STEPS; i++)
        if (!pretend_to_train(run, err) || !time_step(run, &steps[i], err))
            return false;
    qsort(steps, TIMED_STEPS, sizeof *steps, by_whole);
    const timing *took = &steps[TIMED_STEPS / 2];
    const double bytes = (double)run->bodies[0].size, params = (double)run->layout->params;
    hs_log("an outer step of %s parameters with %d peers takes %.3g s on %d threads: encode %.3g, check %.3g, combine "
           "%.3g, move the weights %.3g",
           hs_show_count(params).text, (int)run->peers, took->whole, hs_pool_size(run->pool), took->encode, took->check,
           took->combine, took->move);
    hs_log("an update is %s, %.2f bits a parameter", hs_show_bytes(bytes).text, 8 * bytes / params);
    return json_object_update_new(result, json_pack("{sf sI sI}", "seconds", took->whole, "bytes", (json_int_t)bytes,
                                                    "params", (json_int_t)params)) == 0 ||
           hs_fail_memory(err);
}

static bool run_bench(const hs_call *call, json_t *result, hs_error *err) {
    bench run = {.peers = USUAL_PEERS};
    const bool ok = hs_call_integer(call, "peers", 1, HS_MOST_AUTHORS, &run.peers, err) &&
                    hs_config_load(hs_call_operands(call)->items[0], hs_call_all(call, "set"), &run.config, err) &&
                    hs_config_resolve(&run.config, NULL, err) && open_bench(&run, err) && measure(&run, result, err);
    close_bench(&run);
    return ok;
}

static const hs_option options[] = {
    {"peers", "N", "Updates in the round, this node's included (default 4)"},
    {"set", "KEY=VALUE", "Override a config key"},
    {0},
};

const hs_command hs_command_bench_codec = {
    .name = "bench codec",
    .operands = "CONFIG",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Time an outer step on this machine\n"
               "It encodes one update, checks and combines all of a round's, and moves the weights.",
    .options = options,
    .run = run_bench,
};
