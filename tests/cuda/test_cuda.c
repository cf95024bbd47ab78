// The CUDA back end on the host stand-ins: sizes that take its other paths, whole models against the CPU, and what it
// does when a part of the machine is missing or broken.
#include "node/model/device.h"
#include "node/model/state.h"
#include "tests/cuda/machine.h"
#include "tests/unit/backend_rig.h"
#include "tests/unit/unit.h"

static hs_error err;
static stand_in_machine sound_machine;

static hs_device *open_gpu(hs_type type) {
    hs_device *device = hs_cuda_open(1, type, &err);
    if (!device)
        fail_msg("%s", err.message);
    return device;
}

static void close_rig(rig *test) {
    rig_release(test);
    test->device->ops->close(test->device);
}

enum { MOST_RESULTS = 4 };
// Issues operations on arrays that it draws from the rig, and lists those that hold results.
typedef void scenario(rig *test, const void *sizes, array *results);

static void compare_with_cpu(scenario *run, const void *sizes, double tolerance) {
    rig cpu = {.device = hs_cpu_open(HS_TYPE_BF16, hs_cpu_best_level(), NULL, &err)};
    rig gpu = {.device = open_gpu(HS_TYPE_BF16)};
    array expected[MOST_RESULTS] = {0}, found[MOST_RESULTS] = {0};
    run(&cpu, sizes, expected);
    run(&gpu, sizes, found);
    for (int i = 0; i < MOST_RESULTS && expected[i].count; i++) {
        fetch(&cpu, &expected[i]);
        expected[i].on_device = found[i].on_device;
        expect_within(&gpu, expected[i], expected[i].type == HS_TYPE_BF16 ? tolerance : tolerance / 10, "a result");
    }
    close_rig(&cpu);
    close_rig(&gpu);
}

static void attend(rig *test, const void *sizes, array *results) {
    const hs_attention *op = sizes;
    const size_t rows = (size_t)op->sequences * op->length;
    const array qkv = array_between(test, HS_TYPE_BF16, rows * (op->heads + 2 * op->kv_heads) * op->head_size, -2, 2);
    const array out = elements(test, rows * op->heads * op->head_size), d_out = elements(test, out.count);
    const array log_sums = floats(test, rows * op->heads), d_qkv = elements(test, qkv.count);
    test->device->ops->attention(test->device, op, out.on_device, log_sums.on_device, qkv.on_device);
    test->device->ops->attention_backward(test->device, op, d_qkv.on_device, d_out.on_device, out.on_device,
                                          log_sums.on_device, qkv.on_device);
    results[0] = out, results[1] = log_sums, results[2] = d_qkv;
}

static void compare_attention(hs_attention op) {
    compare_with_cpu(attend, &op, 0.05);
}

TEST(flash_attention_takes_any_length_and_group) {
    const hs_attention shapes[] = {{2, 1, 2, 1, 64},   {1, 129, 2, 2, 64},  {2, 77, 3, 1, 8},
                                   {1, 271, 1, 1, 40}, {1, 163, 2, 1, 128}, {1, 33, 4, 2, 80}};
    for (size_t i = 0; i < HS_COUNT(shapes); i++)
        compare_attention(shapes[i]);
    assert_int_equal(machine.cudnn_runs, 0);
}

#ifdef HS_WITH_CUDNN
// Each direction runs once to be proved and once in earnest.
TEST(cudnn_graphs_compute_attention) {
    compare_attention((hs_attention){2, 256, 1, 1, 8});
    compare_attention((hs_attention){1, 256, 4, 2, 8});
    assert_int_equal(machine.cudnn_runs, 8);
}

static void expect_cudnn_runs(long runs) {
    compare_attention((hs_attention){1, 256, 1, 1, 8});
    assert_int_equal(machine.cudnn_runs, runs);
    machine = sound_machine;
}

TEST(attention_does_without_a_cudnn_that_is_missing_unable_unwanted_or_wrong) {
    machine.missing_library = "cudnn";
    expect_cudnn_runs(0);
    machine.cudnn = CUDNN_FOR_OLDER_CUDA;
    expect_cudnn_runs(0);
    machine.cudnn = CUDNN_WITHOUT_ENGINE;
    expect_cudnn_runs(0);
    machine.cudnn = CUDNN_WITH_WRONG_RESULTS;
    expect_cudnn_runs(2);
    setenv("HEARSAY_CUDNN", "0", 1);
    expect_cudnn_runs(0);
}

// Both backward passes would read them, and so agree on a wrong gradient.
TEST(wrong_log_sums_from_cudnn_are_not_used) {
    machine.cudnn = CUDNN_WITH_WRONG_LOG_SUMS;
    expect_cudnn_runs(3);
}

TEST(a_fault_in_cudnn_says_how_to_do_without_it) {
    machine.cudnn = CUDNN_THAT_FAULTS;
    rig test = {.device = open_gpu(HS_TYPE_BF16)};
    array results[MOST_RESULTS];
    attend(&test, &(hs_attention){1, 256, 1, 1, 8}, results);
    assert_false(test.device->ops->wait(test.device, &err));
    assert_mentions(err.message, "HEARSAY_CUDNN=0");
    close_rig(&test);
}
#endif

static void embed_many_rows(rig *test, const void *sizes, array *results) {
    enum { ROWS = 8200, VOCAB = 500, LENGTH = 1000, WIDTH = 8 };
    (void)sizes;
    static int32_t tokens[ROWS];
    for (size_t row = 0; row < ROWS; row++)
        tokens[row] = row % 3 ? (int32_t)hs_random_below(&test->random, VOCAB) : 7;
    const hs_embedding op = {rig_upload(test, tokens, sizeof tokens, 4), ROWS, WIDTH, LENGTH};
    results[0] = floats(test, VOCAB * WIDTH), results[1] = floats(test, LENGTH * WIDTH);
    test->device->ops->embed_backward(test->device, &op, results[0].on_device, results[1].on_device,
                                      elements(test, ROWS * WIDTH).on_device);
}

static void run_wide_rows(rig *test, const void *sizes, array *results) {
    enum { ROWS = 3, VOCAB = 50257, STRIDE = 50304 };
    const uint32_t width = *(const uint32_t *)sizes;
    const hs_backend *ops = test->device->ops;
    const array in = elements(test, 2 * ROWS * width);
    const hs_norm norm = {elements(test, width).on_device, elements(test, width).on_device, ROWS, width, 1e-5f};
    results[0] = elements(test, ROWS * width), results[1] = floats(test, 2 * width);
    ops->norm_backward(test->device, &norm, results[0].on_device, true, results[1].on_device,
                       (float *)results[1].on_device + width, elements(test, ROWS * width).on_device, in.on_device);
    results[2] = elements(test, ROWS * width);
    ops->activate(test->device, &(hs_activation){HS_SWIGLU, ROWS, width}, results[2].on_device, in.on_device);

    const int32_t targets[ROWS] = {0, -1, VOCAB - 1};
    const hs_step_scalars step = {.loss_scale = 1000};
    results[3] = elements(test, ROWS * STRIDE);
    ops->cross_entropy(test->device,
                       &(hs_cross_entropy){rig_upload(test, targets, sizeof targets, 4), ROWS, VOCAB, STRIDE},
                       floats(test, ROWS).on_device, results[3].on_device, floats(test, ROWS * STRIDE).on_device,
                       rig_upload(test, &step, sizeof step, 4));
}

TEST(real_sizes_cross_the_kernels_own_boundaries) {
    compare_with_cpu(embed_many_rows, NULL, 1e-4);
    compare_with_cpu(run_wide_rows, &(uint32_t){8192}, 0.01);
    compare_with_cpu(run_wide_rows, &(uint32_t){2688}, 0.01);
}

enum { BATCH = 3, CONTEXT = 21, VOCAB = 70, TOKENS = BATCH * CONTEXT, STEPS = 4, MOST_PARAMS = 20000 };

static const hs_shape llama = {HS_ARCH_LLAMA, 2, 32, 40, 2, 1, 16, VOCAB, CONTEXT, false, 1e-5, 1e4};
static const hs_shape gpt2 = {HS_ARCH_GPT2, 2, 21, 50, 3, 3, 7, VOCAB, CONTEXT, true, 1e-5};

typedef struct {
    float losses[STEPS], movement[MOST_PARAMS], scores[TOKENS], logits[VOCAB];
} history;

static void train(hs_device *device, const hs_shape *shape, hs_plan plan, history *seen) {
    plan.micro_batch = 2, plan.logit_rows = 25;
    hs_model *model = hs_model_open_on(device, &(hs_model_options){shape, CONTEXT, BATCH}, &plan, &err);
    assert_non_null(model);
    const size_t count = model->tensors.layout.params;
    assert_true(count <= MOST_PARAMS);
    static float initial[MOST_PARAMS];
    *seen = (history){0};
    for (const hs_tensor *tensor = model->tensors.items; tensor < model->tensors.items + model->tensors.count; tensor++)
        for (size_t i = tensor->offset; i < tensor->offset + (size_t)tensor->rows * tensor->columns; i++)
            initial[i] = tensor->initial_mean + (float)((int)(hs_random_at(1, i) % 33) - 16) / 128;
    assert_true(hs_model_write(model, 0, count, initial, &err));
    int32_t tokens[TOKENS + 1];
    for (int step = 1; step <= STEPS; step++) {
        for (int i = 0; i <= TOKENS; i++)
            tokens[i] = (step * 31 + i) % VOCAB;
        hs_step_result result;
        const hs_step_options options = {3e-3f * (float)step, 0.9f, 0.95f, 0.1f, 1, step};
        const long waits = machine.host_waits;
        assert_true(hs_model_step(model, tokens, tokens + 1, &options, &result, &err));
        seen->losses[step - 1] = result.loss;
        assert_true(step == 1 || machine.host_waits - waits <= 2); // for the two results
    }
    assert_true(hs_model_score(model, tokens, tokens + 1, BATCH, CONTEXT, seen->scores, &err));
    assert_true(hs_model_decode(model, tokens, 9, 0, seen->logits, &err));
    assert_true(hs_model_decode(model, tokens + 9, 1, 9, seen->logits, &err));
    assert_true(hs_model_read(model, 0, count, seen->movement, &err));
    for (size_t i = 0; i < count; i++)
        seen->movement[i] -= initial[i];
    hs_model_close(model);
}

static void expect_near(const float *found, const float *expected, size_t count, double limit, const char *what) {
    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        error += (double)(found[i] - expected[i]) * (found[i] - expected[i]);
        size += (double)expected[i] * expected[i];
    }
    print_message("    %s: %.2g\n", what, sqrt(error / size));
    assert_true(sqrt(error / size) < limit);
}

#define EXPECT_NEAR(field, limit) expect_near(gpu.field, cpu.field, HS_COUNT(cpu.field), limit, #field)

TEST(models_train_score_and_decode_as_on_the_cpu) {
    const hs_plan plans[] = {{HS_TYPE_FP32}, {HS_TYPE_BF16}, {HS_TYPE_BF16, true, HS_MOMENTS_8BIT, true, 2}};
    for (size_t i = 0; i < 2 * HS_COUNT(plans); i++) {
        const hs_shape *shape = i % 2 ? &gpt2 : &llama;
        const hs_plan plan = plans[i / 2];
        static history cpu, gpu;
        machine.graph_launches = 0;
        train(hs_cpu_open(plan.type, hs_cpu_best_level(), NULL, &err), shape, plan, &cpu);
        train(open_gpu(plan.type), shape, plan, &gpu);
        assert_int_equal(machine.graph_launches, STEPS - 1);
        const bool exact = plan.type == HS_TYPE_FP32;
        EXPECT_NEAR(losses, exact ? 1e-5 : 2e-3);
        EXPECT_NEAR(scores, exact ? 1e-5 : 5e-3);
        EXPECT_NEAR(logits, exact ? 1e-4 : 0.05);
        EXPECT_NEAR(movement, exact ? 0.01 : 0.2);
    }
}

// The stand-in runs the threads of the second in another order, too.
TEST(a_step_gives_the_same_bits_without_graphs) {
    static history replayed, plain;
    train(open_gpu(HS_TYPE_BF16), &llama, (hs_plan){HS_TYPE_BF16}, &replayed);
    machine.graphs_fail = true;
    train(open_gpu(HS_TYPE_BF16), &llama, (hs_plan){HS_TYPE_BF16}, &plain);
    assert_int_equal(machine.graph_launches, STEPS - 1);
    assert_memory_equal(&replayed, &plain, sizeof plain);
}

typedef struct {
    hs_device *device;
    float *sum, *values;
} squaring;

static void square(void *context) {
    const squaring *job = context;
    job->device->ops->sum_squares(job->device, job->sum, job->values, 1);
}

TEST(a_graph_is_made_again_when_its_scratch_memory_moves) {
    rig test = {.device = open_gpu(HS_TYPE_FP32)};
    array sum = floats(&test, 1), values = floats(&test, 9000);
    squaring job = {test.device, sum.on_device, values.on_device};
    test.device->ops->repeat(test.device, square, &job);
    test.device->ops->repeat(test.device, square, &job);
    test.device->ops->sum_squares(test.device, job.sum, job.values, values.count);
    test.device->ops->repeat(test.device, square, &job);
    sum.values[0] = values.values[0] * values.values[0];
    EXPECT(&test, sum);
    assert_int_equal(machine.graph_launches, 2);
    close_rig(&test);
}

static void clear_often(void *context) {
    const squaring *job = context;
    for (int i = 0; i < 10000; i++)
        job->device->ops->clear(job->device, job->sum, sizeof(float));
}

TEST(a_step_of_very_many_launches_gets_no_graph) {
    rig test = {.device = open_gpu(HS_TYPE_FP32)};
    squaring job = {test.device, floats(&test, 1).on_device};
    for (int step = 0; step < 3; step++)
        test.device->ops->repeat(test.device, clear_often, &job);
    assert_int_equal(machine.graph_launches, 0);
    close_rig(&test);
}

enum { PIECES = 6, PIECE_WORDS = 1300000 };

typedef struct {
    hs_device *device;
    uint32_t *on_device;
    size_t wrong[PIECES];
} round_trip;

static void send_piece(void *context, size_t piece, int worker) {
    (void)worker;
    round_trip *trip = context;
    uint32_t *words = malloc(PIECE_WORDS * sizeof *words), *there = trip->on_device + piece * PIECE_WORDS;
    for (size_t i = 0; i < PIECE_WORDS; i++)
        words[i] = (uint32_t)(piece * PIECE_WORDS + i);
    trip->device->ops->upload(trip->device, there, words, PIECE_WORDS * sizeof *words);
    memset(words, 0, PIECE_WORDS * sizeof *words);
    trip->device->ops->download(trip->device, words, there, PIECE_WORDS * sizeof *words);
    for (size_t i = 0; i < PIECE_WORDS; i++)
        trip->wrong[piece] += words[i] != piece * PIECE_WORDS + i;
    free(words);
}

TEST(threads_copy_more_than_the_pinned_ring_holds) {
    hs_device *device = open_gpu(HS_TYPE_FP32);
    round_trip trip = {device, device->ops->allocate(device, sizeof(uint32_t) * PIECES * PIECE_WORDS)};
    hs_pool *pool = hs_pool_open(PIECES, &err);
    hs_pool_for(pool, PIECES, send_piece, &trip);
    hs_pool_close(pool);
    assert_true(device->ops->wait(device, &err));
    assert_int_equal(device->ops->used_bytes(device), sizeof(uint32_t) * PIECES * PIECE_WORDS);
    assert_memory_equal(trip.wrong, (size_t[PIECES]){0}, sizeof trip.wrong);
    device->ops->release(device, trip.on_device);
    device->ops->close(device);
}

static void expect_refusal(int index, int count, const char *reason) {
    assert_int_equal(hs_cuda_count(&err), count);
    assert_null(hs_cuda_open(index, HS_TYPE_BF16, &err));
    assert_mentions(err.message, reason);
    machine = sound_machine;
}

TEST(a_machine_that_cannot_serve_says_why) {
    expect_refusal(2, 2, "last GPU is cuda:1");
    machine.driver_version = 0;
    expect_refusal(0, 0, "no NVIDIA driver");
    machine.cards = 0;
    expect_refusal(0, 0, "shows no GPU");
    machine.driver_version = 11080;
    expect_refusal(0, 1, "update the driver");
    machine.capability = 75;
    expect_refusal(0, 2, "Ampere");
    machine.missing_library = "cublasLt";
    expect_refusal(0, 2, "libcublasLt.so");
    machine.memory_bytes = 1 << 20;
    expect_refusal(0, 2, "workspace");
}

static void expect_failure(rig *test, const char *reason) {
    for (int again = 0; again < 2; again++) {
        assert_false(test->device->ops->wait(test->device, &err));
        assert_mentions(err.message, reason);
        machine = sound_machine;
        test->device->ops->clip(test->device, NULL, NULL, 1);
    }
    close_rig(test);
    assert_int_equal(machine.kernels_run, 0);
    test->device = open_gpu(HS_TYPE_FP32);
}

TEST(the_first_failure_sticks_and_stops_all_work) {
    rig test = {.device = open_gpu(HS_TYPE_FP32)};
    assert_null(test.device->ops->allocate(test.device, machine.memory_bytes));
    assert_true(test.device->ops->wait(test.device, &err));
    float *values = floats(&test, 8).on_device;
    machine.memory_bytes = 0;
    test.device->ops->sum_squares(test.device, values, values, 8);
    expect_failure(&test, "lower train.micro_batch");

    machine.kernels_fault = true;
    expect_failure(&test, "cuda:1: running kernels: an illegal memory access");

    test.device->ops->norm(test.device, &(hs_norm){.rows = 1, .width = 8200}, NULL, NULL, NULL, NULL);
    expect_failure(&test, "8192 at most");

    values = floats(&test, 3 * 264).on_device;
    test.device->ops->attention(test.device, &(hs_attention){1, 1, 1, 1, 264}, values, values, values);
    expect_failure(&test, "256 at most");
    close_rig(&test);
}

TEST(a_fault_is_not_taken_for_a_lack_of_memory) {
    rig test = {.device = open_gpu(HS_TYPE_FP32)};
    float *values = floats(&test, 8).on_device;
    machine.kernels_fault = true;
    test.device->ops->sum_squares(test.device, values, values, 8);
    expect_failure(&test, "an illegal memory access");

    machine.kernels_fault = true;
    assert_false(hs_check_device(test.device, &llama, &err));
    assert_mentions(err.message, "an illegal memory access");
}

TEST(the_start_up_check_passes) {
    if (!hs_check_device(open_gpu(HS_TYPE_BF16), &llama, &err))
        fail_msg("%s", err.message);
}

static int mend_machine(void **state) {
    (void)state;
    machine = sound_machine;
    return unsetenv("HEARSAY_CUDNN");
}

#define CASE(name) cmocka_unit_test_setup(name, mend_machine)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(flash_attention_takes_any_length_and_group),
#ifdef HS_WITH_CUDNN
        CASE(cudnn_graphs_compute_attention),
        CASE(attention_does_without_a_cudnn_that_is_missing_unable_unwanted_or_wrong),
        CASE(wrong_log_sums_from_cudnn_are_not_used),
        CASE(a_fault_in_cudnn_says_how_to_do_without_it),
#endif
        CASE(real_sizes_cross_the_kernels_own_boundaries),
        CASE(models_train_score_and_decode_as_on_the_cpu),
        CASE(a_step_gives_the_same_bits_without_graphs),
        CASE(a_graph_is_made_again_when_its_scratch_memory_moves),
        CASE(a_step_of_very_many_launches_gets_no_graph),
        CASE(threads_copy_more_than_the_pinned_ring_holds),
        CASE(a_machine_that_cannot_serve_says_why),
        CASE(the_first_failure_sticks_and_stops_all_work),
        CASE(a_fault_is_not_taken_for_a_lack_of_memory),
        CASE(the_start_up_check_passes),
    };
    sound_machine = machine;
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
