// The outer step's invariant, own weights = base + progress, with fp32 and with bf16 weights.
#include "node/train/outer.h"
#include "node/train/stride.h"
#include "tests/unit/bodies.h"

enum { VOCAB = 100, HIDDEN = 72, FFN = 90, PARAMS = (2 * VOCAB + 4 * HIDDEN + 3 * FFN + 3) * HIDDEN };

typedef struct {
    float at[PARAMS];
} weights;

typedef struct {
    fixture run; // its layout is borrowed from the model
    hs_pool *pool;
    hs_model *model;
    hs_outer *outer;
    hs_initial *initial;
    hs_ledger *ledger;
    hs_weights shared;
    hs_compute_settings compute;
} node;

static void open_node(node *self, const char *preset, bool bf16) {
    *self = (node){.compute = {.device = "cpu",
                               .precision = bf16 ? HS_PRECISION_BF16 : HS_PRECISION_FP32,
                               .plan = bf16 ? HS_PLAN_LEANEST : HS_PLAN_FASTEST}};
    fixture *run = &self->run;
    fixture_open(run, preset);
    hs_layout_free(&run->layout);
    run->spec.shape = (hs_shape){HS_ARCH_LLAMA, 1, HIDDEN, FFN, 2, 2, HIDDEN / 2, VOCAB, 16, false, 1e-5, 1e4};
    self->pool = hs_pool_open(2, &run->err);
    self->model = hs_model_open(&(hs_model_options){&run->spec.shape, 16, 1, &self->compute, self->pool}, &run->err);
    assert_true(self->model && hs_model_has_bf16_weights(self->model) == bf16);
    run->layout = hs_model_tensors(self->model)->layout;
    assert_int_equal(run->layout.params, PARAMS);
    self->initial = hs_initial_open(NULL, hs_model_tensors(self->model), 1, &run->err);
    self->ledger = hs_ledger_open(&run->spec, &run->layout, &run->err);
    self->shared = (hs_weights){self->initial, self->ledger};
    self->outer = hs_outer_open(&run->spec, self->model, self->pool, &run->err);
    assert_true(hs_outer_reset(self->outer, &self->shared, &run->err));
}

static void close_node(node *self) {
    hs_outer_close(self->outer);
    hs_ledger_close(self->ledger);
    hs_initial_close(self->initial);
    hs_model_close(self->model);
    hs_pool_close(self->pool);
}

static weights own_of(node *self) {
    weights own;
    assert_true(hs_model_read(self->model, 0, PARAMS, own.at, &self->run.err));
    return own;
}

static weights shared_of(node *self) {
    weights shared;
    for (size_t band = 0; band < self->run.layout.band_count; band++)
        assert_true(
            hs_weights_read(&self->shared, band, shared.at + self->run.layout.bands[band].offset, &self->run.err));
    return shared;
}

static weights difference(weights a, weights b) {
    for (size_t i = 0; i < PARAMS; i++)
        a.at[i] -= b.at[i];
    return a;
}

static double error_of(weights got, weights wanted) {
    return relative_error(got.at, wanted.at, PARAMS);
}

// Returns the pseudo-gradient.
static weights train(node *self, double deviation) {
    const weights before = own_of(self);
    weights own = before;
    for (size_t i = 0; i < PARAMS; i++)
        own.at[i] += (float)deviation * bell(&self->run.random);
    assert_true(hs_model_write(self->model, 0, PARAMS, own.at, &self->run.err));
    return difference(before, own_of(self));
}

// Returns how far the shared weights fell.
static weights finish_round(node *self, uint32_t round) {
    const weights before = shared_of(self);
    hs_buffer body = {0};
    assert_true(hs_outer_encode(self->outer, &(hs_outer_round){round, 100, 4}, &body, &self->run.err));
    hs_contribution update = {hs_buffer_slice(&body), ROUND_TOKENS};
    assert_true(hs_body_check(&self->run.layout, update.body, self->pool, &update.norm, &self->run.err));
    assert_true(hs_ledger_revise(self->ledger, &(hs_round_set){round}, &(hs_round_set){round, &update, 1}, self->pool,
                                 &self->run.err));
    hs_buffer_free(&body);
    return difference(before, shared_of(self));
}

static void rebase_after(node *self, uint32_t steps) {
    assert_true(hs_outer_rebase(self->outer, &self->shared, steps, &self->run.err));
}

static void rebase(node *self) {
    rebase_after(self, 0);
}

TEST(the_diloco_preset_is_nesterov_momentum) {
    node self;
    open_node(&self, "diloco", false);
    static weights velocity, wanted;
    for (uint32_t round = 0; round < 4; round++) {
        const weights gradient = train(&self, 0.01);
        for (size_t i = 0; i < PARAMS; i++) {
            velocity.at[i] = 0.9F * velocity.at[i] + gradient.at[i];
            wanted.at[i] = 0.7F * (gradient.at[i] + 0.9F * velocity.at[i]);
        }
        assert_true(error_of(finish_round(&self, round), wanted) < 1e-4);
        rebase(&self);
        assert_true(error_of(own_of(&self), shared_of(&self)) == 0);
    }
    close_node(&self);
}

TEST(error_feedback_sends_the_rest_later) {
    node self;
    open_node(&self, "demo", false);
    self.run.spec.outer.topk = HS_TILE_SIZE / 4;
    self.run.spec.outer.lr = self.run.spec.outer.decay = 1;
    const weights start = shared_of(&self), gradient = train(&self, 0.01);
    for (uint32_t round = 0; round < 4; round++) {
        assert_true(error_of(difference(start, shared_of(&self)), gradient) > 0.05);
        finish_round(&self, round);
        rebase(&self);
    }
    assert_true(error_of(difference(start, shared_of(&self)), gradient) < 1e-3);
    close_node(&self);
}

TEST(the_look_ahead_grows_with_the_swarm_and_is_absent_at_both_ends) {
    fixture run;
    fixture_open(&run, "default");
    assert_true(hs_stride_for(&run.spec, 0, 4).reach == 0);
    assert_true(hs_stride_for(&run.spec, 5, 4).reach > hs_stride_for(&run.spec, 5, 2).reach);
    assert_true(hs_stride_for(&run.spec, 8, 4).repeat == 0 && hs_stride_for(&run.spec, 9, 4).reach == 0);
    hs_layout_free(&run.layout);
}

TEST(progress_made_while_updates_travel_is_kept_and_sent_once) {
    node self;
    open_node(&self, "diloco", false);
    self.run.spec.outer.momentum = 0;
    train(&self, 0.01);
    finish_round(&self, 0);
    weights progress = train(&self, 0.01);
    rebase_after(&self, 50);
    assert_true(error_of(difference(shared_of(&self), own_of(&self)), progress) < 1e-5);
    for (size_t i = 0; i < PARAMS; i++)
        progress.at[i] *= 0.7F;
    assert_true(error_of(finish_round(&self, 1), progress) < 1e-4);
    close_node(&self);
}

// The length of the embedding's mean row.
static double common_row(weights values) {
    double sums[HIDDEN] = {0}, square = 0;
    for (size_t i = 0; i < VOCAB * HIDDEN; i++)
        sums[i % HIDDEN] += values.at[i];
    for (size_t i = 0; i < HIDDEN; i++)
        square += sums[i] * sums[i];
    return sqrt(square) / VOCAB;
}

// As `train`, but the embedding's rows also move together, which makes one direction dominant.
static weights train_together(node *self) {
    const weights before = own_of(self);
    weights own = before;
    for (size_t i = 0; i < VOCAB * HIDDEN; i++)
        own.at[i] += 0.01F;
    assert_true(hs_model_write(self->model, 0, PARAMS, own.at, &self->run.err));
    train(self, 0.01);
    return difference(before, own_of(self));
}

TEST(the_output_layer_looks_less_far_ahead) {
    node self;
    open_node(&self, "default", false);
    self.run.spec.outer.topk = HS_TILE_SIZE;
    self.run.spec.outer.bits = HS_MOST_BITS;
    const weights progress = train(&self, 0.01), ahead = difference(finish_round(&self, 5), progress);
    const float *input = ahead.at, *output = ahead.at + PARAMS - VOCAB * HIDDEN;
    assert_float_equal(sqrt(dot(output, output, VOCAB * HIDDEN) / dot(input, input, VOCAB * HIDDEN)), 0.3, 0.02);
    close_node(&self);
}

TEST(stale_progress_is_tempered_once_and_not_for_the_plain_mean) {
    for (int plain = 0; plain < 2; plain++) {
        node self;
        open_node(&self, "default", false);
        self.run.spec.outer.momentum *= !plain;
        finish_round(&self, 0);
        const weights stale = train_together(&self);
        rebase_after(&self, 50);
        const weights kept = difference(shared_of(&self), own_of(&self));
        assert_float_equal(common_row(kept) / common_row(stale), plain ? 1 : 0.54, 0.03);
        rebase_after(&self, 50);
        assert_true(error_of(difference(shared_of(&self), own_of(&self)), kept) == 0);
        close_node(&self);
    }
}

// Where own weights end when the shared ones move, by 0.01 in the embedding's dominant direction, `steps` late.
static weights after_late_move(uint32_t steps, bool moves) {
    node self;
    open_node(&self, "default", false);
    finish_round(&self, 0);
    train_together(&self);
    static weights move;
    for (size_t i = 0; i < VOCAB * HIDDEN; i++)
        move.at[i] = moves ? 0.01F : 0;
    hs_ledger_add_dense(self.ledger, 0, move.at);
    rebase_after(&self, steps);
    const weights own = own_of(&self);
    close_node(&self);
    return own;
}

TEST(the_later_the_move_the_less_it_is_followed_in_dominant_directions) {
    const struct {
        uint32_t steps;
        double followed;
    } cases[] = {{0, 1}, {10, 0.86}, {50, 0.28}, {100, 0.28}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        const weights moved = difference(after_late_move(cases[i].steps, true), after_late_move(cases[i].steps, false));
        assert_float_equal(common_row(moved) / (0.01 * sqrt(HIDDEN)), cases[i].followed, 0.02);
    }
}

TEST(rounding_to_bf16_neither_enters_the_ledger_nor_hides_small_steps) {
    node self;
    open_node(&self, "default", true);
    const weights own = own_of(&self), start = shared_of(&self);
    static weights nudge, sent;
    for (size_t i = 0; i < PARAMS; i++)
        nudge.at[i] = 1e-5F; // a tenth of bf16's step at 0.02
    for (uint32_t round = 0; round < 3; round++) {
        for (size_t band = 0; band < self.run.layout.band_count; band++)
            hs_ledger_add_dense(self.ledger, band, nudge.at);
        rebase(&self);
        sent = finish_round(&self, round);
        assert_true(dot(sent.at, sent.at, PARAMS) == 0);
    }
    const weights moved = difference(own, own_of(&self)), wanted = difference(start, shared_of(&self));
    assert_float_equal(dot(moved.at, wanted.at, PARAMS) / dot(wanted.at, wanted.at, PARAMS), 1, 0.1);
    const weights gradient = train(&self, 1e-4), before = shared_of(&self);
    assert_true(hs_outer_enter_dense(self.outer, self.ledger, &self.run.err));
    assert_true(error_of(difference(before, shared_of(&self)), gradient) < 0.01);
    close_node(&self);
}

static bool expect_shared_then_fail(void *context, hs_error *err) {
    assert_true(error_of(own_of(context), shared_of(context)) < 0.005);
    return hs_fail(err, "no held-out data");
}

TEST(a_visit_to_the_shared_weights_leaves_no_trace) {
    for (int bf16 = 0; bf16 < 2; bf16++) {
        node self;
        open_node(&self, "default", bf16);
        train(&self, 0.01);
        const weights own = own_of(&self);
        assert_false(hs_outer_with_shared(self.outer, &self.shared, 0, expect_shared_then_fail, &self, &self.run.err));
        assert_mentions(self.run.err.message, "no held-out data");
        rebase(&self);
        assert_true(error_of(own_of(&self), own) == 0);
        close_node(&self);
    }
}

static bool put_piece(void *buffer, void *data, size_t size, hs_error *err) {
    return hs_buffer_append(buffer, data, size) || hs_fail_memory(err);
}

static bool take_piece(void *context, void *data, size_t size, hs_error *err) {
    hs_slice *left = context;
    if (size > left->size)
        return hs_fail(err, "cut short");
    memcpy(data, left->data, size);
    *left = (hs_slice){left->data + size, left->size - size};
    return true;
}

TEST(a_checkpoint_carries_progress_and_momentum_to_any_plan) {
    for (int plans = 0; plans < 4; plans++) {
        node saver, loader;
        open_node(&saver, "diloco", plans & 1);
        open_node(&loader, "diloco", plans & 2);
        train(&saver, 0.01);
        finish_round(&saver, 0);
        train(&saver, 0.01);
        hs_buffer saved = {0};
        assert_true(hs_outer_save(saver.outer, put_piece, &saved, &saver.run.err));
        assert_false(hs_outer_load(loader.outer, take_piece, &(hs_slice){saved.data, saved.size - 1}, &loader.run.err));
        assert_true(hs_outer_load(loader.outer, take_piece, &(hs_slice){saved.data, saved.size}, &loader.run.err));
        assert_true(error_of(own_of(&loader), own_of(&saver)) <= (plans == 2 ? 0.01 : 0));
        assert_true(error_of(finish_round(&loader, 1), finish_round(&saver, 1)) < (plans == 2 ? 0.03 : 1e-5));
        hs_buffer_free(&saved);
        close_node(&saver);
        close_node(&loader);
    }
}

TEST(weights_that_are_not_finite_go_nowhere) {
    node self;
    open_node(&self, "default", false);
    const weights start = shared_of(&self);
    train(&self, 0.01);
    assert_true(hs_model_write(self.model, PARAMS - 1, 1, &(float){NAN}, &self.run.err));
    hs_buffer out = {0};
    assert_false(hs_outer_enter_dense(self.outer, self.ledger, &self.run.err));
    assert_true(error_of(shared_of(&self), start) == 0);
    assert_false(hs_outer_save(self.outer, put_piece, &out, &self.run.err));
    assert_false(hs_outer_encode(self.outer, &(hs_outer_round){5, 100, 4}, &out, &self.run.err));
    assert_mentions(self.run.err.message, "lm_head.weight");
    hs_buffer_free(&out);
    close_node(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_diloco_preset_is_nesterov_momentum),
        cmocka_unit_test(error_feedback_sends_the_rest_later),
        cmocka_unit_test(the_look_ahead_grows_with_the_swarm_and_is_absent_at_both_ends),
        cmocka_unit_test(progress_made_while_updates_travel_is_kept_and_sent_once),
        cmocka_unit_test(the_output_layer_looks_less_far_ahead),
        cmocka_unit_test(stale_progress_is_tempered_once_and_not_for_the_plain_mean),
        cmocka_unit_test(the_later_the_move_the_less_it_is_followed_in_dominant_directions),
        cmocka_unit_test(rounding_to_bf16_neither_enters_the_ledger_nor_hides_small_steps),
        cmocka_unit_test(a_visit_to_the_shared_weights_leaves_no_trace),
        cmocka_unit_test(a_checkpoint_carries_progress_and_momentum_to_any_plan),
        cmocka_unit_test(weights_that_are_not_finite_go_nowhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
