#include "base/macros.h"
#include "proto/spec.h"
#include "tests/unit/example_spec.h"
#include "tests/unit/unit.h"

#include <stdio.h>

static hs_buffer encoded(const hs_spec *spec) {
    hs_buffer bytes = {0};
    hs_spec_encode(spec, &bytes);
    assert_false(bytes.failed);
    return bytes;
}

static void assert_refused(const hs_spec *spec, const char *cause) {
    hs_buffer bytes = encoded(spec);
    hs_spec decoded;
    hs_error err;
    assert_false(hs_spec_decode(hs_buffer_slice(&bytes), &decoded, &err));
    assert_mentions(err.message, cause);
    assert_false(err.wrong_call);
    hs_buffer_free(&bytes);
}

TEST(a_spec_survives_encoding) {
    const hs_spec spec = example_spec();
    hs_buffer bytes = encoded(&spec);
    hs_spec decoded;
    hs_error err;
    assert_true(hs_spec_decode(hs_buffer_slice(&bytes), &decoded, &err));
    assert_int_equal(decoded.shape.kv_heads, spec.shape.kv_heads);
    assert_true(decoded.shape.rope_scaling.high_frequency_factor == spec.shape.rope_scaling.high_frequency_factor);
    assert_int_equal(decoded.train.seed, spec.train.seed);
    assert_true(decoded.train.beta2 == spec.train.beta2);
    assert_int_equal(decoded.first_part, spec.first_part);
    assert_memory_equal(hs_spec_asset(&decoded, "tokenizer.json")->chunks, spec.assets[0].chunks, 2 * sizeof(hs_hash));
    assert_null(hs_spec_asset(&decoded, "model.safetensors"));
    assert_string_equal(decoded.hub_name, spec.hub_name);
    assert_string_equal(decoded.shared_train.items[1], spec.shared_train.items[1]);
    assert_null(decoded.shared_field);
    hs_spec_free(&decoded);
    hs_buffer_free(&bytes);
}

TEST(cut_longer_and_later_specs_are_refused) {
    const hs_spec spec = example_spec();
    hs_buffer bytes = encoded(&spec);
    hs_spec decoded;
    hs_error err;
    for (size_t size = 0; size < bytes.size; size++)
        assert_false(hs_spec_decode((hs_slice){bytes.data, size}, &decoded, &err));
    bytes.data[0]++; // one more field
    hs_buffer_append(&bytes, "\1", 1);
    assert_false(hs_spec_decode(hs_buffer_slice(&bytes), &decoded, &err));
    bytes.data[1]++;
    assert_false(hs_spec_decode(hs_buffer_slice(&bytes), &decoded, &err));
    assert_mentions(err.message, "version 2");
    hs_buffer_free(&bytes);
}

TEST(asset_and_hub_names_stay_in_their_folder) {
    static const char *const unsafe[] = {"", ".", "..", "../key", "a/../b", "/etc/passwd", ".hidden", "-rf", "a\nb"};
    for (size_t i = 0; i < HS_COUNT(unsafe); i++) {
        hs_spec spec = example_spec();
        hs_asset asset = spec.assets[0];
        snprintf(asset.name, sizeof asset.name, "%s", unsafe[i]);
        spec.assets = &asset;
        assert_refused(&spec, "not a plain file name");
        assert_false(hs_is_hub_name(unsafe[i]));
    }
    assert_true(hs_is_hub_name("gpt2") && hs_is_hub_name("Qwen/Qwen2.5-0.5B"));
}

TEST(a_founder_cannot_point_joiners_at_local_files) {
    static char *const unshareable[] = {"/home/me/notes.txt", "notes.txt", "file:///etc/passwd",
                                        "https://me:secret@example.org/a.txt", "https://example.org/a.txt?key=secret"};
    for (size_t i = 0; i < HS_COUNT(unshareable); i++) {
        hs_spec spec = example_spec();
        spec.shared_val = (hs_strings){(char **)&unshareable[i], 1};
        assert_refused(&spec, "entry 1 of data.val");
    }
}

TEST(inconsistent_specs_name_their_key) {
    hs_spec spec = example_spec();
    spec.shape.kv_heads = 3;
    assert_refused(&spec, "model.kv_heads");
    spec = example_spec();
    spec.shape.layers = HS_MOST_LAYERS + 1;
    assert_refused(&spec, "model.layers");
    spec = example_spec();
    spec.train.context = spec.shape.positions + 1;
    assert_refused(&spec, "model.context");
    spec = example_spec();
    spec.outer.every = 0;
    assert_refused(&spec, "outer.every");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spec_survives_encoding),
        cmocka_unit_test(cut_longer_and_later_specs_are_refused),
        cmocka_unit_test(asset_and_hub_names_stay_in_their_folder),
        cmocka_unit_test(a_founder_cannot_point_joiners_at_local_files),
        cmocka_unit_test(inconsistent_specs_name_their_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
