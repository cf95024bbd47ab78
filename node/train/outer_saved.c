// The outer step's part of a checkpoint: a head and then, for each band, own weights, base and residual, in the type
// that the head names.
#include "node/train/sweep.h"

enum { SAVED_VERSION = 1 };

typedef struct {
    uint64_t version, params, is_bf16;
} saved_head;

static bool save_band(const hs_piece *band, hs_piece_io *write, void *context) {
    const hs_outer *outer = band->outer;
    const hs_host_array own = {band->spare, outer->base.is_bf16};
    const size_t bytes = band->size * hs_host_item_size(own.is_bf16);
    if (!hs_piece_read_own(band) || !hs_piece_check_finite(band, band->own))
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
        const hs_piece band = hs_piece_of(outer, i, 0, err);
        ok = save_band(&band, write, context);
    }
    return ok;
}

static bool load_values(const hs_piece *band, bool is_bf16, hs_piece_io *read, void *context, float *values) {
    if (!read(context, is_bf16 ? band->extra : values, band->size * hs_host_item_size(is_bf16), band->err))
        return false;
    if (is_bf16)
        hs_host_array_view(&(hs_host_array){band->extra, true}, 0, band->size, values);
    return true;
}

static bool load_band(const hs_piece *band, bool is_bf16, hs_piece_io *read, void *context) {
    if (!load_values(band, is_bf16, read, context, band->own) || !load_values(band, is_bf16, read, context, band->base))
        return false;
    // A leaner plan rounds the base, and that must not count as progress.
    memcpy(band->spare, band->base, band->size * sizeof *band->base);
    hs_host_array_round(&band->outer->base, band->offset, band->size, band->spare);
    hs_piece_move_base(band, band->base, band->spare);
    if (!hs_piece_write_own(band) || !load_values(band, is_bf16, read, context, band->spare))
        return false;
    hs_host_array_write(&band->outer->residual, band->offset, band->size, band->spare);
    return true;
}

bool hs_outer_load(hs_outer *outer, hs_piece_io *read, void *context, hs_error *err) {
    saved_head head;
    if (!read(context, &head, sizeof head, err))
        return false;
    if (head.version != SAVED_VERSION || head.params != outer->layout->params || head.is_bf16 > 1)
        return hs_fail(err, "its weights were saved for another model, or by another release of Hearsay");
    outer->is_in_flight = false;
    bool ok = true;
    for (size_t i = 0; ok && i < outer->layout->band_count; i++) {
        const hs_piece band = hs_piece_of(outer, i, 0, err);
        ok = load_band(&band, head.is_bf16, read, context);
    }
    return ok;
}
