// A block is
//
//     middle = stream + project(attend(norm(stream)))
//     next stream = middle + project(activate(widen(norm(middle))))
//
// and each addition is done by the norm that follows it. The families differ only in which biases and position tables
// exist, and in the activation.
#include "node/model/passes.h"

#include "base/macros.h"

// One layer's parameters and their gradients.
typedef struct {
    const void *weight, *bias;
    float *d_weight, *d_bias;
    uint32_t rows, columns;
} parameters;

static parameters parameters_of(const hs_model *model, hs_role role, uint32_t layer) {
    if (role == HS_ROLE_OUTPUT && model->shape.tie_embeddings)
        role = HS_ROLE_TOKENS;
    const hs_layer *place = &model->arrangement.layers[role];
    const size_t group = hs_group_of(&model->arrangement, role, layer), start = model->arrangement.groups[group].start;
    const bool training = model->options.batch;
    parameters found = {.rows = place->rows, .columns = place->columns};
    if (place->weight != HS_ABSENT) {
        found.weight = hs_model_element(model, model->buffers.weights, start + place->weight);
        found.d_weight = training ? hs_model_gradient(model, group) + place->weight : NULL;
    }
    if (place->bias != HS_ABSENT) {
        found.bias = hs_model_element(model, model->buffers.weights, start + place->bias);
        found.d_bias = training ? hs_model_gradient(model, group) + place->bias : NULL;
    }
    return found;
}

static size_t rows_of(const hs_pass *pass) {
    return (size_t)pass->sequences * pass->length;
}

static void *row_at(const hs_pass *pass, const void *matrix, size_t row) {
    return hs_model_element(pass->model, matrix, row * pass->model->shape.hidden);
}

static void *stream_of(const hs_pass *pass, uint32_t layer) {
    return row_at(pass, pass->model->buffers.streams[layer], pass->first_row);
}

static void *d_stream_of(const hs_pass *pass) {
    return row_at(pass, pass->model->buffers.d_stream, pass->first_row);
}

static hs_block_buffers block_of(const hs_pass *pass, uint32_t layer) {
    const hs_model *model = pass->model;
    const hs_layer *layers = model->arrangement.layers;
    const hs_block_buffers *all = &model->buffers.blocks[layer];
    const size_t row = layer < model->plan.recomputed ? 0 : pass->first_row;
    return (hs_block_buffers){.attention_in = row_at(pass, all->attention_in, row),
                              .qkv = hs_model_element(model, all->qkv, row * layers[HS_ROLE_QKV].rows),
                              .attended =
                                  hs_model_element(model, all->attended, row * layers[HS_ROLE_ATTENTION_OUT].columns),
                              .log_sums = all->log_sums + row * model->shape.heads,
                              .middle = row_at(pass, all->middle, row),
                              .ffn_in = row_at(pass, all->ffn_in, row),
                              .ffn_wide = hs_model_element(model, all->ffn_wide, row * layers[HS_ROLE_FFN_IN].rows),
                              .activated = hs_model_element(model, all->activated, row * model->shape.ffn)};
}

static hs_linear linear_of(const parameters *layer, size_t rows) {
    return (hs_linear){layer->weight, layer->bias, rows, layer->columns, layer->rows};
}

static void linear(const hs_pass *pass, hs_role role, uint32_t layer, void *out, const void *in) {
    const parameters own = parameters_of(pass->model, role, layer);
    const hs_linear op = linear_of(&own, rows_of(pass));
    HS_ISSUE(pass->model, PRODUCTS, linear, &op, out, pass->model->plan.type, in);
}

static void linear_backward(const hs_pass *pass, hs_role role, uint32_t layer, void *d_in, const void *d_out,
                            const void *in) {
    const parameters own = parameters_of(pass->model, role, layer);
    const hs_linear op = linear_of(&own, rows_of(pass));
    HS_ISSUE(pass->model, PRODUCTS, linear_backward_weight, &op, own.d_weight, pass->add, own.d_bias, d_out, in);
    HS_ISSUE(pass->model, PRODUCTS, linear_backward_input, &op, d_in, d_out);
}

static hs_norm norm_of(const hs_pass *pass, const parameters *layer) {
    return (hs_norm){layer->weight, layer->bias, rows_of(pass), layer->columns, (float)pass->model->shape.norm_epsilon};
}

// Normalises `stream`, having first set it to earlier + buffers.branch unless `earlier` is NULL.
static void norm(const hs_pass *pass, hs_role role, uint32_t layer, void *out, void *stream, const void *earlier) {
    const parameters own = parameters_of(pass->model, role, layer);
    const hs_norm op = norm_of(pass, &own);
    if (earlier)
        HS_ISSUE(pass->model, NORMS, norm, &op, out, stream, earlier, pass->model->buffers.branch);
    else
        HS_ISSUE(pass->model, NORMS, norm, &op, out, NULL, stream, NULL);
}

// From buffers.branch into the stream's gradient, which the final norm begins.
static void norm_backward(const hs_pass *pass, hs_role role, uint32_t layer, const void *stream) {
    const parameters own = parameters_of(pass->model, role, layer);
    const hs_norm op = norm_of(pass, &own);
    HS_ISSUE(pass->model, NORMS, norm_backward, &op, d_stream_of(pass), role != HS_ROLE_FINAL_NORM, own.d_weight,
             own.d_bias, pass->model->buffers.branch, stream);
}

static hs_attention attention_of(const hs_pass *pass) {
    const hs_shape *shape = &pass->model->shape;
    return (hs_attention){pass->sequences, pass->length,     shape->heads,
                          shape->kv_heads, shape->head_size, pass->first_position};
}

static hs_activation activation_of(const hs_pass *pass) {
    const hs_shape *shape = &pass->model->shape;
    return (hs_activation){shape->arch == HS_ARCH_GPT2 ? HS_GELU : HS_SWIGLU, rows_of(pass), shape->ffn};
}

static hs_embedding embedding_of(const hs_pass *pass) {
    return (hs_embedding){pass->model->buffers.tokens + pass->first_token, rows_of(pass), pass->model->shape.hidden,
                          pass->length, pass->first_position};
}

// All but the last projection, which recomputation does not need.
static void fill_block(const hs_pass *pass, uint32_t layer, const hs_block_buffers *block, const void *earlier) {
    hs_model *model = pass->model;
    const hs_attention attention = attention_of(pass);
    const hs_activation activation = activation_of(pass);
    norm(pass, HS_ROLE_ATTENTION_NORM, layer, block->attention_in, stream_of(pass, layer), earlier);
    linear(pass, HS_ROLE_QKV, layer, block->qkv, block->attention_in);
    if (model->buffers.angles)
        HS_ISSUE(model, ROPE, rope, &attention, block->qkv, model->buffers.angles, false);
    if (pass->cached) {
        void *cache = hs_model_element(model, model->buffers.gradients, layer * hs_cache_size(&model->options));
        HS_ISSUE(model, ATTENTION, attention_cached, &attention, block->attended, cache, block->qkv);
    } else {
        HS_ISSUE(model, ATTENTION, attention, &attention, block->attended, block->log_sums, block->qkv);
    }
    linear(pass, HS_ROLE_ATTENTION_OUT, layer, model->buffers.branch, block->attended);
    norm(pass, HS_ROLE_FFN_NORM, layer, block->ffn_in, block->middle, stream_of(pass, layer));
    linear(pass, HS_ROLE_FFN_IN, layer, block->ffn_wide, block->ffn_in);
    HS_ISSUE(model, ACTIVATIONS, activate, &activation, block->activated, block->ffn_wide);
}

// From the stream at block `first` to that at block `end`, and its norm.
static void forward_blocks(const hs_pass *pass, uint32_t first, uint32_t end) {
    hs_model *model = pass->model;
    const void *earlier = NULL;
    for (uint32_t layer = first; layer < end; layer++) {
        const hs_block_buffers block = block_of(pass, layer);
        fill_block(pass, layer, &block, earlier);
        linear(pass, HS_ROLE_FFN_OUT, layer, model->buffers.branch, block.activated);
        earlier = block.middle;
    }
    const hs_role role = end == model->shape.layers ? HS_ROLE_FINAL_NORM : HS_ROLE_ATTENTION_NORM;
    norm(pass, role, end, model->buffers.normed, stream_of(pass, end), earlier);
}

void hs_forward(const hs_pass *pass) {
    hs_model *model = pass->model;
    const hs_embedding embedding = embedding_of(pass);
    HS_ISSUE(model, EMBEDDINGS, embed, &embedding, stream_of(pass, 0), parameters_of(model, HS_ROLE_TOKENS, 0).weight,
             parameters_of(model, HS_ROLE_POSITIONS, 0).weight);
    forward_blocks(pass, 0, model->shape.layers);
}

// Logits are fp32 whatever the type: GPT-2's lie near -100, where bf16 counts in halves.
void hs_forward_logits(const hs_pass *pass, size_t first, size_t rows) {
    hs_model *model = pass->model;
    const parameters output = parameters_of(model, HS_ROLE_OUTPUT, 0);
    const hs_linear op = linear_of(&output, rows);
    HS_ISSUE(model, PRODUCTS, linear, &op, model->buffers.logits, HS_TYPE_FP32,
             row_at(pass, model->buffers.normed, first));
}

void hs_output(const hs_pass *pass, bool backward) {
    hs_model *model = pass->model;
    const hs_buffers *buffers = &model->buffers;
    const parameters output = parameters_of(model, HS_ROLE_OUTPUT, 0);
    for (size_t first = 0; first < rows_of(pass); first += model->plan.logit_rows) {
        const size_t rows = HS_MIN(model->plan.logit_rows, rows_of(pass) - first), token = pass->first_token + first;
        const hs_cross_entropy loss = {buffers->targets + token, rows, model->shape.vocab, output.rows};
        hs_forward_logits(pass, first, rows);
        HS_ISSUE(model, LOSS, cross_entropy, &loss, buffers->losses + token, backward ? buffers->d_logits : NULL,
                 buffers->logits, buffers->step);
        if (!backward)
            continue;
        const hs_linear op = linear_of(&output, rows);
        HS_ISSUE(model, PRODUCTS, linear_backward_weight, &op, output.d_weight, pass->add || first, NULL,
                 buffers->d_logits, row_at(pass, buffers->normed, first));
        HS_ISSUE(model, PRODUCTS, linear_backward_input, &op, row_at(pass, buffers->branch, first), buffers->d_logits);
    }
    if (backward)
        norm_backward(pass, HS_ROLE_FINAL_NORM, 0, stream_of(pass, model->shape.layers));
}

void hs_backward_block(const hs_pass *pass, uint32_t layer) {
    hs_model *model = pass->model;
    const hs_buffers *buffers = &model->buffers;
    const hs_block_buffers block = block_of(pass, layer);
    const hs_attention attention = attention_of(pass);
    const hs_activation activation = activation_of(pass);
    const uint32_t span = model->plan.span;
    if (span && (layer + 1) % span == 0 && layer + 1 < model->shape.layers)
        forward_blocks(pass, layer + 1 - span, layer);
    if (layer < model->plan.recomputed)
        fill_block(pass, layer, &block, NULL);

    linear_backward(pass, HS_ROLE_FFN_OUT, layer, buffers->d_inner, d_stream_of(pass), block.activated);
    HS_ISSUE(model, ACTIVATIONS, activate_backward, &activation, block.ffn_wide, buffers->d_inner, block.ffn_wide);
    linear_backward(pass, HS_ROLE_FFN_IN, layer, buffers->branch, block.ffn_wide, block.ffn_in);
    norm_backward(pass, HS_ROLE_FFN_NORM, layer, block.middle);

    linear_backward(pass, HS_ROLE_ATTENTION_OUT, layer, buffers->d_inner, d_stream_of(pass), block.attended);
    HS_ISSUE(model, ATTENTION, attention_backward, &attention, buffers->d_qkv, buffers->d_inner, block.attended,
             block.log_sums, block.qkv);
    if (buffers->angles)
        HS_ISSUE(model, ROPE, rope, &attention, buffers->d_qkv, buffers->angles, true);
    linear_backward(pass, HS_ROLE_QKV, layer, buffers->branch, buffers->d_qkv, block.attention_in);
    norm_backward(pass, HS_ROLE_ATTENTION_NORM, layer, stream_of(pass, layer));
}

void hs_backward_embeddings(const hs_pass *pass) {
    hs_model *model = pass->model;
    const hs_embedding embedding = embedding_of(pass);
    HS_ISSUE(model, EMBEDDINGS, embed_backward, &embedding, parameters_of(model, HS_ROLE_TOKENS, 0).d_weight,
             parameters_of(model, HS_ROLE_POSITIONS, 0).d_weight, d_stream_of(pass));
}
