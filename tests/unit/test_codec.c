// Tiles, their code and whole bodies. tests/peers/test_codec.py judges the DCT's values.
#include "proto/entropy.h"
#include "tests/unit/bodies.h"

TEST(every_instruction_set_transforms_to_the_same_bits) {
    enum { STRIDE = 67 };
    hs_random random = {1};
    static float values[HS_TILE_SIDE * STRIDE], coefficients[2][HS_TILE_SIZE], rest[2][HS_TILE_SIDE * STRIDE];
    for (uint32_t rows = 1; rows <= HS_TILE_SIDE; rows++) {
        const uint32_t columns = (rows * 37 + 63) % HS_TILE_SIDE + 1;
        for (size_t i = 0; i < HS_COUNT(values); i++)
            values[i] = bell(&random);
        const hs_tile_kernels *kernels;
        for (size_t rank = 0; (kernels = hs_tile_kernels_at(rank)); rank++) {
            const size_t slot = rank > 0;
            kernels->dct(values, STRIDE, rows, columns, coefficients[slot]);
            memcpy(rest[slot], values, sizeof values);
            kernels->subtract_idct(coefficients[slot], rows, columns, rest[slot], STRIDE);
            assert_memory_equal(coefficients[slot], coefficients[0], rows * columns * sizeof(float));
            assert_memory_equal(rest[slot], rest[0], sizeof values);
        }
        for (size_t i = 0; i < HS_COUNT(values); i++)
            assert_float_equal(rest[0][i], i / STRIDE < rows && i % STRIDE < columns ? 0 : values[i], 1e-5);
    }
}

TEST(every_instruction_set_multiplies_a_matrix_by_its_transpose) {
    enum { MOST_ROWS = 23, MOST_COLUMNS = 101 };
    hs_random random = {4};
    float values[MOST_ROWS * MOST_COLUMNS], product[MOST_ROWS * MOST_ROWS];
    for (size_t i = 0; i < HS_COUNT(values); i++)
        values[i] = bell(&random);
    for (size_t rank = 0; hs_tile_kernels_at(rank); rank++) {
        for (size_t rows = 1; rows <= MOST_ROWS; rows++) {
            const size_t columns = rows * 37 % MOST_COLUMNS + 1;
            hs_tile_kernels_at(rank)->gram(values, rows, columns, product);
            for (size_t i = 0; i < rows * rows; i++)
                assert_float_equal(product[i], dot(values + i / rows * columns, values + i % rows * columns, columns),
                                   1e-4);
        }
    }
}

static void check_top_k(const hs_tile_kernels *kernels, const float *values, uint32_t count, uint32_t keep) {
    uint16_t positions[HS_POSITIONS_ROOM];
    kernels->top_k(values, count, keep, positions);
    uint32_t weakest = positions[0];
    for (uint32_t i = 1; i < keep; i++) {
        assert_in_range(positions[i], positions[i - 1] + 1, count - 1);
        if (fabsf(values[positions[i]]) <= fabsf(values[weakest]))
            weakest = positions[i];
    }
    uint32_t ahead = 0;
    for (uint32_t i = 0; i < count; i++)
        ahead +=
            fabsf(values[i]) > fabsf(values[weakest]) || (fabsf(values[i]) == fabsf(values[weakest]) && i < weakest);
    assert_int_equal(ahead, keep - 1);
}

TEST(top_k_takes_the_largest_and_the_first_of_equals) {
    hs_random random = {2};
    for (int trial = 0; trial < 400; trial++) {
        const uint32_t count = trial % 3 ? 1 + hs_random_below(&random, HS_TILE_SIZE) : HS_TILE_SIZE;
        const uint32_t keep = trial % 7 ? 1 + hs_random_below(&random, count) : count;
        float values[HS_TILE_SIZE];
        for (size_t i = 0; i < count; i++) {
            const float value = bell(&random);
            values[i] =
                (float[]){value, roundf(value), 0, ldexpf(value, -(int)hs_random_below(&random, 150))}[trial % 4];
        }
        for (size_t rank = 0; hs_tile_kernels_at(rank); rank++)
            check_top_k(hs_tile_kernels_at(rank), values, count, keep);
    }
}

TEST(layers_read_back_as_written) {
    hs_random random = {3};
    for (uint32_t trial = 0; trial < 1500; trial++) {
        const uint32_t size = trial % 3 ? 1 + hs_random_below(&random, HS_TILE_SIZE) : HS_TILE_SIZE,
                       bits = trial % 32 + 1;
        const double density = 1.2 * pow(hs_random_unit(&random), 3);
        hs_tile_layer in = {.levels = {bits, hs_random_next(&random), bits > 1 ? hs_random_next(&random) : 0}}, out;
        for (uint32_t i = trial % 5 ? 0 : size * 3 / 4; i < size; i++) {
            in.positions[in.count] = i;
            in.codes[in.count] = hs_random_next(&random) >> (64 - bits);
            in.count += hs_random_unit(&random) < density;
        }
        hs_buffer bytes = {0};
        hs_layer_write(&in, size, &bytes);
        assert_true(bytes.size <= hs_layer_limit(size));
        assert_false(hs_layer_read(&(hs_slice){bytes.data, bytes.size - 1}, size, &out));
        hs_slice unread = hs_buffer_slice(&bytes);
        assert_true(hs_layer_read(&unread, size, &out));
        assert_int_equal(unread.size, 0);
        assert_int_equal(out.count, in.count);
        for (uint32_t i = 0; i < in.count; i++) {
            assert_int_equal(out.positions[i], in.positions[i]);
            assert_int_equal(hs_code_value(&out.levels, out.codes[i]), hs_code_value(&in.levels, in.codes[i]));
        }
        hs_buffer_free(&bytes);
    }
}

static double round_trip_error(fixture *run, const float *values) {
    hs_contribution update = update_of(run, values, ROUND_TOKENS);
    float *step = step_of(run, &update, 1);
    const double error = relative_error(step, values, run->layout.params);
    free(step);
    free_updates(&update, 1);
    return error;
}

TEST(each_bit_brings_the_values_closer) {
    fixture run;
    fixture_open(&run, "diloco");
    float *values = noise_of(&run, 0.01);
    for (int transform = HS_TRANSFORM_DCT; transform <= HS_TRANSFORM_NONE; transform++) {
        run.spec.outer.transform = transform;
        for (run.spec.outer.bits = 1; run.spec.outer.bits <= HS_MOST_BITS; run.spec.outer.bits++)
            assert_true(round_trip_error(&run, values) < fmax(3.5 * pow(0.5, run.spec.outer.bits), 1e-4));
    }
    free(values);
    hs_layout_free(&run.layout);
}

static fixture run_with_tensor(const char *preset, hs_extent tensor) {
    fixture run;
    fixture_open(&run, preset);
    hs_layout_free(&run.layout);
    assert_true(hs_layout_make(&run.layout, &tensor, 1, &run.err));
    return run;
}

// Rows that move together, as in an output layer, put most of a tile's energy in a few coefficients.
TEST(a_sparse_step_keeps_its_length_and_its_outliers) {
    enum { SIDE = 256, SIZE = SIDE * SIDE };
    for (int thrifty = 0; thrifty < 2; thrifty++) {
        fixture run = run_with_tensor(thrifty ? "thrifty" : "default", (hs_extent){SIDE, SIDE});
        run.spec.outer.decay = 0;
        float *own = noise_of(&run, 0.01), *common = noise_of(&run, 0.05), *values = noise_of(&run, 0);
        for (size_t i = 0; i < SIZE; i++) {
            common[i] = common[i % SIDE];
            values[i] = own[i] + common[i];
        }
        hs_contribution update = update_of(&run, values, ROUND_TOKENS);
        float *step = step_of(&run, &update, 1);
        assert_float_equal(dot(step, values, SIZE) / dot(values, values, SIZE), 1, 0.02);
        assert_true(relative_error(step, values, SIZE) < (thrifty ? 0.4 : 0.25));
        free(own), free(common), free(values), free(step);
        free_updates(&update, 1);
        hs_layout_free(&run.layout);
    }
}

TEST(the_unit_is_fine_enough_for_a_fine_tune) {
    fixture run;
    fixture_open(&run, "diloco");
    run.spec.train.lr = 2e-5;
    float *values = noise_of(&run, 2e-6); // a round near the end of its schedule
    assert_true(round_trip_error(&run, values) < 0.005);
    free(values);
    hs_layout_free(&run.layout);
}

static double bits_a_parameter(const char *preset, hs_extent tensor) {
    fixture run = run_with_tensor(preset, tensor);
    float *values = noise_of(&run, 0.01);
    hs_contribution update = update_of(&run, values, ROUND_TOKENS);
    const hs_coding coding = hs_coding_for(&run.spec, &run.layout, 0);
    assert_float_equal(hs_coding_bytes(&coding, &run.layout) / update.body.size, 1, 0.03);
    const double bits = 8.0 * update.body.size / run.layout.params;
    free_updates(&update, 1);
    free(values);
    hs_layout_free(&run.layout);
    return bits;
}

TEST(presets_keep_to_their_bits_on_odd_shapes_too) {
    const double round = bits_a_parameter("default", (hs_extent){1024, 256});
    assert_true(round < 1);
    assert_true(bits_a_parameter("default", (hs_extent){1025, 257}) < 1.01 * round);
    assert_true(bits_a_parameter("thrifty", (hs_extent){1024, 256}) < 0.4);
}

TEST(auto_density_follows_the_link) {
    fixture run;
    fixture_open(&run, "default");
    run.spec.outer.topk = HS_TOPK_AUTO;
    const hs_coding usual = hs_coding_for(&run.spec, &run.layout, 0);
    const double budget = 0.7 * hs_coding_bytes(&usual, &run.layout);
    const hs_coding fitted = hs_coding_for(&run.spec, &run.layout, budget);
    assert_in_range(hs_coding_bytes(&fitted, &run.layout), 0.93 * budget, budget);
    assert_in_range(hs_coding_for(&run.spec, &run.layout, 1).topk, 1, fitted.topk);
    assert_in_range(hs_coding_for(&run.spec, &run.layout, 1e12).topk, usual.topk, HS_TILE_SIZE);
    hs_layout_free(&run.layout);
}

TEST(damaged_bodies_are_refused) {
    fixture run;
    fixture_open(&run, "default");
    float *values = noise_of(&run, 0.01);
    hs_contribution update = update_of(&run, values, ROUND_TOKENS);
    uint8_t *data = (uint8_t *)update.body.data;
    uint64_t norm;
    for (size_t size = 0; size < update.body.size; size += 1 + size / 8)
        assert_false(hs_body_check(&run.layout, (hs_slice){data, size}, NULL, &norm, &run.err));
    data[2] |= 0x1f; // more coefficients than a tile has
    assert_false(hs_body_check(&run.layout, update.body, NULL, &norm, &run.err));
    assert_mentions(run.err.message, "malformed tile");
    data[0] = 2;
    assert_false(hs_body_check(&run.layout, update.body, NULL, &norm, &run.err));
    assert_mentions(run.err.message, "version 2");
    free_updates(&update, 1);
    free(values);
    hs_layout_free(&run.layout);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_set_transforms_to_the_same_bits),
        cmocka_unit_test(every_instruction_set_multiplies_a_matrix_by_its_transpose),
        cmocka_unit_test(top_k_takes_the_largest_and_the_first_of_equals),
        cmocka_unit_test(layers_read_back_as_written),
        cmocka_unit_test(each_bit_brings_the_values_closer),
        cmocka_unit_test(a_sparse_step_keeps_its_length_and_its_outliers),
        cmocka_unit_test(the_unit_is_fine_enough_for_a_fine_tune),
        cmocka_unit_test(presets_keep_to_their_bits_on_odd_shapes_too),
        cmocka_unit_test(auto_density_follows_the_link),
        cmocka_unit_test(damaged_bodies_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
