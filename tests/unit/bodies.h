// A small run with awkward tensors, and bodies for it.
#pragma once

#include "base/macros.h"
#include "base/random.h"
#include "proto/ledger.h"
#include "tests/plain_body.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <stdlib.h>

enum { ROUND_TOKENS = 100 * 8 * 16 };

typedef struct {
    hs_spec spec;
    hs_layout layout;
    hs_random random;
    hs_error err;
} fixture;

static inline void fixture_open(fixture *run, const char *preset) {
    static const hs_extent tensors[] = {{131, 70}, {1, 4100}, {64, 64}, {1100, 3}, {1, 1}, {70, 1030}};
    *run = (fixture){.spec = {.train = {.steps = 1000, .batch = 8, .context = 16, .lr = 1e-3}, .outer.every = 100}};
    assert_true(hs_recipe_preset(preset, &run->spec.outer, &run->err));
    assert_true(hs_layout_make(&run->layout, tensors, HS_COUNT(tensors), &run->err));
}

static inline float bell(hs_random *random) {
    return (float)(sqrt(-2 * log(1 - hs_random_unit(random))) * cos(2 * M_PI * hs_random_unit(random)));
}

static inline float *noise_of(fixture *run, double deviation) {
    float *values = malloc(run->layout.params * sizeof *values);
    for (size_t i = 0; i < run->layout.params; i++)
        values[i] = (float)deviation * bell(&run->random);
    return values;
}

// The caller frees the body's data.
static inline hs_contribution update_of(fixture *run, const float *values, uint64_t tokens) {
    hs_buffer body = {0};
    assert_true(write_plain_body(&run->spec, &run->layout, values, NULL, &body, &run->err));
    assert_true(body.size <= hs_body_limit(&run->layout));
    hs_contribution update = {hs_buffer_slice(&body), tokens};
    assert_true(hs_body_check(&run->layout, update.body, NULL, &update.norm, &run->err));
    return update;
}

static inline void free_updates(hs_contribution *updates, size_t count) {
    for (size_t i = 0; i < count; i++)
        free((void *)updates[i].body.data);
}

// The step that the weights take for one round's updates. The caller frees it.
static inline float *step_of(fixture *run, const hs_contribution *updates, size_t count) {
    hs_ledger *ledger = hs_ledger_open(&run->spec, &run->layout, &run->err);
    assert_true(hs_ledger_revise(ledger, &(hs_round_set){0}, &(hs_round_set){0, updates, count}, NULL, &run->err));
    float *step = calloc(run->layout.params, sizeof *step);
    for (size_t band = 0; band < run->layout.band_count; band++)
        hs_ledger_apply(ledger, band, step + run->layout.bands[band].offset);
    for (size_t i = 0; i < run->layout.params; i++)
        step[i] = -step[i];
    hs_ledger_close(ledger);
    return step;
}

static inline double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static inline double relative_error(const float *got, const float *wanted, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow((double)got[i] - wanted[i], 2);
    return sqrt(sum / dot(wanted, wanted, count));
}
