// Opening and closing a model.
#include "base/units.h"
#include "node/model/device.h"
#include "node/model/state.h"

#include <stdio.h>
#include <stdlib.h>

static double rotary_frequency(const hs_shape *shape, uint32_t pair) {
    const hs_rope_scaling *scaling = &shape->rope_scaling;
    const double frequency = pow(shape->rope_theta, -2.0 * pair / shape->head_size);
    if (scaling->factor == 0)
        return frequency;
    // Slow rotations are slowed by the factor and fast ones are kept, with a straight ramp between.
    const double turns = scaling->original_context * frequency / (2 * M_PI);
    const double ramp =
        (turns - scaling->low_frequency_factor) / (scaling->high_frequency_factor - scaling->low_frequency_factor);
    const double kept = fmin(fmax(ramp, 0), 1);
    return frequency * (kept + (1 - kept) / scaling->factor);
}

static bool upload_angles(hs_model *model, hs_error *err) {
    const size_t size = model->shape.head_size, context = model->options.context;
    float *angles = malloc(context * size * sizeof *angles);
    if (!angles)
        return hs_fail_memory(err);
    for (uint32_t pair = 0; pair < size / 2; pair++) {
        const double frequency = rotary_frequency(&model->shape, pair);
        for (size_t position = 0; position < context; position++) {
            angles[position * size + pair] = (float)cos((double)position * frequency);
            angles[position * size + size / 2 + pair] = (float)sin((double)position * frequency);
        }
    }
    model->device->ops->upload(model->device, model->buffers.angles, angles, context * size * sizeof *angles);
    free(angles);
    return model->device->ops->wait(model->device, err);
}

static hs_model *arrange(const hs_model_options *options, hs_error *err) {
    hs_model *model = calloc(1, sizeof *model);
    if (!model) {
        hs_fail_memory(err);
        return NULL;
    }
    model->shape = *options->shape;
    model->options = *options;
    model->options.shape = &model->shape;
    model->options.compute = NULL;
    if (hs_tensors_of(&model->shape, &model->tensors, err) &&
        hs_arrangement_make(&model->arrangement, &model->shape, &model->tensors, err))
        return model;
    hs_model_close(model);
    return NULL;
}

static bool allocate(hs_model *model, hs_error *err) {
    const hs_model_options *options = &model->options;
    const hs_target target = {.is_host = model->device->is_host, .threads = hs_pool_size(options->pool)};
    const hs_footprint needs = hs_plan_footprint(options, &model->arrangement, &target, &model->plan);
    const hs_shown size = hs_show_bytes((double)(target.is_host ? needs.host : needs.device));
    snprintf(model->description, sizeof model->description, "%s: %s; %s", model->device->name,
             hs_plan_describe(options, &model->plan).text, size.text);
    if (!hs_buffers_allocate(&model->buffers, model->device, options, &model->arrangement, &model->plan))
        return model->device->ops->wait(model->device, err) &&
               hs_fail(err, "%s could not give the %s that the model needs; set node.memory lower, for a leaner plan",
                       model->device->name, size.text);
    if (options->batch && !(model->losses = calloc((size_t)options->batch * options->context, sizeof(float))))
        return hs_fail_memory(err);
    return !model->buffers.angles || upload_angles(model, err);
}

hs_model *hs_model_open_on(hs_device *device, const hs_model_options *options, const hs_plan *plan, hs_error *err) {
    hs_model *model = arrange(options, err);
    if (!model) {
        device->ops->close(device);
        return NULL;
    }
    model->device = device;
    model->plan = *plan;
    if (allocate(model, err))
        return model;
    hs_model_close(model);
    return NULL;
}

static bool choose_plan(hs_model *model, const hs_model_options *options, hs_error *err) {
    if (!hs_open_gpu(options, &model->device, err))
        return false;
    const hs_target target = hs_target_here(options->compute, hs_pool_size(options->pool), model->device);
    if (!hs_plan_choose(options, &model->arrangement, &target, &model->plan, err))
        return false;
    if (!model->device)
        model->device = hs_cpu_open(model->plan.type, hs_cpu_best_level(), options->pool, err);
    return model->device;
}

hs_model *hs_model_open(const hs_model_options *options, hs_error *err) {
    if (options->shape->arch == HS_ARCH_GPT2 && options->context > options->shape->positions) {
        hs_fail_call(err, "the context is %u, but this model has learned only %u positions", options->context,
                     options->shape->positions);
        return NULL;
    }
    hs_model *model = arrange(options, err);
    if (model && choose_plan(model, options, err) && allocate(model, err))
        return model;
    hs_model_close(model);
    return NULL;
}

bool hs_model_check_fit(const hs_model_options *options, hs_error *err) {
    hs_model_options looking = *options;
    looking.batch = 0; // which spares a GPU its test steps
    hs_model *model = arrange(options, err);
    bool ok = model && hs_open_gpu(&looking, &model->device, err);
    if (ok) {
        const hs_target target = hs_target_here(options->compute, hs_thread_count(options->compute), model->device);
        ok = hs_plan_choose(options, &model->arrangement, &target, &model->plan, err);
    }
    hs_model_close(model);
    return ok;
}

void hs_model_close(hs_model *model) {
    if (!model)
        return;
    hs_buffers_release(&model->buffers, model->device);
    if (model->device)
        model->device->ops->close(model->device);
    hs_arrangement_free(&model->arrangement);
    hs_tensors_free(&model->tensors);
    free(model->losses);
    free(model);
}

const hs_tensors *hs_model_tensors(const hs_model *model) {
    return &model->tensors;
}

const char *hs_model_describe(const hs_model *model) {
    return model->description;
}

bool hs_model_has_bf16_weights(const hs_model *model) {
    return model->plan.bf16_weights;
}

uint64_t hs_model_peak_bytes(const hs_model *model) {
    return model->device->ops->used_bytes(model->device);
}

bool hs_model_upload_tokens(hs_model *model, const int32_t *tokens, const int32_t *targets, size_t count,
                            hs_error *err) {
    const int32_t vocab = (int32_t)model->shape.vocab;
    for (size_t i = 0; i < count; i++) {
        const int32_t id = targets && targets[i] >= vocab ? targets[i] : tokens[i];
        if (id < 0 || id >= vocab)
            return hs_fail(err, "token id %d is outside the model's vocabulary of %d", id, vocab);
    }
    model->device->ops->upload(model->device, model->buffers.tokens, tokens, count * sizeof *tokens);
    if (targets)
        model->device->ops->upload(model->device, model->buffers.targets, targets, count * sizeof *targets);
    return true;
}

void hs_model_charge(hs_model *model, hs_work work, const char *operation) {
    hs_profile *profile = model->profile;
    if (!profile)
        return;
    // A failure sticks, so the step's own wait reports it.
    model->device->ops->wait(model->device, &(hs_error){0});
    const double now = hs_now();
    profile->seconds[work] += now - profile->last;
    if (profile->on_operation)
        profile->on_operation(profile->context, operation, profile->last, now);
    profile->last = now;
}
