#include "proto/encoder.h"

#include "base/macros.h"
#include "proto/entropy.h"
#include "proto/transform.h"

#include <math.h>
#include <stdlib.h>

enum { VECTOR_BITS = 8, FEWEST_AUTO_TOPK = 218, MOST_AUTO_TOPK = 816 };
// An outlier is this many times the least kept magnitude. At most one in OUTLIER_RARITY is treated as one.
enum { OUTLIER_FACTOR = 3, OUTLIER_RARITY = 4, OUTLIER_BITS = 4, MOST_GAIN = 4 };

// An edge tile keeps the same share of its coefficients as a whole one.
static uint32_t kept_count(const hs_coding *coding, const hs_band *band, uint32_t size) {
    return band->is_vector ? size : HS_CEIL_DIV(coding->topk * size, HS_TILE_SIZE);
}

static uint32_t code_bits(const hs_coding *coding, const hs_band *band) {
    return band->is_vector ? HS_MAX(coding->bits, (uint32_t)VECTOR_BITS) : coding->bits;
}

double hs_coding_bytes(const hs_coding *coding, const hs_layout *layout) {
    double bits = 0;
    for (const hs_band *band = layout->bands; band < layout->bands + layout->band_count; band++)
        bits += hs_layer_usual_bits(HS_TILE_SIZE, kept_count(coding, band, HS_TILE_SIZE), code_bits(coding, band)) *
                (double)hs_band_size(band) / HS_TILE_SIZE;
    return bits / 8;
}

hs_coding hs_coding_for(const hs_spec *spec, const hs_layout *layout, double link_bytes) {
    hs_coding coding = {spec->outer.topk, spec->outer.bits, hs_fixed_unit(spec),
                        spec->outer.method == HS_METHOD_CLASSIC ? 0 : 1 - spec->outer.decay};
    if (coding.topk != HS_TOPK_AUTO)
        return coding;
    coding.topk = MOST_AUTO_TOPK;
    while (link_bytes > 0 && coding.topk > FEWEST_AUTO_TOPK && hs_coding_bytes(&coding, layout) > link_bytes)
        coding.topk = HS_MAX(coding.topk * 15 / 16, (uint32_t)FEWEST_AUTO_TOPK);
    return coding;
}

typedef struct {
    uint32_t least, most;
    double mean;
} spread;

static spread spread_of(const int32_t *values, uint32_t count) {
    int32_t least = INT32_MAX, most = 0;
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        least = HS_MIN(least, abs(values[i]));
        most = HS_MAX(most, abs(values[i]));
        sum += (uint32_t)abs(values[i]);
    }
    return (spread){least, most, (double)sum / HS_MAX(count, 1U)};
}

// Sorts magnitudes into cells of one width, and fits the levels to them by least squares. The largest magnitudes are
// rare, so with few bits the last cell takes them all: two cells meet at the mean.
static void fit_levels(const int32_t *values, const spread *range, hs_tile_layer *layer) {
    const double cells = ldexp(1, (int)layer->levels.bits - 1);
    const double span = fmin(range->most - range->least, 2 * (layer->levels.bits - 1) * (range->mean - range->least));
    const float per_unit = (float)(1 / ceil(span / cells));
    const int32_t least = (int32_t)range->least, last = (int32_t)(cells - 1);
    const uint32_t count = layer->count;
    for (size_t i = 0; i < count; i++) {
        const int32_t level = (int32_t)((float)(abs(values[i]) - least) * per_unit);
        layer->codes[i] |= (uint32_t)HS_MIN(level, last) << 1;
    }
    uint64_t levels = 0;
    hs_wide level_squares = 0, level_products = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t level = layer->codes[i] >> 1;
        levels += level;
        level_squares += level * level;
        level_products += level * (uint32_t)abs(values[i]);
    }
    const double sum = (double)levels, squares = (double)level_squares;
    const double products = (double)level_products - sum * range->mean;
    const double variance = squares - sum * sum / layer->count;
    layer->levels.step = variance > 0 ? (uint32_t)llround(products / variance) : 0;
    layer->levels.low = (uint32_t)llround(range->mean - layer->levels.step * sum / layer->count);
}

static void quantise(const int32_t *values, hs_tile_layer *layer) {
    for (size_t i = 0; i < layer->count; i++)
        layer->codes[i] = values[i] < 0;
    const spread range = spread_of(values, layer->count);
    if (!range.most) {
        layer->count = 0;
    } else if (layer->levels.bits == 1) {
        layer->levels.low = (uint32_t)llround(range.mean);
    } else if ((range.most - range.least) >> (layer->levels.bits - 1)) {
        fit_levels(values, &range, layer);
    } else { // there is a level for every magnitude
        layer->levels.low = range.least;
        layer->levels.step = 1;
        for (size_t i = 0; i < layer->count; i++)
            layer->codes[i] |= (abs(values[i]) - range.least) << 1;
    }
}

// Moves the few magnitudes that one or two levels would serve badly to a layer of their own. They are common in the
// output layer, where all rows move together.
static void split_outliers(hs_tile_layer *bulk, int32_t *values, hs_tile_layer *outliers, int32_t *outlier_values) {
    const spread range = spread_of(values, bulk->count);
    const uint32_t room = bulk->count / OUTLIER_RARITY;
    int64_t cut = OUTLIER_FACTOR * (int64_t)range.least + 1;
    if (bulk->levels.bits >= OUTLIER_BITS || range.most <= cut)
        return;
    for (uint32_t above = UINT32_MAX; above > room; cut += above > room ? cut / 4 + 1 : 0) {
        above = 0;
        for (size_t i = 0; i < bulk->count; i++)
            above += abs(values[i]) > cut;
    }
    const uint32_t count = bulk->count;
    bulk->count = 0;
    for (size_t i = 0; i < count; i++) {
        hs_tile_layer *layer = abs(values[i]) > cut ? outliers : bulk;
        (layer == bulk ? values : outlier_values)[layer->count] = values[i];
        layer->positions[layer->count++] = bulk->positions[i];
    }
}

// Dropping coefficients shortens the step along its own direction, to the share of its energy that is kept. Scaling
// up by as much leaves only noise, which the mean over nodes thins out.
static void restore_length(const hs_coding *coding, double energy, hs_tile_layer *layer) {
    const double kept = (double)hs_layer_energy(layer);
    const double share = fmin(kept * coding->unit * coding->unit / energy, 1);
    const double largest = layer->levels.low + ldexp(layer->levels.step, (int)layer->levels.bits - 1);
    const double gain = fmin(1 / (1 - coding->restore * (1 - share)), MOST_GAIN);
    if (gain * largest < INT32_MAX) {
        layer->levels.low = (uint32_t)llround(gain * layer->levels.low);
        layer->levels.step = (uint32_t)llround(gain * layer->levels.step);
    }
}

static void send_layer(const hs_tile_layer *layer, float unit, uint32_t size, float *coefficients, hs_buffer *out) {
    for (size_t i = 0; i < layer->count; i++)
        coefficients[layer->positions[i]] -= (float)hs_code_value(&layer->levels, layer->codes[i]) * unit;
    hs_layer_write(layer, size, out);
}

HS_VECTORISED void hs_encode_tile(const hs_coding *coding, const hs_band *band, const hs_tile *tile,
                                  float *coefficients, hs_buffer *out) {
    hs_tile_layer bulk, outliers;
    int32_t values[HS_TILE_SIZE], outlier_values[HS_TILE_SIZE / OUTLIER_RARITY];
    bulk.count = kept_count(coding, band, tile->size);
    bulk.levels = (hs_levels){.bits = code_bits(coding, band)};
    outliers.count = 0;
    outliers.levels = (hs_levels){.bits = OUTLIER_BITS};
    const bool is_dense = bulk.count == tile->size;
    hs_tile_kernels_at(0)->top_k(coefficients, tile->size, bulk.count, bulk.positions);
    const float per_unit = 1 / coding->unit;
    for (size_t i = 0; i < bulk.count; i++)
        values[i] = hs_fixed_round(coefficients[bulk.positions[i]] * per_unit);
    if (!is_dense)
        split_outliers(&bulk, values, &outliers, outlier_values);
    quantise(outlier_values, &outliers);
    send_layer(&outliers, coding->unit, tile->size, coefficients, out);
    quantise(values, &bulk);
    restore_length(coding, hs_tile_kernels_at(0)->energy(coefficients, tile->size), &bulk);
    send_layer(&bulk, coding->unit, tile->size, coefficients, out);
}
