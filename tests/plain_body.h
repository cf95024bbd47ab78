// The body for a whole pseudo-gradient, in the flat index, with no model, residual or look-ahead.
#pragma once

#include "proto/encoder.h"
#include "proto/transform.h"

typedef struct {
    hs_transform transform;
    hs_coding coding;
    const hs_layout *layout;
    const float *values;
} plain_job;

static inline void encode_plain_band(void *context, size_t index, int worker, hs_buffer *out) {
    (void)worker;
    const plain_job *job = context;
    const hs_band *band = &job->layout->bands[index];
    for (size_t i = 0, count = hs_band_tile_count(band); i < count; i++) {
        const hs_tile tile = hs_band_tile(band, i);
        float coefficients[HS_TILE_SIZE];
        hs_tile_transform(job->transform, band, &tile, job->values + band->offset, coefficients);
        hs_encode_tile(&job->coding, band, &tile, coefficients, out);
    }
}

static inline bool write_plain_body(const hs_spec *spec, const hs_layout *layout, const float *values, hs_pool *pool,
                                    hs_buffer *body, hs_error *err) {
    plain_job job = {spec->outer.transform, hs_coding_for(spec, layout, 0), layout, values};
    return hs_body_write(layout, encode_plain_band, &job, pool, body, err);
}
