#include "proto/combine.h"

#include "base/macros.h"
#include "proto/entropy.h"
#include "proto/transform.h"

#include <math.h>
#include <stdlib.h>

// A weight of 2^20 times two layers' values of 2^31, from 2^10 authors, fits an int64.
enum { WEIGHT_BITS = 20, FULL_WEIGHT = 1 << WEIGHT_BITS, SHARE_BITS = 30, MEDIAN_MARGIN = 4, CEILING_MARGIN = 4 };
// Agreement is measured in standard deviations of what noise would score.
enum { SAMPLED_TILES = 16, CHANCE_AGREEMENT = 4, CLEAR_AGREEMENT = 12 };

static uint64_t counted_tokens(const hs_spec *spec, const hs_round_set *set, size_t item) {
    return HS_MIN(set->items[item].tokens, hs_spec_round_tokens(spec, set->round));
}

static uint64_t most_counted_tokens(const hs_spec *spec, const hs_round_set *set) {
    uint64_t most = 1;
    for (size_t i = 0; i < set->count; i++)
        most = HS_MAX(most, counted_tokens(spec, set, i));
    return most;
}

typedef struct {
    uint64_t norm, tokens;
} ranked;

static int by_norm(const void *a, const void *b) {
    return HS_COMPARE(((const ranked *)a)->norm, ((const ranked *)b)->norm);
}

// The least norm such that half the tokens are in updates no larger. Empty updates have no say.
static uint64_t median_norm(const hs_spec *spec, const hs_round_set *set) {
    ranked order[HS_MOST_AUTHORS];
    uint64_t total = 0, passed = 0;
    for (size_t i = 0; i < set->count; i++) {
        order[i] = (ranked){set->items[i].norm, set->items[i].norm ? counted_tokens(spec, set, i) : 0};
        total += order[i].tokens;
    }
    qsort(order, set->count, sizeof *order, by_norm);
    for (size_t i = 0; i < set->count; i++) {
        passed += order[i].tokens;
        if (2 * passed >= total)
            return order[i].norm;
    }
    return 0;
}

// Several times the norm of a round in which every weight moves by the full learning rate at every step. The spec
// alone fixes it, through operations that IEEE 754 rounds the same way everywhere.
static uint64_t ceiling_norm(const hs_spec *spec, const hs_layout *layout) {
    const double gain = spec->outer.lr / (1 - spec->outer.momentum);
    const double reach = spec->train.lr / hs_fixed_unit(spec) * spec->outer.every * gain;
    return CEILING_MARGIN * (uint64_t)ceil(fmin(reach, 0x1p31)) * hs_integer_root(layout->params);
}

typedef struct {
    int64_t votes;    // the others' signs, added up, with this update's sign
    int64_t variance; // of that, if this update's signs were tosses of a coin
} agreement;

// Reads an update's first tile in a band.
static void read_sample(const hs_layout *layout, hs_slice body, size_t band, hs_tile_layer *layers) {
    hs_slice bytes = hs_body_band(layout, body, band);
    for (int layer = 0; layer < HS_TILE_LAYERS; layer++)
        hs_layer_read(&bytes, hs_band_tile(&layout->bands[band], 0).size, &layers[layer]);
}

static int sign_at(const hs_tile_layer *layer, size_t i) {
    return HS_COMPARE(hs_code_value(&layer->levels, layer->codes[i]), 0);
}

static void compare_signs(const hs_layout *layout, const hs_round_set *set, size_t band, agreement *scores) {
    int16_t totals[HS_TILE_SIZE];
    memset(totals, 0, hs_band_tile(&layout->bands[band], 0).size * sizeof *totals);
    hs_tile_layer layers[HS_TILE_LAYERS];
    const hs_tile_layer *bulk = &layers[HS_TILE_LAYERS - 1];
    for (size_t item = 0; item < set->count; item++) {
        read_sample(layout, set->items[item].body, band, layers);
        for (size_t i = 0; i < bulk->count; i++)
            totals[bulk->positions[i]] += sign_at(bulk, i);
    }
    for (size_t item = 0; item < set->count; item++) {
        read_sample(layout, set->items[item].body, band, layers);
        for (size_t i = 0; i < bulk->count; i++) {
            const int sign = sign_at(bulk, i), votes = sign * (totals[bulk->positions[i]] - sign);
            scores[item].votes += votes;
            scores[item].variance += votes * votes;
        }
    }
}

static bool is_beyond(const agreement *score, int64_t deviations) {
    return score->votes * score->votes > deviations * deviations * score->variance;
}

// Noise of a plausible size shows by having nothing in common with the others, not even disagreement. That only counts
// against it where most of the round clearly has. An update of a few steps is mostly noise, and honestly so.
static void find_noise(const hs_spec *spec, const hs_layout *layout, const hs_round_set *set, bool *is_noise) {
    agreement scores[HS_MOST_AUTHORS];
    memset(scores, 0, set->count * sizeof *scores);
    const size_t samples = set->count > 2 ? HS_MIN(layout->band_count, (size_t)SAMPLED_TILES) : 0;
    for (size_t i = 0; i < samples; i++)
        compare_signs(layout, set, (2 * i + 1) * layout->band_count / (2 * samples), scores);
    const uint64_t most_tokens = most_counted_tokens(spec, set);
    uint64_t total = 0, clear = 0;
    for (size_t i = 0; i < set->count; i++) {
        total += counted_tokens(spec, set, i);
        clear += is_beyond(&scores[i], CLEAR_AGREEMENT) ? counted_tokens(spec, set, i) : 0;
    }
    for (size_t i = 0; i < set->count; i++)
        is_noise[i] = 2 * clear > total && 2 * counted_tokens(spec, set, i) >= most_tokens &&
                      !is_beyond(&scores[i], CHANCE_AGREEMENT);
}

// Scales each of `weights` down as far as its update deserves. Past the limit a weight falls with the square of the
// norm, so the wilder an update is, the less of it is left.
static void discount(const hs_spec *spec, const hs_layout *layout, const hs_round_set *set, uint32_t *weights) {
    const uint64_t by_median = MEDIAN_MARGIN * median_norm(spec, set), ceiling = ceiling_norm(spec, layout);
    const uint64_t limit = HS_MIN(by_median, ceiling);
    bool is_noise[HS_MOST_AUTHORS];
    find_noise(spec, layout, set, is_noise);
    for (size_t i = 0; i < set->count; i++) {
        const uint64_t norm = set->items[i].norm;
        if (is_noise[i])
            weights[i] = 0;
        else if (norm > limit)
            weights[i] = (uint32_t)((hs_wide)weights[i] * limit / norm * limit / norm);
    }
}

void hs_combine_scales(const hs_spec *spec, const hs_layout *layout, const hs_round_set *set, double *scales) {
    uint32_t weights[HS_MOST_AUTHORS];
    for (size_t i = 0; i < set->count; i++)
        weights[i] = FULL_WEIGHT;
    discount(spec, layout, set, weights);
    for (size_t i = 0; i < set->count; i++)
        scales[i] = (double)weights[i] / FULL_WEIGHT;
}

void hs_combination_make(hs_combination *combination, const hs_spec *spec, const hs_layout *layout,
                         const hs_round_set *set) {
    combination->layout = layout;
    combination->set = *set;
    combination->over_carriers = spec->outer.method == HS_METHOD_CLASSIC;
    uint32_t *weights = combination->weights;
    const uint64_t most_tokens = most_counted_tokens(spec, set);
    uint64_t total = 0;
    for (size_t i = 0; i < set->count; i++)
        weights[i] = (uint32_t)((hs_wide)counted_tokens(spec, set, i) * FULL_WEIGHT / most_tokens);
    discount(spec, layout, set, weights);
    for (size_t i = 0; i < set->count; i++)
        total += weights[i];
    // The mean over all has one divisor, so it is divided out here.
    for (size_t i = 0; !combination->over_carriers && i < set->count; i++)
        weights[i] = (uint32_t)(((uint64_t)weights[i] << SHARE_BITS) / HS_MAX(total, (uint64_t)FULL_WEIGHT));
}

// Leaves one tile of the step in `steps`.
static void combine_tile(const hs_combination *combination, hs_slice *unread, uint32_t size, uint32_t *steps) {
    int64_t sums[HS_TILE_SIZE], terms[HS_TILE_SIZE];
    uint32_t *carried = combination->over_carriers ? memset(steps, 0, size * sizeof *steps) : NULL;
    memset(sums, 0, size * sizeof *sums);
    for (size_t part = 0; part < HS_TILE_LAYERS * combination->set.count; part++) {
        hs_tile_layer layer;
        hs_layer_read(&unread[part / HS_TILE_LAYERS], size, &layer);
        const int64_t weight = combination->weights[part / HS_TILE_LAYERS];
        for (size_t i = 0; i < layer.count; i++) // apart from the next loop, this one vectorises
            terms[i] = weight * hs_code_value(&layer.levels, layer.codes[i]);
        for (size_t i = 0; i < layer.count; i++)
            sums[layer.positions[i]] += terms[i];
        for (size_t i = 0; carried && i < layer.count; i++)
            carried[layer.positions[i]] += weight;
    }
    for (size_t i = 0; carried && i < size; i++)
        steps[i] = (uint32_t)(sums[i] / HS_MAX(carried[i], (uint32_t)FULL_WEIGHT));
    for (size_t i = 0; !carried && i < size; i++)
        steps[i] = (uint32_t)(((uint64_t)sums[i] + (1 << (SHARE_BITS - 1))) >> SHARE_BITS);
}

HS_VECTORISED uint32_t hs_combine_band(const hs_combination *combination, size_t index, int sign, int32_t *values) {
    const hs_band *band = &combination->layout->bands[index];
    hs_slice unread[HS_MOST_AUTHORS];
    for (size_t item = 0; item < combination->set.count; item++)
        unread[item] = hs_body_band(combination->layout, combination->set.items[item].body, index);
    uint32_t added = 0;
    for (size_t i = 0, count = combination->set.count ? hs_band_tile_count(band) : 0; i < count; i++) {
        const hs_tile tile = hs_band_tile(band, i);
        uint32_t steps[HS_TILE_SIZE];
        combine_tile(combination, unread, tile.size, steps);
        for (size_t j = 0; j < tile.size; j++) {
            const uint32_t step = sign < 0 ? -steps[j] : steps[j];
            values[tile.first + j] = (int32_t)((uint32_t)values[tile.first + j] + step);
            added += step;
        }
    }
    return added;
}
