// With bf16 weights, base holds exactly what the model was given, so rounding the shared weights never shows up as
// progress. The residual also carries the outer momentum, so a node keeps two arrays whatever the recipe.
#include "node/train/outer.h"

#include "base/macros.h"
#include "base/memory.h"
#include "kernels/codec/flatten.h"
#include "node/train/host_array.h"
#include "node/train/stride.h"
#include "proto/encoder.h"
#include "proto/transform.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { SAVED_VERSION = 1, SCRATCH_BANDS = 4, ROUNDS_IN_MEMORY = 2 };

// A worker's room for one band, and its first error.
typedef struct {
    float *own, *base, *spare, *extra;
    bool failed;
    hs_error err;
} workspace;

struct hs_outer {
    const hs_spec *spec;
    const hs_layout *layout;
    hs_model *model;
    hs_pool *pool;
    hs_host_array base, residual;
    float *scratch;
    workspace workspaces[];
};

uint64_t hs_outer_host_bytes(const hs_spec *spec, const hs_layout *layout, bool bf16_weights, uint32_t nodes) {
    const hs_coding densest = hs_coding_for(spec, layout, INFINITY);
    const double updates = ROUNDS_IN_MEMORY * (double)nodes * hs_coding_bytes(&densest, layout);
    return layout->params * (sizeof(int32_t) + 2 * hs_host_item_size(bf16_weights)) + (uint64_t)updates;
}

hs_outer *hs_outer_open(const hs_spec *spec, hs_model *model, hs_pool *pool, hs_error *err) {
    const hs_layout *layout = &hs_model_tensors(model)->layout;
    const size_t workers = hs_pool_size(pool), room = layout->largest_band;
    const bool is_bf16 = hs_model_has_bf16_weights(model);
    hs_outer *outer = calloc(1, sizeof *outer + workers * sizeof(workspace));
    if (outer)
        *outer = (hs_outer){.spec = spec,
                            .layout = layout,
                            .model = model,
                            .pool = pool,
                            .base = {hs_calloc_large(layout->params, hs_host_item_size(is_bf16)), is_bf16},
                            .residual = {hs_calloc_large(layout->params, hs_host_item_size(is_bf16)), is_bf16},
                            .scratch = hs_calloc_large(workers * SCRATCH_BANDS * room, sizeof(float))};
    if (!outer || !outer->base.data || !outer->residual.data || !outer->scratch) {
        hs_outer_close(outer);
        hs_fail_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < workers; i++) {
        float *own = outer->scratch + i * SCRATCH_BANDS * room;
        outer->workspaces[i] =
            (workspace){.own = own, .base = own + room, .spare = own + 2 * room, .extra = own + 3 * room};
    }
    return outer;
}

void hs_outer_close(hs_outer *outer) {
    if (!outer)
        return;
    free(outer->base.data);
    free(outer->residual.data);
    free(outer->scratch);
    free(outer);
}

// One band in one worker's hands.
typedef struct {
    hs_outer *outer;
    size_t index, size;
    uint64_t offset;
    float *own, *base, *spare, *extra;
    hs_buffer *out; // while encoding
    hs_error *err;
} piece;

static piece piece_of(hs_outer *outer, size_t band, int worker, hs_error *err) {
    const workspace *room = &outer->workspaces[worker];
    const hs_band *extent = &outer->layout->bands[band];
    return (piece){outer,      band,        hs_band_size(extent), extent->offset, room->own,
                   room->base, room->spare, room->extra,          .err = err};
}

typedef bool band_action(const piece *band, void *context);

typedef struct {
    hs_outer *outer;
    band_action *action;
    void *context;
} sweep;

static void write_band(void *context, size_t index, int worker, hs_buffer *out) {
    const sweep *job = context;
    workspace *room = &job->outer->workspaces[worker];
    piece band = piece_of(job->outer, index, worker, &room->err);
    band.out = out;
    if (!room->failed && !job->action(&band, job->context))
        room->failed = true;
}

static void visit_band(void *context, size_t index, int worker) {
    write_band(context, index, worker, NULL);
}

static bool collect_errors(hs_outer *outer, hs_error *err) {
    bool ok = true;
    for (workspace *room = outer->workspaces; room < outer->workspaces + hs_pool_size(outer->pool); room++) {
        if (room->failed)
            *err = room->err, ok = false;
        room->failed = false;
    }
    return ok;
}

static bool for_each_band(hs_outer *outer, band_action *action, void *context, hs_error *err) {
    hs_pool_for(outer->pool, outer->layout->band_count, visit_band, &(sweep){outer, action, context});
    return collect_errors(outer, err);
}

static bool read_own(const piece *band) {
    return hs_model_read(band->outer->model, band->offset, band->size, band->own, band->err);
}

static bool read_own_and_base(const piece *band) {
    hs_host_array_read(&band->outer->base, band->offset, band->size, band->base);
    return read_own(band);
}

static bool write_own(const piece *band, float *values) {
    return hs_model_write(band->outer->model, band->offset, band->size, values, band->err);
}

static void write_base(const piece *band, const float *values) {
    hs_host_array_write(&band->outer->base, band->offset, band->size, values);
}

static bool check_finite(const piece *band, const float *values) {
    int bad = 0;
    for (size_t i = 0; i < band->size; i++)
        bad |= !(fabsf(values[i]) <= FLT_MAX / HS_TILE_SIZE); // nor may a transform overflow
    const hs_tensor *tensor =
        &hs_model_tensors(band->outer->model)->items[band->outer->layout->bands[band->index].tensor];
    return !bad || hs_fail(band->err, "the weights of %s are no longer finite; lower train.lr", tensor->name);
}

static bool reset_band(const piece *band, void *shared) {
    const hs_outer *outer = band->outer;
    if (!hs_weights_read(shared, band->index, band->own, band->err))
        return false;
    hs_host_array_round(&outer->base, band->offset, band->size, band->own);
    write_base(band, band->own);
    memset(hs_host_array_at(&outer->residual, band->offset), 0,
           band->size * hs_host_item_size(outer->residual.is_bf16));
    return write_own(band, band->own);
}

bool hs_outer_reset(hs_outer *outer, const hs_weights *shared, hs_error *err) {
    return for_each_band(outer, reset_band, (void *)shared, err);
}

// Makes `spare` the base, and keeps the progress. Where the base stays as it is, so do the weights, to the bit.
static bool move_base(const piece *band) {
    float *restrict own = band->own, *restrict old = band->base, *restrict new = band->spare;
    hs_host_array_round(&band->outer->base, band->offset, band->size, new);
    if (memcmp(old, new, band->size * sizeof *new) != 0)
        for (size_t i = 0; i < band->size; i++)
            own[i] = new[i] + (own[i] - old[i]);
    write_base(band, new);
    return write_own(band, own);
}

HS_VECTORISED static bool rebase_band(const piece *band, void *shared) {
    return hs_weights_read(shared, band->index, band->spare, band->err) && read_own_and_base(band) && move_base(band);
}

bool hs_outer_rebase(hs_outer *outer, const hs_weights *shared, hs_error *err) {
    return for_each_band(outer, rebase_band, (void *)shared, err);
}

// Leaves the pseudo-gradient, base - own, in `spare`.
static bool measure_progress(const piece *band, void *unused) {
    (void)unused;
    if (!read_own_and_base(band))
        return false;
    for (size_t i = 0; i < band->size; i++)
        band->spare[i] = band->base[i] - band->own[i];
    return check_finite(band, band->spare);
}

typedef struct {
    hs_coding coding;
    hs_stride stride;
} encoding;

// Turns the progress in `spare` into the step. Leaves the look-ahead in `extra`, and the next round's carry in `base`.
static bool look_ahead(const piece *band, const hs_stride stride) {
    const hs_band *extent = &band->outer->layout->bands[band->index];
    float *restrict step = band->spare, *restrict ahead = band->extra, *restrict carry = band->base;
    if (!stride.flattens)
        memcpy(ahead, step, band->size * sizeof *step);
    else if (!hs_flatten(step, extent->rows, extent->columns, carry, ahead))
        return hs_fail_memory(band->err);
    hs_host_array_read(&band->outer->residual, band->offset, band->size, carry);
    for (size_t i = 0; i < band->size; i++) {
        ahead[i] = stride.reach * ahead[i] + carry[i];
        step[i] = stride.lr * step[i] + ahead[i];
        carry[i] = stride.repeat * ahead[i];
    }
    return true;
}

static void encode_tile(const piece *band, const encoding *job, const hs_band *extent, const hs_tile *tile) {
    const hs_transform transform = band->outer->spec->outer.transform;
    float coefficients[HS_TILE_SIZE];
    hs_tile_transform(transform, extent, tile, band->spare, coefficients);
    hs_encode_tile(&job->coding, extent, tile, coefficients, band->out);
    if (!job->stride.feedback)
        return;
    for (size_t i = 0; i < tile->size; i++)
        coefficients[i] *= -job->stride.feedback;
    hs_tile_subtract_inverse(transform, extent, tile, coefficients, band->base);
}

HS_VECTORISED static bool encode_band(const piece *band, void *context) {
    const encoding *job = context;
    if (!measure_progress(band, NULL) || !look_ahead(band, job->stride))
        return false;
    const hs_band *extent = &band->outer->layout->bands[band->index];
    for (size_t i = 0, count = hs_band_tile_count(extent); i < count; i++) {
        const hs_tile tile = hs_band_tile(extent, i);
        encode_tile(band, job, extent, &tile);
    }
    hs_host_array_write(&band->outer->residual, band->offset, band->size, band->base);
    write_base(band, band->own);
    return true;
}

bool hs_outer_encode(hs_outer *outer, const hs_outer_round *round, hs_buffer *body, hs_error *err) {
    const hs_coding coding = hs_coding_for(outer->spec, outer->layout, round->link_bytes);
    const bool overlaps = outer->spec->outer.sync == HS_SYNC_OVERLAP && round->link_bytes > 0;
    const double lateness = overlaps ? fmin(hs_coding_bytes(&coding, outer->layout) / round->link_bytes / 10, 1) : 0;
    encoding job = {coding, hs_stride_for(outer->spec, round->round, round->authors, lateness)};
    const bool written =
        hs_body_write(outer->layout, write_band, &(sweep){outer, encode_band, &job}, outer->pool, body, err);
    return collect_errors(outer, err) && written;
}

HS_VECTORISED static bool enter_band(const piece *band, void *ledger) {
    if (!measure_progress(band, NULL))
        return false;
    write_base(band, band->own);
    hs_ledger_add_dense(ledger, band->index, band->spare);
    return true;
}

bool hs_outer_enter_dense(hs_outer *outer, hs_ledger *ledger, hs_error *err) {
    return for_each_band(outer, measure_progress, NULL, err) && for_each_band(outer, enter_band, ledger, err);
}

static bool swap_band(const piece *band, void *unused) {
    (void)unused;
    if (!read_own_and_base(band))
        return false;
    write_base(band, band->own);
    return write_own(band, band->base);
}

bool hs_outer_with_shared(hs_outer *outer, const hs_weights *shared, bool (*visit)(void *context, hs_error *err),
                          void *context, hs_error *err) {
    if (!hs_outer_rebase(outer, shared, err) || !for_each_band(outer, swap_band, NULL, err))
        return false;
    const bool visited = visit(context, err);
    return for_each_band(outer, swap_band, NULL, err) && visited;
}

// Then, for each band, own weights, base and residual, in the type that the head names.
typedef struct {
    uint64_t version, params, is_bf16;
} saved_head;

static bool save_band(const piece *band, hs_piece_io *write, void *context) {
    const hs_outer *outer = band->outer;
    const hs_host_array own = {band->spare, outer->base.is_bf16};
    const size_t bytes = band->size * hs_host_item_size(own.is_bf16);
    if (!read_own(band) || !check_finite(band, band->own))
        return false;
    hs_host_array_write(&own, 0, band->size, band->own);
    return write(context, own.data, bytes, band->err) &&
           write(context, hs_host_array_at(&outer->base, band->offset), bytes, band->err) &&
           write(context, hs_host_array_at(&outer->residual, band->offset), bytes, band->err);
}

bool hs_outer_save(hs_outer *outer, hs_piece_io *write, void *context, hs_error *err) {
    saved_head head = {SAVED_VERSION, outer->layout->params, outer->base.is_bf16};
    bool ok = write(context, &head, sizeof head, err);
    for (size_t i = 0; ok && i < outer->layout->band_count; i++) {
        const piece band = piece_of(outer, i, 0, err);
        ok = save_band(&band, write, context);
    }
    return ok;
}

static bool load_values(const piece *band, bool is_bf16, hs_piece_io *read, void *context, float *values) {
    if (!read(context, band->spare, band->size * hs_host_item_size(is_bf16), band->err))
        return false;
    hs_host_array_read(&(hs_host_array){band->spare, is_bf16}, 0, band->size, values);
    return true;
}

static bool load_band(const piece *band, bool is_bf16, hs_piece_io *read, void *context) {
    if (!load_values(band, is_bf16, read, context, band->own) || !load_values(band, is_bf16, read, context, band->base))
        return false;
    memcpy(band->spare, band->base, band->size * sizeof *band->base); // moving the base rounds it, if it must be
    if (!move_base(band) || !load_values(band, is_bf16, read, context, band->own))
        return false;
    hs_host_array_write(&band->outer->residual, band->offset, band->size, band->own);
    return true;
}

bool hs_outer_load(hs_outer *outer, hs_piece_io *read, void *context, hs_error *err) {
    saved_head head;
    if (!read(context, &head, sizeof head, err))
        return false;
    if (head.version != SAVED_VERSION || head.params != outer->layout->params || head.is_bf16 > 1)
        return hs_fail(err, "its weights were saved for another model, or by another release of Hearsay");
    bool ok = true;
    for (size_t i = 0; ok && i < outer->layout->band_count; i++) {
        const piece band = piece_of(outer, i, 0, err);
        ok = load_band(&band, head.is_bf16, read, context);
    }
    return ok;
}
