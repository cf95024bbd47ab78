// The model against itself: plans, threads and checkpoints must not change what it computes. What it computes is
// judged by tests/peers/test_model.py.
#include "base/macros.h"
#include "base/random.h"
#include "base/units.h"
#include "node/model/device.h"
#include "node/model/evaluate.h"
#include "node/model/state.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BATCH = 5, CONTEXT = 19, VOCAB = 70, TOKENS = BATCH * CONTEXT, MOST_PARAMS = 60000 };

static const hs_shape llama = {HS_ARCH_LLAMA, 7, 22, 35, 4, 2, 6, VOCAB, CONTEXT, false, 1e-5, 1e4};
static const hs_shape gpt2 = {HS_ARCH_GPT2, 6, 21, 50, 3, 3, 7, VOCAB, CONTEXT, true, 1e-5};
static const hs_shape llama_7b = {HS_ARCH_LLAMA, 32, 4096, 11008, 32, 32, 128, 32000, 4096, false, 1e-5, 1e4};

static hs_error err;

typedef struct {
    float values[MOST_PARAMS];
} weights;

static hs_model *open_model(const hs_shape *shape, hs_plan plan, hs_pool *pool) {
    plan.micro_batch = plan.micro_batch ? plan.micro_batch : 2;
    plan.logit_rows = 25;
    hs_model *model = hs_model_open_on(hs_cpu_open(plan.type, hs_cpu_best_level(), pool, &err),
                                       &(hs_model_options){shape, CONTEXT, BATCH, NULL, pool}, &plan, &err);
    assert_non_null(model);
    assert_true(model->tensors.layout.params <= MOST_PARAMS);
    static weights initial;
    for (const hs_tensor *tensor = model->tensors.items; tensor < model->tensors.items + model->tensors.count; tensor++)
        for (size_t i = tensor->offset; i < tensor->offset + (size_t)tensor->rows * tensor->columns; i++)
            initial.values[i] = tensor->initial_mean + (float)((int)(hs_random_at(1, i) % 33) - 16) / 128;
    assert_true(hs_model_write(model, 0, model->tensors.layout.params, initial.values, &err));
    return model;
}

static weights weights_of(hs_model *model) {
    weights found = {0};
    assert_true(hs_model_read(model, 0, model->tensors.layout.params, found.values, &err));
    return found;
}

static double distance(const weights *a, const weights *b) {
    double squares = 0;
    for (size_t i = 0; i < MOST_PARAMS; i++)
        squares += (double)(a->values[i] - b->values[i]) * (a->values[i] - b->values[i]);
    return sqrt(squares);
}

// The text counts upward, so there is something to learn.
static hs_step_result take_step(hs_model *model, uint64_t step, float lr, float clip) {
    int32_t tokens[TOKENS + 1];
    for (size_t i = 0; i <= TOKENS; i++)
        tokens[i] = (int32_t)((step * 31 + i) % VOCAB);
    hs_step_result result;
    assert_true(
        hs_model_step(model, tokens, tokens + 1, &(hs_step_options){lr, 0.9f, 0.99f, 0.1f, clip, step}, &result, &err));
    return result;
}

static weights trained(const hs_shape *shape, hs_plan plan, hs_pool *pool, uint64_t steps, float lr, float clip) {
    hs_model *model = open_model(shape, plan, pool);
    for (uint64_t step = 1; step <= steps; step++)
        take_step(model, step, lr, clip);
    const weights found = weights_of(model);
    hs_model_close(model);
    return found;
}

TEST(recomputing_and_stepping_early_change_nothing) {
    for (int variant = 0; variant < 4; variant++) {
        const hs_shape *shape = variant & 1 ? &gpt2 : &llama;
        const hs_type type = variant & 2 ? HS_TYPE_BF16 : HS_TYPE_FP32;
        const weights plain = trained(shape, (hs_plan){type}, NULL, 3, 1e-2f, 0);
        const hs_plan plans[] = {{type, .recomputed = 3},
                                 {type, .recomputed = shape->layers},
                                 {type, .step_in_backward = true, .recomputed = 2},
                                 {type, .step_in_backward = true, .recomputed = shape->layers, .span = 3}};
        for (size_t i = 0; i < HS_COUNT(plans); i++) {
            const weights lean = trained(shape, plans[i], NULL, 3, 1e-2f, 0);
            // A tied table takes its two gradients in another order when the batch goes through together.
            assert_true(distance(&plain, &lean) <= (shape->tie_embeddings && plans[i].step_in_backward ? 0.01 : 0));
        }
    }
}

TEST(threads_repeat_themselves) {
    hs_pool *pool = hs_pool_open(3, &err);
    const hs_plan plan = {HS_TYPE_BF16, true, HS_MOMENTS_8BIT, .micro_batch = BATCH};
    const weights first = trained(&llama, plan, pool, 5, 1e-2f, 1), second = trained(&llama, plan, pool, 5, 1e-2f, 1);
    assert_memory_equal(&first, &second, sizeof first);
    hs_pool_close(pool);
}

// Each step is about a hundredth of the gap between bf16 weights. Left alone, the rounding errors would add up to
// most of the movement.
TEST(bf16_weights_keep_small_steps_and_little_noise) {
    const weights initial = trained(&llama, (hs_plan){HS_TYPE_BF16}, NULL, 0, 0, 1);
    const weights exact = trained(&llama, (hs_plan){HS_TYPE_BF16}, NULL, 300, 2e-5f, 1);
    const weights lean = trained(&llama, (hs_plan){HS_TYPE_BF16, true, HS_MOMENTS_8BIT}, NULL, 300, 2e-5f, 1);
    assert_true(distance(&lean, &exact) < 0.2 * distance(&exact, &initial));
}

TEST(a_step_inside_the_backward_pass_is_clipped) {
    hs_model *model = open_model(&llama, (hs_plan){.step_in_backward = true}, NULL);
    const float clip = 0.01f;
    assert_true(take_step(model, 1, 0, clip).gradient_norm > 20 * clip);
    const float *first = model->buffers.first_moments;
    for (const hs_group *group = model->arrangement.groups;
         group < model->arrangement.groups + model->arrangement.group_count; group++) {
        double squares = 0;
        for (size_t i = group->start; i < group->start + group->size; i++)
            squares += (double)first[i] * first[i];
        assert_true(squares > 0 && sqrt(squares) / (1 - 0.9) < 1.001 * clip);
    }
    hs_model_close(model);
}

TEST(a_gradient_that_is_not_finite_changes_nothing) {
    for (int early = 0; early < 2; early++) {
        hs_model *model = open_model(&gpt2, (hs_plan){HS_TYPE_BF16, .step_in_backward = early}, NULL);
        const uint64_t offset = model->tensors.items[4].offset;
        assert_true(hs_model_write(model, offset, 1, &(float){NAN}, &err));
        const weights before = weights_of(model);
        const hs_step_result result = take_step(model, 1, 1e-2f, 1);
        const weights after = weights_of(model);
        assert_true(isnan(result.loss) && isnan(result.gradient_norm));
        assert_memory_equal(&before, &after, sizeof before);

        assert_true(hs_model_write(model, offset, 1, &(float){0}, &err));
        assert_true(isfinite(take_step(model, 1, 1e-2f, 1).gradient_norm));
        const size_t last = model->tensors.layout.params - 1;
        assert_true(weights_of(model).values[last] != before.values[last]);
        hs_model_close(model);
    }
}

static bool append_piece(void *buffer, void *data, size_t size, hs_error *error) {
    return hs_buffer_append(buffer, data, size) || hs_fail_memory(error);
}

static bool take_piece(void *context, void *data, size_t size, hs_error *error) {
    hs_slice *rest = context;
    if (size > rest->size)
        return hs_fail(error, "cut off");
    memcpy(data, rest->data, size);
    *rest = (hs_slice){rest->data + size, rest->size - size};
    return true;
}

TEST(moments_load_under_any_plan) {
    for (int pair = 0; pair < 9; pair++) {
        hs_model *saver = open_model(&llama, (hs_plan){.moments = pair / 3, .step_in_backward = true}, NULL);
        hs_model *loader = open_model(&llama, (hs_plan){.moments = pair % 3, .step_in_backward = true}, NULL);
        for (uint64_t step = 1; step <= 3; step++)
            take_step(saver, step, 1e-2f, 0.1f);
        hs_buffer saved = {0};
        weights before = weights_of(saver);
        assert_true(hs_model_save_moments(saver, append_piece, &saved, &err));
        hs_slice rest = {saved.data, saved.size - 1};
        assert_false(hs_model_load_moments(loader, take_piece, &rest, &err));
        rest = hs_buffer_slice(&saved);
        assert_true(hs_model_load_moments(loader, take_piece, &rest, &err) && !rest.size);
        assert_true(hs_model_write(loader, 0, loader->tensors.layout.params, before.values, &err));
        take_step(saver, 4, 1e-2f, 0.1f);
        take_step(loader, 4, 1e-2f, 0.1f);
        const weights expected = weights_of(saver), found = weights_of(loader);
        assert_true(distance(&found, &expected) <= (pair / 3 == pair % 3 ? 0 : 0.03 * distance(&expected, &before)));
        hs_buffer_free(&saved);
        hs_model_close(saver);
        hs_model_close(loader);
    }
}

TEST(decoding_between_steps_leaves_training_alone) {
    hs_model *model = open_model(&gpt2, (hs_plan){0}, NULL);
    const int32_t tokens[CONTEXT + 1] = {0};
    float logits[VOCAB];
    for (uint64_t step = 1; step <= 2; step++) {
        assert_false(hs_model_decode(model, tokens, 1, 1, logits, &err));
        assert_false(hs_model_decode(model, tokens, CONTEXT + 1, 0, logits, &err));
        assert_false(hs_model_decode(model, &(int32_t){VOCAB}, 1, 0, logits, &err));
        assert_true(hs_model_decode(model, tokens, CONTEXT, 0, logits, &err));
        take_step(model, step, 1e-2f, 1);
    }
    const weights found = weights_of(model), expected = trained(&gpt2, (hs_plan){0}, NULL, 2, 1e-2f, 1);
    assert_memory_equal(&found, &expected, sizeof found);
    hs_model_close(model);
}

static bool has_worked(void *profile) {
    return ((const hs_profile *)profile)->last > 0;
}

TEST(scoring_can_be_cancelled_between_passes) {
    char path[] = "/tmp/hearsay-model-XXXXXX.jsonl";
    FILE *file = fdopen(mkstemps(path, strlen(".jsonl")), "w");
    assert_non_null(file);
    for (int i = 0; i < 20; i++)
        fputs("{\"text\": \"Some words.\", \"ctx\": \"a\", \"endings\": [\"b\", \"c\", \"d\", \"e\"], \"label\": 0}\n",
              file);
    assert_int_equal(fclose(file), 0);
    hs_tokenizer *bytes = hs_tokenizer_open(NULL, &err);
    hs_shape shape = gpt2;
    shape.vocab = hs_tokenizer_vocab(bytes);
    hs_model *model = open_model(&shape, (hs_plan){0}, NULL);
    hs_profile profile;
    model->profile = &profile;
    const hs_data_options data = {
        &(hs_strings){(char *[]){path}, 1}, .tokenizer = bytes, .vocab = shape.vocab, .context = CONTEXT, .threads = 1,
        .cancel = {has_worked, &profile}};
    for (int hellaswag = 0; hellaswag < 2; hellaswag++) {
        profile = (hs_profile){0};
        assert_false(hellaswag ? hs_evaluate_hellaswag(model, &data, path, &(hs_hellaswag){0}, &err)
                               : hs_evaluate_loss(model, &data, 0, &(hs_held_out){0}, &err));
        assert_mentions(err.message, "cancelled");
        assert_true(has_worked(&profile));
    }
    hs_model_close(model);
    hs_tokenizer_close(bytes);
    unlink(path);
}

static const hs_backend *sound;

static void rope_one_way(hs_device *device, const hs_attention *op, void *qkv, const float *angles, bool inverse) {
    (void)inverse;
    sound->rope(device, op, qkv, angles, false);
}

static void adamw_half(hs_device *device, const hs_adamw *op, const hs_step_scalars *step) {
    hs_adamw part = *op;
    part.count = part.decayed = op->decayed / HS_MOMENT_BLOCK / 2 * HS_MOMENT_BLOCK;
    sound->adamw(device, &part, step);
}

TEST(the_device_check_passes_sound_devices_only) {
    for (hs_type type = HS_TYPE_FP32; type <= HS_TYPE_BF16; type++) {
        assert_true(hs_check_device(hs_cpu_open(type, HS_CPU_BASELINE, NULL, &err), &gpt2, &err));
        assert_true(hs_check_device(hs_cpu_open(type, hs_cpu_best_level(), NULL, &err), &llama_7b, &err));
        for (int fault = 0; fault < 2; fault++) {
            hs_device *device = hs_cpu_open(type, hs_cpu_best_level(), NULL, &err);
            hs_backend faulty = *(sound = device->ops);
            if (fault)
                faulty.rope = rope_one_way;
            else
                faulty.adamw = adamw_half;
            device->ops = &faulty;
            assert_false(hs_check_device(device, &llama_7b, &err));
            assert_mentions(err.message, "disagrees with the CPU");
        }
    }
}

TEST(less_memory_gives_leaner_plans_and_then_a_refusal) {
    hs_tensors tensors;
    hs_arrangement arrangement;
    assert_true(hs_tensors_of(&llama_7b, &tensors, &err) &&
                hs_arrangement_make(&arrangement, &llama_7b, &tensors, &err));
    assert_int_equal(tensors.layout.params, 6738415616);
    const hs_model_options options = {&llama_7b, 2048, 8, &(hs_compute_settings){0}};
    hs_target gpu = {.type = HS_TYPE_BF16, .host_budget = UINT64_MAX};
    hs_plan plan;
    for (uint64_t gigabytes = 200; gigabytes >= 32; gigabytes -= 4) {
        gpu.device_budget = gigabytes * 1000000000;
        assert_true(hs_plan_choose(&options, &arrangement, &gpu, &plan, &err));
        assert_true(hs_plan_footprint(&options, &arrangement, &gpu, &plan).device <= gpu.device_budget);
        assert_true(gigabytes < 200 ||
                    (!plan.bf16_weights && plan.moments == HS_MOMENTS_FP32 && !plan.step_in_backward));
        assert_true(gigabytes < 80 || !plan.recomputed);
    }
    assert_true(plan.bf16_weights && plan.moments == HS_MOMENTS_8BIT && plan.step_in_backward);
    gpu.device_budget = 24000000000;
    assert_false(hs_plan_choose(&options, &arrangement, &gpu, &plan, &err));
    assert_non_null(
        strstr(err.message, hs_show_bytes((double)hs_plan_footprint(&options, &arrangement, &gpu, &plan).device).text));
    hs_arrangement_free(&arrangement);
    hs_tensors_free(&tensors);
}

TEST(a_node_on_a_gpu_keeps_to_its_shares_unless_it_is_given_more_of_the_card) {
    const hs_device gpu = {.free_bytes = 8000};
    hs_compute_settings compute = {.host_share = 1000, .card_share = 2000};
    const uint64_t given[] = {0, 5000, 9000}, budgets[] = {2000, 5000, 8000};
    for (size_t i = 0; i < HS_COUNT(given); i++) {
        compute.memory = given[i];
        const hs_target target = hs_target_here(&compute, 1, &gpu);
        assert_int_equal(target.device_budget, budgets[i]);
        assert_int_equal(target.host_budget, 1000);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recomputing_and_stepping_early_change_nothing),
        cmocka_unit_test(threads_repeat_themselves),
        cmocka_unit_test(bf16_weights_keep_small_steps_and_little_noise),
        cmocka_unit_test(a_step_inside_the_backward_pass_is_clipped),
        cmocka_unit_test(a_gradient_that_is_not_finite_changes_nothing),
        cmocka_unit_test(moments_load_under_any_plan),
        cmocka_unit_test(decoding_between_steps_leaves_training_alone),
        cmocka_unit_test(scoring_can_be_cancelled_between_passes),
        cmocka_unit_test(the_device_check_passes_sound_devices_only),
        cmocka_unit_test(less_memory_gives_leaner_plans_and_then_a_refusal),
        cmocka_unit_test(a_node_on_a_gpu_keeps_to_its_shares_unless_it_is_given_more_of_the_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
