// Every operation of every back end, instruction set and type, against plain loops in double. Each runs on round sizes,
// and then on odd ones at odd addresses.
#include "tests/unit/backend_rig.h"

static void check_embed(rig *test) {
    enum { ROWS = 150, VOCAB = 11, LENGTH = 25, FIRST = 3 };
    const uint32_t width = test->misaligned ? 301 : 128;
    const bool positioned = test->misaligned;
    int32_t tokens[ROWS];
    for (size_t row = 0; row < ROWS; row++)
        tokens[row] = (int32_t)hs_random_below(&test->random, VOCAB - 1);
    const hs_embedding op = {rig_upload(test, tokens, sizeof tokens, 4), ROWS, width, LENGTH, FIRST};
    array table = elements(test, VOCAB * width), positions = elements(test, (FIRST + LENGTH) * width);
    array d_table = floats(test, table.count), d_positions = floats(test, positions.count);
    array out = elements(test, ROWS * width), d_out = elements(test, out.count);
    for (size_t i = 0; i < out.count; i++) {
        const size_t token = tokens[i / width] * width + i % width,
                     position = (FIRST + i / width % LENGTH) * width + i % width;
        out.values[i] = table.values[token] + (positioned ? positions.values[position] : 0);
        d_table.values[token] += d_out.values[i];
        d_positions.values[position] += positioned ? d_out.values[i] : 0;
    }
    test->device->ops->embed(test->device, &op, out.on_device, table.on_device,
                             positioned ? positions.on_device : NULL);
    test->device->ops->embed_backward(test->device, &op, d_table.on_device, positioned ? d_positions.on_device : NULL,
                                      d_out.on_device);
    EXPECT(test, out);
    EXPECT(test, d_table);
    EXPECT(test, d_positions);
}

// The case with a bias also adds to the weight's gradient.
static void check_linear_of(rig *test, size_t rows, uint32_t inputs, uint32_t outputs, bool biased, hs_type out_type) {
    array in = elements(test, rows * inputs), weight = elements(test, (size_t)outputs * inputs),
          bias = elements(test, outputs);
    array out = array_between(test, out_type, rows * outputs, -1, 1), d_out = elements(test, out.count);
    array d_in = elements(test, in.count), d_weight = floats(test, weight.count), d_bias = floats(test, outputs);
    memset(d_in.values, 0, d_in.count * sizeof(double));
    memset(d_weight.values, 0, biased ? 0 : d_weight.count * sizeof(double));
    for (size_t at = 0; at < out.count; at++) {
        const size_t row = at / outputs, output = at % outputs;
        out.values[at] = biased ? bias.values[output] : 0;
        d_bias.values[output] += biased ? d_out.values[at] : 0;
        for (size_t i = 0; i < inputs; i++) {
            out.values[at] += in.values[row * inputs + i] * weight.values[output * inputs + i];
            d_in.values[row * inputs + i] += d_out.values[at] * weight.values[output * inputs + i];
            d_weight.values[output * inputs + i] += d_out.values[at] * in.values[row * inputs + i];
        }
    }
    const hs_backend *ops = test->device->ops;
    const hs_linear op = {weight.on_device, biased ? bias.on_device : NULL, rows, inputs, outputs};
    ops->linear(test->device, &op, out.on_device, out_type, in.on_device);
    ops->linear_backward_input(test->device, &op, d_in.on_device, d_out.on_device);
    ops->linear_backward_weight(test->device, &op, d_weight.on_device, biased, biased ? d_bias.on_device : NULL,
                                d_out.on_device, in.on_device);
    EXPECT(test, out);
    EXPECT(test, d_in);
    EXPECT(test, d_weight);
    EXPECT(test, d_bias);
    rig_release(test);
}

static void check_linear(rig *test) {
    const uint32_t round[][3] = {{128, 64, 192}, {1, 128, 64}, {192, 128, 128}, {64, 64, 64}};
    const uint32_t odd[][3] = {{67, 45, 131}, {3, 77, 43}, {1031, 19, 7}, {9, 1100, 33},
                               {7, 21, 1089}, {5, 1, 1},   {65, 65, 1025}};
    for (size_t i = 0; i < (test->misaligned ? HS_COUNT(odd) : HS_COUNT(round)); i++) {
        const uint32_t *size = test->misaligned ? odd[i] : round[i];
        check_linear_of(test, size[0], size[1], size[2], true, test->device->type);
        check_linear_of(test, size[0], size[1], size[2], false, i % 3 ? HS_TYPE_FP32 : test->device->type);
    }
}

typedef struct {
    array weight, bias, out, d_out, d_in, d_weight, d_bias;
    bool centred, add;
} norm_case;

static void norm_row(norm_case *norm, const double *x, size_t at, size_t width, double epsilon) {
    double mean = 0, variance = 0, plain = 0, along = 0;
    for (size_t i = 0; norm->centred && i < width; i++)
        mean += x[i] / (double)width;
    for (size_t i = 0; i < width; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (double)width;
    const double scale = 1 / sqrt(variance + epsilon), *d_out = norm->d_out.values + at, *weight = norm->weight.values;
    for (size_t i = 0; i < width; i++) {
        const double normed = (x[i] - mean) * scale;
        norm->out.values[at + i] = normed * weight[i] + (norm->centred ? norm->bias.values[i] : 0);
        norm->d_weight.values[i] += d_out[i] * normed;
        norm->d_bias.values[i] += norm->centred ? d_out[i] : 0;
        plain += norm->centred ? d_out[i] * weight[i] / (double)width : 0;
        along += d_out[i] * weight[i] * normed / (double)width;
    }
    for (size_t i = 0; i < width; i++)
        norm->d_in.values[at + i] = (norm->add ? norm->d_in.values[at + i] : 0) +
                                    (d_out[i] * weight[i] - plain - (x[i] - mean) * scale * along) * scale;
}

static void check_norm(rig *test) {
    const uint32_t width = test->misaligned ? 333 : 256;
    const size_t rows = test->misaligned ? 131 : 32, count = rows * width;
    for (int variant = 0; variant < 4; variant++) {
        norm_case norm = {.centred = variant & 1, .add = variant & 2};
        norm.weight = elements(test, width), norm.bias = elements(test, width);
        norm.out = elements(test, count), norm.d_out = elements(test, count), norm.d_in = elements(test, count);
        norm.d_weight = floats(test, width), norm.d_bias = floats(test, width);
        array in = array_between(test, test->device->type, count, -1, 3), addend = elements(test, count);
        array sum = norm.add && norm.centred ? elements(test, count) : in;
        const hs_norm op = {norm.weight.on_device, norm.centred ? norm.bias.on_device : NULL, rows, width, 0.01f};
        for (size_t i = 0; norm.add && i < count; i++)
            sum.values[i] = rounded(sum.type, in.values[i] + addend.values[i]);
        for (size_t at = 0; at < count; at += width)
            norm_row(&norm, sum.values + at, at, width, op.epsilon);
        test->device->ops->norm(test->device, &op, norm.out.on_device, norm.add ? sum.on_device : NULL, in.on_device,
                                norm.add ? addend.on_device : NULL);
        test->device->ops->norm_backward(test->device, &op, norm.d_in.on_device, norm.add, norm.d_weight.on_device,
                                         norm.centred ? norm.d_bias.on_device : NULL, norm.d_out.on_device,
                                         sum.on_device);
        EXPECT(test, sum);
        EXPECT(test, norm.out);
        EXPECT(test, norm.d_in);
        EXPECT(test, norm.d_weight);
        EXPECT(test, norm.d_bias);
        rig_release(test);
    }
}

static double plain_activation(hs_activation_kind kind, double x) {
    return kind == HS_SWIGLU ? x / (1 + exp(-x)) : x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static void check_activate(rig *test) {
    for (int variant = 0; variant < 4; variant++) {
        const hs_activation op = {variant & 1 ? HS_GELU : HS_SWIGLU, 101, test->misaligned ? 343 : 64};
        const size_t width = op.width, stride = op.kind == HS_SWIGLU ? 2 * width : width;
        const double range = variant & 2 ? 120 : 4;
        array in = array_between(test, test->device->type, op.rows * stride, -range, range);
        array out = elements(test, op.rows * width), d_out = elements(test, out.count);
        array d_in = variant & 2 ? elements(test, in.count) : in;
        for (size_t i = 0; i < out.count; i++) {
            const size_t at = i / width * stride + i % width;
            const double x = in.values[at], value = op.kind == HS_SWIGLU ? in.values[at + width] : 1;
            const double slope = (plain_activation(op.kind, x + 1e-5) - plain_activation(op.kind, x - 1e-5)) / 2e-5;
            out.values[i] = plain_activation(op.kind, x) * value;
            d_in.values[at] = d_out.values[i] * slope * value;
            if (op.kind == HS_SWIGLU)
                d_in.values[at + width] = d_out.values[i] * plain_activation(op.kind, x);
        }
        test->device->ops->activate(test->device, &op, out.on_device, in.on_device);
        test->device->ops->activate_backward(test->device, &op, d_in.on_device, d_out.on_device, in.on_device);
        EXPECT(test, out);
        EXPECT(test, d_in);
        rig_release(test);
    }
}

static size_t qkv_width(const hs_attention *op) {
    return (size_t)(op->heads + 2 * op->kv_heads) * op->head_size;
}

static void check_rope(rig *test) {
    const hs_attention op = test->misaligned ? (hs_attention){3, 43, 6, 2, 42, 5} : (hs_attention){2, 32, 2, 2, 64, 0};
    const size_t half = op.head_size / 2;
    array qkv = elements(test, op.sequences * op.length * qkv_width(&op));
    array angles = floats(test, (op.first_position + op.length) * op.head_size);
    for (int inverse = 0; inverse < 2; inverse++) {
        for (size_t at = 0; at < qkv.count; at++) {
            const size_t row = at / qkv_width(&op), column = at % qkv_width(&op), i = column % op.head_size;
            if (i >= half || column / op.head_size >= op.heads + op.kv_heads)
                continue;
            const double *angle = angles.values + (op.first_position + row % op.length) * op.head_size + i;
            const double x = qkv.values[at], y = qkv.values[at + half], sine = inverse ? -angle[half] : angle[half];
            qkv.values[at] = x * angle[0] - y * sine;
            qkv.values[at + half] = y * angle[0] + x * sine;
        }
        test->device->ops->rope(test->device, &op, qkv.on_device, angles.on_device, inverse);
        EXPECT(test, qkv);
        fetch(test, &qkv);
    }
}

typedef struct {
    hs_attention op;
    array qkv, out, log_sums, d_out, d_qkv;
} attention_case;

enum { LONGEST = 256 };

static void attend_query(attention_case *all, size_t sequence, size_t head, size_t position) {
    const hs_attention *op = &all->op;
    const size_t size = op->head_size, stride = qkv_width(op), row = sequence * op->length + position;
    const size_t query = row * stride + head * size, out = (row * op->heads + head) * size;
    const size_t keys = sequence * op->length * stride + (op->heads + head / (op->heads / op->kv_heads)) * size;
    const size_t values = keys + op->kv_heads * size;
    const double *qkv = all->qkv.values, *d_out = all->d_out.values + out, scale = 1 / sqrt((double)size);
    double weights[LONGEST] = {0}, d_weights[LONGEST] = {0}, sum = 0, expected = 0, *d_qkv = all->d_qkv.values;
    for (size_t key = 0; key <= position; key++) {
        for (size_t i = 0; i < size; i++) {
            weights[key] += qkv[query + i] * qkv[keys + key * stride + i] * scale;
            d_weights[key] += d_out[i] * qkv[values + key * stride + i];
        }
        sum += weights[key] = exp(weights[key]);
        expected += weights[key] * d_weights[key];
    }
    all->log_sums.values[(sequence * op->heads + head) * op->length + position] = log(sum);
    for (size_t key = 0; key <= position; key++) {
        const double weight = weights[key] / sum, d_score = weight * (d_weights[key] - expected / sum) * scale;
        for (size_t i = 0; i < size; i++) {
            all->out.values[out + i] += weight * qkv[values + key * stride + i];
            d_qkv[query + i] += d_score * qkv[keys + key * stride + i];
            d_qkv[keys + key * stride + i] += d_score * qkv[query + i];
            d_qkv[values + key * stride + i] += weight * d_out[i];
        }
    }
}

static attention_case attention_case_of(rig *test, hs_attention op) {
    const size_t rows = (size_t)op.sequences * op.length;
    attention_case all = {op, array_between(test, test->device->type, rows * qkv_width(&op), -2, 2)};
    all.out = elements(test, rows * op.heads * op.head_size), all.d_out = elements(test, all.out.count);
    all.log_sums = floats(test, rows * op.heads), all.d_qkv = elements(test, all.qkv.count);
    memset(all.out.values, 0, all.out.count * sizeof(double));
    memset(all.d_qkv.values, 0, all.d_qkv.count * sizeof(double));
    for (size_t i = 0; i < rows * op.heads; i++)
        attend_query(&all, i / op.length / op.heads, i / op.length % op.heads, i % op.length);
    return all;
}

// In bf16 the weights are rounded before their products, as in every fused attention.
static double attention_tolerance(const rig *test) {
    return test->device->type == HS_TYPE_BF16 ? 0.04 : 2e-5;
}

static void check_attention(rig *test) {
    // On a GPU with cuDNN, the second is long enough for it.
    const hs_attention round[] = {{2, 128, 2, 2, 32}, {1, LONGEST, 2, 1, 64}, {1, 32, 1, 1, 128}};
    const hs_attention odd[] = {{2, 75, 6, 2, 22}, {3, 1, 2, 1, 7}, {1, 161, 1, 1, 81}, {1, 9, 1, 1, 256}};
    for (size_t i = 0; i < (test->misaligned ? HS_COUNT(odd) : HS_COUNT(round)); i++) {
        attention_case all = attention_case_of(test, test->misaligned ? odd[i] : round[i]);
        test->device->ops->attention(test->device, &all.op, all.out.on_device, all.log_sums.on_device,
                                     all.qkv.on_device);
        test->device->ops->attention_backward(test->device, &all.op, all.d_qkv.on_device, all.d_out.on_device,
                                              all.out.on_device, all.log_sums.on_device, all.qkv.on_device);
        expect_within(test, all.out, attention_tolerance(test), "out");
        expect_within(test, all.log_sums, attention_tolerance(test) / 10, "log_sums");
        expect_within(test, all.d_qkv, attention_tolerance(test), "d_qkv");
        rig_release(test);
    }
}

static void check_attention_cached(rig *test) {
    const uint32_t pieces[] = {1, 1, 37, 1, 2, 1, 45, 1}, length = 89;
    attention_case all = attention_case_of(test, (hs_attention){1, length, 4, 2, test->misaligned ? 27 : 64});
    const size_t element = hs_type_size(test->device->type);
    array cache = elements(test, 2 * all.op.kv_heads * all.op.head_size * length);
    hs_attention op = all.op;
    for (size_t i = 0; i < HS_COUNT(pieces); op.first_position += pieces[i++]) {
        op.length = pieces[i];
        test->device->ops->attention_cached(
            test->device, &op, (char *)all.out.on_device + op.first_position * op.heads * op.head_size * element,
            cache.on_device, (char *)all.qkv.on_device + op.first_position * qkv_width(&op) * element);
    }
    expect_within(test, all.out, attention_tolerance(test), "out");
}

static void check_cross_entropy(rig *test) {
    enum { ROWS = 37 };
    const uint32_t vocab = test->misaligned ? 1003 : 256, stride = test->misaligned ? 1021 : 256;
    const hs_step_scalars step = {.loss_scale = 50};
    int32_t targets[ROWS];
    for (size_t row = 0; row < ROWS; row++)
        targets[row] = row % 5 == 1 ? -1 : row ? (int32_t)hs_random_below(&test->random, vocab) : (int32_t)vocab - 1;
    const hs_cross_entropy op = {rig_upload(test, targets, sizeof targets, 4), ROWS, vocab, stride};
    for (int backward = 0; backward < 2; backward++) {
        array logits = array_between(test, HS_TYPE_FP32, ROWS * stride, -130, -110);
        array losses = floats(test, ROWS), d_logits = elements(test, logits.count);
        for (size_t row = 0; row < ROWS; row++) {
            const double *own = logits.values + row * stride;
            double sum = 0;
            for (size_t i = 0; i < vocab; i++)
                sum += exp(own[i]);
            losses.values[row] = targets[row] < 0 ? 0 : log(sum) - own[targets[row]];
            for (int32_t i = 0; backward && i < (int32_t)stride; i++)
                d_logits.values[row * stride + i] = targets[row] < 0 || i >= (int32_t)vocab
                                                        ? 0
                                                        : (exp(own[i]) / sum - (i == targets[row])) * step.loss_scale;
        }
        test->device->ops->cross_entropy(test->device, &op, losses.on_device, backward ? d_logits.on_device : NULL,
                                         logits.on_device, rig_upload(test, &step, sizeof step, 4));
        EXPECT(test, losses);
        EXPECT(test, d_logits);
    }
}

static hs_step_scalars clipped(rig *test, float clip, const float *sums, size_t count) {
    hs_step_scalars step = {.clip = clip}, *on_device = rig_upload(test, &step, sizeof step, 4);
    test->device->ops->clip(test->device, on_device, sums, count);
    rig_download(test, &step, on_device, sizeof step);
    return step;
}

static void check_clip(rig *test) {
    array values = floats(test, test->misaligned ? 300007 : 8192), sums = array_between(test, HS_TYPE_FP32, 3, 1, 2);
    sums.values[1] = 0;
    for (size_t i = 0; i < values.count; i++)
        sums.values[1] += values.values[i] * values.values[i];
    test->device->ops->sum_squares(test->device, (float *)sums.on_device + 1, values.on_device, values.count);
    EXPECT(test, sums);
    const double norm = sqrt(sums.values[0] + sums.values[1] + sums.values[2]);
    assert_float_equal(clipped(test, 2, sums.on_device, 3).gradient_norm / norm, 1, 1e-5);
    assert_float_equal(clipped(test, 2, sums.on_device, 3).gradient_scale * norm, 2, 1e-4);
    assert_true(clipped(test, 1e6f, sums.on_device, 3).gradient_scale == 1);
    assert_true(clipped(test, 0, sums.on_device, 3).gradient_scale == 1);

    test->device->ops->upload(test->device, (float *)values.on_device + 77, &(float){NAN}, sizeof(float));
    test->device->ops->sum_squares(test->device, sums.on_device, values.on_device, values.count);
    assert_true(clipped(test, 2, sums.on_device, 3).gradient_scale == 0);

    test->device->ops->clear(test->device, (float *)values.on_device + 1, (values.count - 2) * sizeof(float));
    memset(values.values + 1, 0, (values.count - 2) * sizeof(double));
    EXPECT(test, values);
}

// Stochastic rounding makes one parameter's path uncertain, so narrow formats are judged by the error of the whole
// movement, and by its mean, which shows any bias.
static void expect_movement(rig *test, array weights, const double *initial, const double *exact, double limit) {
    double error = 0, size = 0, along = 0;
    fetch(test, &weights);
    for (size_t i = 0; i < weights.count; i++) {
        error += (weights.values[i] - exact[i]) * (weights.values[i] - exact[i]);
        along += (weights.values[i] - exact[i]) * (exact[i] - initial[i]);
        size += (exact[i] - initial[i]) * (exact[i] - initial[i]);
    }
    if (!(sqrt(error / size) < limit && fabs(along / size) < limit / 8 + 1e-5))
        fail_msg("the movement is off by %g, with a bias of %g", sqrt(error / size), along / size);
}

static void check_adamw_of(rig *test, hs_moment_format format, bool master) {
    enum { COUNT = 9 * HS_MOMENT_BLOCK, DECAYED = 7 * HS_MOMENT_BLOCK, STEPS = 8 };
    const hs_backend *ops = test->device->ops;
    array weights = array_between(test, test->device->type, COUNT, -0.1, 0.1), zeros[5];
    for (size_t i = 0; i < HS_COUNT(zeros); i++)
        zeros[i] = array_between(test, HS_TYPE_FP32, COUNT, 0, 0);
    double initial[COUNT], exact[COUNT], first[COUNT] = {0}, second[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        initial[i] = exact[i] = weights.values[i];
        ops->upload(test->device, (float *)zeros[0].on_device + i, &(float){(float)exact[i]}, sizeof(float));
    }
    hs_adamw op = {weights.on_device,
                   master ? zeros[0].on_device : NULL,
                   NULL,
                   format,
                   zeros[1].on_device,
                   zeros[2].on_device,
                   zeros[3].on_device,
                   zeros[4].on_device,
                   COUNT,
                   DECAYED,
                   12345};
    // Step 0 has a gradient that was not finite, and must change nothing.
    for (int t = 0; t <= STEPS; t++) {
        const double corrections[] = {1 / (1 - pow(0.9, HS_MAX(t, 1))), 1 / (1 - pow(0.95, HS_MAX(t, 1)))};
        const hs_step_scalars step = {
            1, 2e-3f, 0.9f, 0.95f, 5, corrections[0], corrections[1], 1, (uint32_t)hs_random_at(7, t), 2, t ? 0.5f : 0};
        const array gradients = array_between(test, HS_TYPE_FP32, COUNT, -1e-3, 2e-3);
        op.gradients = gradients.on_device;
        ops->adamw(test->device, &op, rig_upload(test, &step, sizeof step, 4));
        for (size_t i = 0; t && i < COUNT; i++) {
            first[i] = 0.9 * first[i] + 0.1 * gradients.values[i] / 2;
            second[i] = 0.95 * second[i] + 0.05 * gradients.values[i] * gradients.values[i] / 4;
            exact[i] -= 2e-3 * ((i < DECAYED ? 5 * exact[i] : 0) +
                                first[i] * corrections[0] / (sqrt(second[i] * corrections[1]) + 1e-8));
        }
    }
    const bool bf16_only = weights.type == HS_TYPE_BF16 && !master;
    const double limit = bf16_only ? 0.05 : format == HS_MOMENTS_8BIT ? 0.02 : format == HS_MOMENTS_BF16 ? 0.005 : 1e-5;
    expect_movement(test, master ? zeros[0] : weights, initial, exact, limit);
    for (size_t i = 0; master && i < COUNT; i++)
        weights.values[i] = rounded(HS_TYPE_BF16, zeros[0].values[i]);
    expect_within(test, weights, 0, "the bf16 copy");
    rig_release(test);
}

static void check_adamw(rig *test) {
    for (hs_moment_format format = HS_MOMENTS_FP32; format <= HS_MOMENTS_8BIT; format++)
        for (int master = 0; master <= (test->device->type == HS_TYPE_BF16); master++)
            check_adamw_of(test, format, master);
}

static const struct {
    const char *name;
    void (*run)(rig *test);
} checks[] = {
    {"embed", check_embed},
    {"linear", check_linear},
    {"norm", check_norm},
    {"activate", check_activate},
    {"rope", check_rope},
    {"attention", check_attention},
    {"attention_cached", check_attention_cached},
    {"cross_entropy", check_cross_entropy},
    {"clip", check_clip},
    {"adamw", check_adamw},
};

typedef struct {
    const rig_device *device;
    void (*run)(rig *test);
    char name[64];
} pairing;

static void run_pairing(void **state) {
    const pairing *pair = *state;
    hs_error err;
    hs_pool *pool = hs_pool_open(pair->device->threads, &err);
    rig test = {.device = rig_open(pair->device, pool)};
    for (int odd = 0; test.device && odd < 2; odd++) {
        test.misaligned = odd;
        pair->run(&test);
        rig_release(&test);
    }
    if (test.device)
        test.device->ops->close(test.device);
    hs_pool_close(pool);
    if (!test.device)
        skip();
}

// An argument picks tests by a pattern, such as 'CUDA*'.
int main(int argc, char **argv) {
    static pairing pairs[HS_COUNT(rig_devices) * HS_COUNT(checks)];
    struct CMUnitTest tests[HS_COUNT(pairs)];
    for (size_t i = 0; i < HS_COUNT(pairs); i++) {
        pairs[i] = (pairing){&rig_devices[i / HS_COUNT(checks)], checks[i % HS_COUNT(checks)].run};
        snprintf(pairs[i].name, sizeof pairs[i].name, "%s: %s", pairs[i].device->name,
                 checks[i % HS_COUNT(checks)].name);
        tests[i] = (struct CMUnitTest){.name = pairs[i].name, .test_func = run_pairing, .initial_state = &pairs[i]};
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
