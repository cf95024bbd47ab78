// For test_codec.py: codec_probe PRESET ROWS COLUMNS TOKENS...
//
// The model is a matrix and a vector of its width. For each token count it reads the floats in the file values-I and
// writes body-I. Then it writes the round's `ledger` and `weights`, `flat`: the first band of values-0, flattened, and
// `weak`: that of values-1, in the weak directions of values-0.
#include "base/file.h"
#include "kernels/codec/flatten.h"
#include "proto/ledger.h"
#include "tests/plain_body.h"

#include <stdlib.h>

enum { MOST_UPDATES = 8, MOST_PARAMS = 1 << 18, FIRST_COUNT = 4 };

static hs_spec spec = {.train = {.steps = 1000, .batch = 8, .context = 16, .lr = 1e-3}, .outer.every = 100};
static hs_layout layout;
static hs_buffer values[MOST_UPDATES], bodies[MOST_UPDATES];
static hs_contribution updates[MOST_UPDATES];
static hs_error err;

static bool save(const char *name, const void *data, size_t size) {
    return hs_file_replace(name, (hs_slice){data, size}, HS_MODE_PLAIN, &err);
}

static bool make_update(int i, uint64_t tokens) {
    if (!hs_file_read(hs_path_of("values-%d", i).text, MOST_PARAMS * sizeof(float), &values[i], &err) ||
        !write_plain_body(&spec, &layout, (const float *)values[i].data, NULL, &bodies[i], &err))
        return false;
    updates[i] = (hs_contribution){hs_buffer_slice(&bodies[i]), tokens};
    return hs_body_check(&layout, updates[i].body, NULL, &updates[i].norm, &err) &&
           save(hs_path_of("body-%d", i).text, bodies[i].data, bodies[i].size);
}

static bool save_round(size_t count) {
    static int32_t integers[MOST_PARAMS];
    static float weights[MOST_PARAMS];
    hs_ledger *ledger = hs_ledger_open(&spec, &layout, &err);
    bool ok = ledger && hs_ledger_revise(ledger, &(hs_round_set){0}, &(hs_round_set){0, updates, count}, NULL, &err);
    for (size_t band = 0; ok && band < layout.band_count; band++) {
        hs_ledger_apply(ledger, band, weights + layout.bands[band].offset);
        ok = hs_ledger_read(ledger, band, NULL, 0, integers + layout.bands[band].offset, &err);
    }
    hs_ledger_close(ledger);
    return ok && save("ledger", integers, layout.params * sizeof *integers) &&
           save("weights", weights, layout.params * sizeof *weights);
}

static bool save_flat(const hs_band *band) {
    static float flat[MOST_PARAMS], weak[MOST_PARAMS];
    const float *first = (const float *)values[0].data, *second = (const float *)values[1].data;
    return hs_flatten(first, band->rows, band->columns, flat) &&
           (!second || hs_add_weak_part(first, second, band->rows, band->columns, 1, weak)) &&
           save("weak", weak, hs_band_size(band) * sizeof *weak) &&
           save("flat", flat, hs_band_size(band) * sizeof *flat);
}

int main(int argc, char **argv) {
    if (argc <= FIRST_COUNT || argc > FIRST_COUNT + MOST_UPDATES)
        return 2;
    const uint32_t rows = strtoul(argv[2], NULL, 10), columns = strtoul(argv[3], NULL, 10);
    bool ok = hs_recipe_preset(argv[1], &spec.outer, &err) &&
              hs_layout_make(&layout, (hs_extent[]){{rows, columns}, {1, columns}}, 2, &err);
    for (int i = 0; ok && i < argc - FIRST_COUNT; i++)
        ok = make_update(i, strtoull(argv[FIRST_COUNT + i], NULL, 10));
    ok = ok && save_round(argc - FIRST_COUNT) && save_flat(&layout.bands[0]);
    fputs(err.message, stderr);
    return !ok;
}
