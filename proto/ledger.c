// All sums are modulo 2^32, so taking a round out is exact whatever it held.
#include "proto/ledger.h"

#include "base/macros.h"
#include "base/memory.h"
#include "proto/transform.h"

#include <stdatomic.h>
#include <stdlib.h>

struct hs_ledger {
    const hs_spec *spec;
    const hs_layout *layout;
    int32_t *values;
    uint32_t *checksums; // for each band, the sum of all that was added to it
};

hs_ledger *hs_ledger_open(const hs_spec *spec, const hs_layout *layout, hs_error *err) {
    hs_ledger *ledger = malloc(sizeof *ledger);
    if (ledger)
        *ledger = (hs_ledger){spec, layout, hs_array_allocate(layout->params * sizeof(int32_t)),
                              calloc(layout->band_count, sizeof(uint32_t))};
    if (ledger && ledger->values && ledger->checksums)
        return ledger;
    hs_ledger_close(ledger);
    hs_fail_memory(err);
    return NULL;
}

void hs_ledger_close(hs_ledger *ledger) {
    if (!ledger)
        return;
    hs_array_free(ledger->values);
    free(ledger->checksums);
    free(ledger);
}

void hs_ledger_clear(hs_ledger *ledger) {
    memset(ledger->values, 0, ledger->layout->params * sizeof *ledger->values);
    memset(ledger->checksums, 0, ledger->layout->band_count * sizeof *ledger->checksums);
}

static int32_t *band_values(const hs_ledger *ledger, size_t band) {
    return ledger->values + ledger->layout->bands[band].offset;
}

static size_t band_size(const hs_ledger *ledger, size_t band) {
    return hs_band_size(&ledger->layout->bands[band]);
}

static uint32_t checksum_of(const int32_t *values, size_t count) {
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (uint32_t)values[i];
    return sum;
}

typedef struct {
    hs_ledger *ledger;
    hs_combination before, after;
} revision;

static void revise_band(void *context, size_t band, int worker) {
    (void)worker;
    const revision *job = context;
    int32_t *values = band_values(job->ledger, band);
    job->ledger->checksums[band] += hs_combine_band(&job->before, band, -1, values);
    job->ledger->checksums[band] += hs_combine_band(&job->after, band, 1, values);
}

static bool prepare(const hs_ledger *ledger, const hs_round_set *set, hs_combination *combination, hs_error *err) {
    if (set->count > HS_MOST_AUTHORS)
        return hs_fail(err, "round %u has %zu updates, and a round takes at most %d", set->round, set->count,
                       HS_MOST_AUTHORS);
    hs_combination_make(combination, ledger->spec, ledger->layout, set);
    return true;
}

bool hs_ledger_revise(hs_ledger *ledger, const hs_round_set *before, const hs_round_set *after, hs_pool *pool,
                      hs_error *err) {
    revision job = {.ledger = ledger};
    if (!prepare(ledger, before, &job.before, err) || !prepare(ledger, after, &job.after, err))
        return false;
    hs_pool_for(pool, ledger->layout->band_count, revise_band, &job);
    return true;
}

HS_VECTORISED void hs_ledger_add_dense(hs_ledger *ledger, size_t band, const float *pseudo_gradient) {
    const hs_band *extent = &ledger->layout->bands[band];
    const float per_unit = 1 / hs_fixed_unit(ledger->spec);
    uint32_t added = 0;
    for (size_t index = 0, count = hs_band_tile_count(extent); index < count; index++) {
        const hs_tile tile = hs_band_tile(extent, index);
        _Alignas(64) float coefficients[HS_TILE_SIZE];
        hs_tile_transform(ledger->spec->outer.transform, extent, &tile, pseudo_gradient, coefficients);
        int32_t *values = band_values(ledger, band) + tile.first;
        for (size_t i = 0; i < tile.size; i++) {
            const uint32_t step = (uint32_t)hs_fixed_round(coefficients[i] * per_unit);
            values[i] = (int32_t)((uint32_t)values[i] + step);
            added += step;
        }
    }
    ledger->checksums[band] += added;
}

static bool add_rounds(const hs_ledger *ledger, size_t band, const hs_round_set *rounds, size_t round_count, int sign,
                       int32_t *values, hs_error *err) {
    for (size_t i = 0; i < round_count; i++) {
        hs_combination combination;
        if (!prepare(ledger, &rounds[i], &combination, err))
            return false;
        hs_combine_band(&combination, band, sign, values);
    }
    return true;
}

bool hs_ledger_read(const hs_ledger *ledger, size_t band, const hs_round_set *rounds, size_t round_count,
                    int32_t *values, hs_error *err) {
    memcpy(values, band_values(ledger, band), band_size(ledger, band) * sizeof *values);
    return add_rounds(ledger, band, rounds, round_count, -1, values, err);
}

bool hs_ledger_write(hs_ledger *ledger, size_t band, const hs_round_set *rounds, size_t round_count,
                     const int32_t *values, hs_error *err) {
    int32_t *own = band_values(ledger, band);
    memcpy(own, values, band_size(ledger, band) * sizeof *values);
    const bool ok = add_rounds(ledger, band, rounds, round_count, 1, own, err);
    ledger->checksums[band] = checksum_of(own, band_size(ledger, band));
    return ok;
}

HS_VECTORISED void hs_ledger_apply(const hs_ledger *ledger, size_t band, float *weights) {
    const hs_band *extent = &ledger->layout->bands[band];
    const float unit = hs_fixed_unit(ledger->spec);
    for (size_t index = 0, count = hs_band_tile_count(extent); index < count; index++) {
        const hs_tile tile = hs_band_tile(extent, index);
        const int32_t *values = band_values(ledger, band) + tile.first;
        _Alignas(64) float coefficients[HS_TILE_SIZE];
        for (size_t i = 0; i < tile.size; i++)
            coefficients[i] = (float)values[i] * unit;
        hs_tile_subtract_inverse(ledger->spec->outer.transform, extent, &tile, coefficients, weights);
    }
}

typedef struct {
    const hs_ledger *ledger;
    atomic_bool damaged;
} audit;

static void audit_band(void *context, size_t band, int worker) {
    (void)worker;
    audit *job = context;
    if (checksum_of(band_values(job->ledger, band), band_size(job->ledger, band)) != job->ledger->checksums[band])
        job->damaged = true;
}

bool hs_ledger_is_intact(const hs_ledger *ledger, hs_pool *pool) {
    audit job = {.ledger = ledger};
    hs_pool_for(pool, ledger->layout->band_count, audit_band, &job);
    return !job.damaged;
}

typedef struct {
    const hs_ledger *ledger;
    hs_hash *by_band;
} hashing;

static void hash_band(void *context, size_t band, int worker) {
    (void)worker;
    const hashing *job = context;
    job->by_band[band] = hs_hash_of(band_values(job->ledger, band), band_size(job->ledger, band) * sizeof(int32_t));
}

bool hs_ledger_hash(const hs_ledger *ledger, hs_pool *pool, hs_hash *hash, hs_error *err) {
    hashing job = {ledger, calloc(ledger->layout->band_count, sizeof(hs_hash))};
    if (!job.by_band)
        return hs_fail_memory(err);
    hs_pool_for(pool, ledger->layout->band_count, hash_band, &job);
    *hash = hs_hash_of(job.by_band, ledger->layout->band_count * sizeof(hs_hash));
    free(job.by_band);
    return true;
}
