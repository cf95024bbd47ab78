#include "node/train/sweep.h"

#include "base/macros.h"

#include <float.h>
#include <math.h>

hs_piece hs_piece_of(hs_outer *outer, size_t band, int worker, hs_error *err) {
    const hs_band *extent = &outer->layout->bands[band];
    const size_t room = outer->layout->largest_band;
    float *own = outer->scratch + (size_t)worker * HS_SCRATCH_BANDS * room;
    return (hs_piece){outer, extent,     band,           hs_band_size(extent), extent->offset,
                      own,   own + room, own + 2 * room, own + 3 * room,       .err = err};
}

typedef struct {
    hs_outer *outer;
    hs_band_action *action;
    void *context;
} sweep;

static void write_band(void *context, size_t index, int worker, hs_buffer *out) {
    const sweep *job = context;
    hs_sweeper *sweeper = &job->outer->sweepers[worker];
    hs_piece band = hs_piece_of(job->outer, index, worker, &sweeper->err);
    band.out = out;
    if (!sweeper->failed && !job->action(&band, job->context))
        sweeper->failed = true;
}

static void visit_band(void *context, size_t index, int worker) {
    write_band(context, index, worker, NULL);
}

static bool collect_errors(hs_outer *outer, hs_error *err) {
    bool ok = true;
    for (hs_sweeper *sweeper = outer->sweepers; sweeper < outer->sweepers + hs_pool_size(outer->pool); sweeper++) {
        if (sweeper->failed)
            *err = sweeper->err, ok = false;
        sweeper->failed = false;
    }
    return ok;
}

bool hs_sweep(hs_outer *outer, hs_band_action *action, void *context, hs_error *err) {
    hs_pool_for(outer->pool, outer->layout->band_count, visit_band, &(sweep){outer, action, context});
    return collect_errors(outer, err);
}

bool hs_sweep_into_body(hs_outer *outer, hs_band_action *action, void *context, hs_buffer *body, hs_error *err) {
    const bool written =
        hs_body_write(outer->layout, write_band, &(sweep){outer, action, context}, outer->pool, body, err);
    return collect_errors(outer, err) && written;
}

bool hs_piece_read_own(const hs_piece *band) {
    return hs_model_read(band->outer->model, band->offset, band->size, band->own, band->err);
}

bool hs_piece_write_own(const hs_piece *band) {
    return hs_model_write(band->outer->model, band->offset, band->size, band->own, band->err);
}

float *hs_piece_view_base(const hs_piece *band) {
    return hs_host_array_view(&band->outer->base, band->offset, band->size, band->base);
}

void hs_piece_write_base(const hs_piece *band, const float *values) {
    hs_host_array_write(&band->outer->base, band->offset, band->size, values);
}

HS_VECTORISED void hs_piece_move_base(const hs_piece *band, const float *from, const float *to) {
    float *restrict own = band->own;
    if (memcmp(from, to, band->size * sizeof *to) != 0)
        for (size_t i = 0; i < band->size; i++)
            own[i] = to[i] + (own[i] - from[i]);
    hs_piece_write_base(band, to);
}

HS_VECTORISED bool hs_piece_check_finite(const hs_piece *band, const float *values) {
    int bad = 0;
    for (size_t i = 0; i < band->size; i++)
        bad |= !(fabsf(values[i]) <= FLT_MAX / HS_TILE_SIZE); // nor may a transform overflow
    const hs_tensor *tensor = &hs_model_tensors(band->outer->model)->items[band->extent->tensor];
    return !bad || hs_fail(band->err, "the weights of %s are no longer finite; lower train.lr", tensor->name);
}
