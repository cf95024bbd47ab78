// Any body that passes the check must enter a ledger, with any token count, and leave it again without a trace.
#include "base/macros.h"
#include "base/random.h"
#include "proto/ledger.h"
#include "tests/fuzz/fuzz.h"
#include "tests/plain_body.h"

enum { SEEDS = 6 };

static hs_spec spec = {.train = {.steps = 1000, .batch = 8, .context = 16, .lr = 1e-3}, .outer.every = 100};
static hs_layout layout;
static hs_ledger *ledger;
static hs_contribution good[SEEDS];

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    static const hs_extent tensors[] = {{9, 66}, {1, 5}};
    static float values[9 * 66 + 5];
    hs_error err;
    FUZZ_CHECK(hs_recipe_preset("default", &spec.outer, &err) &&
               hs_layout_make(&layout, tensors, HS_COUNT(tensors), &err));
    FUZZ_CHECK((ledger = hs_ledger_open(&spec, &layout, &err)));
    for (size_t seed = 0; seed < SEEDS; seed++) {
        for (size_t i = 0; i < HS_COUNT(values); i++)
            values[i] = (float)(int8_t)hs_random_at(seed, i) * 1e-4F;
        spec.outer.topk = (uint32_t[]){1, 512, 4096}[seed % 3];
        spec.outer.bits = (uint32_t[]){1, 2, 1, 32, 5, 3}[seed];
        hs_buffer body = {0};
        FUZZ_CHECK(write_plain_body(&spec, &layout, values, NULL, &body, &err));
        good[seed] = (hs_contribution){hs_buffer_slice(&body), 1000 * seed};
        FUZZ_CHECK(hs_body_check(&layout, good[seed].body, NULL, &good[seed].norm, &err));
        fuzz_seed(good[seed].body);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hs_error err;
    hs_contribution update = {{data, size}};
    if (!hs_body_check(&layout, update.body, NULL, &update.norm, &err))
        return 0;
    FUZZ_CHECK(size <= hs_body_limit(&layout));
    update.tokens = hs_random_at(update.norm, 0) >> update.norm % 64;
    const hs_contribution items[] = {update, good[1], good[2], update, good[2], good[1]};
    const hs_round_set none = {0}, lone = {0, items, 1}, some = {0, items, 3}, reordered = {0, items + 3, 3};
    FUZZ_CHECK(hs_ledger_revise(ledger, &none, &lone, NULL, &err) &&
               hs_ledger_revise(ledger, &lone, &some, NULL, &err));
    FUZZ_CHECK(hs_ledger_is_intact(ledger, NULL) && hs_ledger_revise(ledger, &reordered, &none, NULL, &err));
    for (size_t band = 0; band < layout.band_count; band++) {
        int32_t values[HS_TILE_SIZE];
        FUZZ_CHECK(hs_ledger_read(ledger, band, NULL, 0, values, &err));
        for (size_t i = 0; i < hs_band_size(&layout.bands[band]); i++)
            FUZZ_CHECK(values[i] == 0);
    }
    return 0;
}
