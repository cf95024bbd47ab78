// Weights between the flat index on the host and their places on the device.
#include "base/macros.h"
#include "node/model/state.h"

// A piece is converted on the stack.
enum { MOST_IN_PIECE = 32768 };

typedef void piece_mover(hs_model *model, size_t place, size_t count, float *values);

static size_t tensor_at(const hs_tensors *tensors, uint64_t offset) {
    size_t low = 0, high = tensors->count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        *(tensors->items[middle].offset <= offset ? &low : &high) = middle;
    }
    return low;
}

static bool move(hs_model *model, piece_mover *move_piece, uint64_t offset, size_t count, float *values,
                 hs_error *err) {
    if (offset + count > model->tensors.layout.params)
        return hs_fail(err, "the model has no parameter %llu", (unsigned long long)(offset + count - 1));
    for (size_t done = 0, piece; done < count; done += piece) {
        const size_t index = tensor_at(&model->tensors, offset + done);
        const hs_tensor *tensor = &model->tensors.items[index];
        const size_t within = offset + done - tensor->offset;
        piece = HS_MIN(count - done, (size_t)tensor->rows * tensor->columns - within);
        move_piece(model, model->arrangement.places[index] + within, piece, values + done);
    }
    return model->device->ops->wait(model->device, err);
}

static float *exact_weights(const hs_model *model) {
    return model->plan.type == HS_TYPE_FP32 ? model->buffers.weights : model->buffers.master;
}

HS_VECTORISED static void read_piece(hs_model *model, size_t place, size_t count, float *values) {
    hs_device *device = model->device;
    if (exact_weights(model)) {
        device->ops->download(device, values, exact_weights(model) + place, count * sizeof *values);
        return;
    }
    hs_bf16 narrow[MOST_IN_PIECE];
    for (size_t done = 0; done < count; done += MOST_IN_PIECE) {
        const size_t piece = HS_MIN(MOST_IN_PIECE, count - done);
        device->ops->download(device, narrow, (hs_bf16 *)model->buffers.weights + place + done, piece * sizeof *narrow);
        for (size_t i = 0; i < piece; i++)
            values[done + i] = hs_bf16_to_float(narrow[i]);
    }
}

// The noise comes from the value and its place, so it is new whenever the value is, and needs no state.
static void narrow_piece(const hs_model *model, hs_bf16 *narrow, size_t place, size_t count, float *values) {
    if (model->plan.bf16_weights && model->options.batch) {
        for (size_t i = 0; i < count; i++)
            narrow[i] =
                hs_bf16_stochastic(values[i], hs_rounding_noise(hs_float_bits(values[i]), (uint32_t)(place + i)));
    } else {
        for (size_t i = 0; i < count; i++)
            narrow[i] = hs_bf16_nearest(values[i]);
    }
    for (size_t i = 0; model->plan.bf16_weights && i < count; i++)
        values[i] = hs_bf16_to_float(narrow[i]);
}

HS_VECTORISED static void write_piece(hs_model *model, size_t place, size_t count, float *values) {
    hs_device *device = model->device;
    if (exact_weights(model))
        device->ops->upload(device, exact_weights(model) + place, values, count * sizeof *values);
    hs_bf16 narrow[MOST_IN_PIECE];
    for (size_t done = 0; model->plan.type == HS_TYPE_BF16 && done < count; done += MOST_IN_PIECE) {
        const size_t piece = HS_MIN(MOST_IN_PIECE, count - done);
        narrow_piece(model, narrow, place + done, piece, values + done);
        device->ops->upload(device, (hs_bf16 *)model->buffers.weights + place + done, narrow, piece * sizeof *narrow);
    }
}

static void read_gradient_piece(hs_model *model, size_t place, size_t count, float *values) {
    model->device->ops->download(model->device, values, model->buffers.gradients + place, count * sizeof *values);
}

bool hs_model_read(hs_model *model, uint64_t offset, size_t count, float *values, hs_error *err) {
    return move(model, read_piece, offset, count, values, err);
}

bool hs_model_write(hs_model *model, uint64_t offset, size_t count, float *values, hs_error *err) {
    return move(model, write_piece, offset, count, values, err);
}

bool hs_model_write_band(void *model, const hs_band *band, float *values, hs_error *err) {
    return hs_model_write(model, band->offset, hs_band_size(band), values, err);
}

bool hs_model_read_gradient(hs_model *model, uint64_t offset, size_t count, float *values, hs_error *err) {
    return move(model, read_gradient_piece, offset, count, values, err);
}
