// With bf16 weights, base holds exactly what the model was given, so rounding the shared weights never shows up as
// progress. The residual also carries the outer momentum, so a node keeps two arrays whatever the recipe.
#include "base/macros.h"
#include "base/memory.h"
#include "kernels/codec/flatten.h"
#include "node/train/stride.h"
#include "node/train/sweep.h"
#include "proto/encoder.h"
#include "proto/transform.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS_IN_MEMORY = 2 };

uint64_t hs_outer_host_bytes(const hs_spec *spec, const hs_layout *layout, bool bf16_weights, uint32_t nodes) {
    const hs_coding densest = hs_coding_for(spec, layout, INFINITY);
    const double updates = ROUNDS_IN_MEMORY * (double)nodes * hs_coding_bytes(&densest, layout);
    return layout->params * (sizeof(int32_t) + 2 * hs_host_item_size(bf16_weights)) + (uint64_t)updates;
}

hs_outer *hs_outer_open(const hs_spec *spec, hs_model *model, hs_pool *pool, hs_error *err) {
    const hs_layout *layout = &hs_model_tensors(model)->layout;
    const size_t workers = hs_pool_size(pool);
    const bool is_bf16 = hs_model_has_bf16_weights(model);
    hs_outer *outer = calloc(1, sizeof *outer + workers * sizeof(hs_sweeper));
    if (outer)
        *outer =
            (hs_outer){.spec = spec,
                       .layout = layout,
                       .model = model,
                       .pool = pool,
                       .base = {hs_array_allocate(layout->params * hs_host_item_size(is_bf16)), is_bf16},
                       .residual = {hs_array_allocate(layout->params * hs_host_item_size(is_bf16)), is_bf16},
                       .scratch = hs_array_allocate(workers * HS_SCRATCH_BANDS * layout->largest_band * sizeof(float))};
    if (outer && outer->base.data && outer->residual.data && outer->scratch)
        return outer;
    hs_outer_close(outer);
    hs_fail_memory(err);
    return NULL;
}

void hs_outer_close(hs_outer *outer) {
    if (!outer)
        return;
    hs_array_free(outer->base.data);
    hs_array_free(outer->residual.data);
    hs_array_free(outer->scratch);
    free(outer);
}

static bool read_shared(const hs_piece *band, const hs_weights *shared, float *values) {
    if (!hs_weights_read(shared, band->index, values, band->err))
        return false;
    hs_host_array_round(&band->outer->base, band->offset, band->size, values);
    return true;
}

static bool reset_band(const hs_piece *band, void *shared) {
    const hs_host_array *residual = &band->outer->residual;
    if (!read_shared(band, shared, band->own))
        return false;
    hs_piece_write_base(band, band->own);
    memset(hs_host_array_at(residual, band->offset), 0, band->size * hs_host_item_size(residual->is_bf16));
    return hs_piece_write_own(band);
}

bool hs_outer_reset(hs_outer *outer, const hs_weights *shared, hs_error *err) {
    outer->is_in_flight = false;
    return hs_sweep(outer, reset_band, (void *)shared, err);
}

typedef struct {
    const hs_weights *shared;
    hs_merge merge;
} rebasing;

// Leaves the progress in `spare`, and in `own` what is kept of it.
static bool flatten_stale_progress(const hs_piece *band, const float *base, float share) {
    float *restrict own = band->own, *restrict progress = band->spare, *restrict flat = band->extra;
    for (size_t i = 0; i < band->size; i++)
        progress[i] = own[i] - base[i];
    if (!hs_flatten(progress, band->extent->rows, band->extent->columns, flat))
        return hs_fail_memory(band->err);
    for (size_t i = 0; i < band->size; i++)
        own[i] += share * (flat[i] - progress[i]);
    return true;
}

// From `base` to the shared weights in `extra`, but less far in the dominant directions of the progress in `spare`.
static bool follow_damped(const hs_piece *band, float *restrict base, float damping) {
    float *restrict own = band->own, *restrict move = band->extra;
    for (size_t i = 0; i < band->size; i++) {
        const float shared = move[i];
        move[i] = shared - base[i];
        own[i] += (1 - damping) * move[i];
        base[i] = shared;
    }
    hs_piece_write_base(band, base);
    return hs_add_weak_part(band->spare, move, band->extent->rows, band->extent->columns, damping, own) ||
           hs_fail_memory(band->err);
}

HS_VECTORISED static bool rebase_band(const hs_piece *band, void *context) {
    const rebasing *job = context;
    const bool is_tempered = job->merge.flattening > 0 && !band->extent->is_vector;
    float *base = hs_piece_view_base(band);
    if (!hs_piece_read_own(band) || (is_tempered && !flatten_stale_progress(band, base, job->merge.flattening)) ||
        !read_shared(band, job->shared, band->extra))
        return false;
    if (is_tempered)
        return follow_damped(band, base, job->merge.damping) && hs_piece_write_own(band);
    hs_piece_move_base(band, base, band->extra);
    return hs_piece_write_own(band);
}

bool hs_outer_rebase(hs_outer *outer, const hs_weights *shared, uint32_t steps, hs_error *err) {
    rebasing job = {shared, hs_merge_for(outer->spec, outer->is_in_flight ? steps : 0)};
    outer->is_in_flight = false;
    return hs_sweep(outer, rebase_band, &job, err);
}

// Leaves the pseudo-gradient, base - own, in `own`, and sets base to own weights.
static bool take_progress(const hs_piece *band) {
    if (!hs_piece_read_own(band))
        return false;
    float *restrict base = hs_piece_view_base(band), *restrict progress = band->own;
    for (size_t i = 0; i < band->size; i++) {
        const float own = progress[i];
        progress[i] = base[i] - own;
        base[i] = own;
    }
    hs_piece_write_base(band, base);
    return hs_piece_check_finite(band, progress);
}

typedef struct {
    hs_coding coding;
    hs_stride stride;
} encoding;

static bool is_output_layer(const hs_piece *band) {
    const hs_role role = hs_model_tensors(band->outer->model)->items[band->extent->tensor].role;
    return role == (band->outer->spec->shape.tie_embeddings ? HS_ROLE_TOKENS : HS_ROLE_OUTPUT);
}

// Turns the progress in `own` into the step, and `carry` into the next round's.
static bool look_ahead(const hs_piece *band, const hs_stride stride, float *restrict carry) {
    float *step = band->own;
    const float *direction = stride.flattens ? band->spare : step;
    if (stride.flattens && !hs_flatten(step, band->extent->rows, band->extent->columns, band->spare))
        return hs_fail_memory(band->err);
    const float reach = is_output_layer(band) ? stride.output_reach : stride.reach;
    for (size_t i = 0; i < band->size; i++) {
        const float ahead = reach * direction[i] + carry[i];
        step[i] = stride.lr * step[i] + ahead;
        carry[i] = stride.repeat * ahead;
    }
    return true;
}

static void encode_tile(const hs_piece *band, const encoding *job, const hs_tile *tile, float *carry) {
    const hs_transform transform = band->outer->spec->outer.transform;
    _Alignas(64) float coefficients[HS_TILE_SIZE];
    hs_tile_transform(transform, band->extent, tile, band->own, coefficients);
    hs_encode_tile(&job->coding, band->extent, tile, coefficients, band->out);
    if (!job->stride.feedback)
        return;
    for (size_t i = 0; i < tile->size; i++)
        coefficients[i] *= -job->stride.feedback;
    hs_tile_subtract_inverse(transform, band->extent, tile, coefficients, carry);
}

HS_VECTORISED static bool encode_band(const hs_piece *band, void *context) {
    const encoding *job = context;
    if (!take_progress(band))
        return false;
    float *carry = hs_host_array_view(&band->outer->residual, band->offset, band->size, band->base);
    if (!look_ahead(band, job->stride, carry))
        return false;
    for (size_t i = 0, count = hs_band_tile_count(band->extent); i < count; i++) {
        const hs_tile tile = hs_band_tile(band->extent, i);
        encode_tile(band, job, &tile, carry);
    }
    hs_host_array_write(&band->outer->residual, band->offset, band->size, carry);
    return true;
}

bool hs_outer_encode(hs_outer *outer, const hs_outer_round *round, hs_buffer *body, hs_error *err) {
    encoding job = {hs_coding_for(outer->spec, outer->layout, round->link_bytes),
                    hs_stride_for(outer->spec, round->round, round->authors)};
    outer->is_in_flight = true;
    return hs_sweep_into_body(outer, encode_band, &job, body, err);
}

// Refuses what take_progress would, and changes nothing.
static bool check_band(const hs_piece *band, void *unused) {
    (void)unused;
    if (!hs_piece_read_own(band))
        return false;
    const float *base = hs_piece_view_base(band);
    for (size_t i = 0; i < band->size; i++)
        band->own[i] = base[i] - band->own[i];
    return hs_piece_check_finite(band, band->own);
}

static bool enter_band(const hs_piece *band, void *ledger) {
    if (!take_progress(band))
        return false;
    hs_ledger_add_dense(ledger, band->index, band->own);
    return true;
}

bool hs_outer_enter_dense(hs_outer *outer, hs_ledger *ledger, hs_error *err) {
    return hs_sweep(outer, check_band, NULL, err) && hs_sweep(outer, enter_band, ledger, err);
}

static bool swap_band(const hs_piece *band, void *unused) {
    (void)unused;
    if (!hs_model_read(band->outer->model, band->offset, band->size, band->spare, band->err))
        return false;
    memcpy(band->own, hs_piece_view_base(band), band->size * sizeof(float));
    hs_piece_write_base(band, band->spare);
    return hs_piece_write_own(band);
}

bool hs_outer_with_shared(hs_outer *outer, const hs_weights *shared, uint32_t steps,
                          bool (*visit)(void *context, hs_error *err), void *context, hs_error *err) {
    if (!hs_outer_rebase(outer, shared, steps, err) || !hs_sweep(outer, swap_band, NULL, err))
        return false;
    const bool visited = visit(context, err);
    return hs_sweep(outer, swap_band, NULL, err) && visited;
}
