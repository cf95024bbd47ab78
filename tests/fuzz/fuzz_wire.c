// Reads every field of any bytes that parse, and checks that writing the fields again gives a record that parses.
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

static void copy_fields(hs_fields *fields, hs_buffer *out) {
    hs_put_array(out, hs_fields_left(fields));
    while (hs_fields_left(fields)) {
        if (fields->next->type == MSGPACK_OBJECT_ARRAY) {
            hs_fields items = hs_get_array(fields, 1000);
            copy_fields(&items, out);
        } else if (fields->next->type == MSGPACK_OBJECT_BIN) {
            const hs_slice bytes = hs_get_bytes(fields);
            hs_put_bytes(out, bytes.data, bytes.size);
        } else if (fields->next->type == MSGPACK_OBJECT_STR) {
            char text[40];
            hs_get_text(fields, text, sizeof text);
            hs_put_text(out, text);
        } else if (fields->next->type == MSGPACK_OBJECT_FLOAT64) {
            hs_put_real(out, hs_get_real(fields));
        } else {
            hs_put_uint(out, hs_get_uint(fields, INT64_MAX));
        }
    }
}

static bool copy_record(hs_slice bytes, hs_buffer *out) {
    hs_record record;
    if (hs_record_open(&record, bytes))
        copy_fields(&record.fields, out);
    return hs_record_close(&record);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    hs_buffer seed = {0};
    hs_put_array(&seed, 4);
    hs_put_uint(&seed, 70000);
    hs_put_text(&seed, "text");
    hs_put_bytes(&seed, "\1\2\3", 3);
    hs_put_array(&seed, 1);
    hs_put_real(&seed, 0.5);
    fuzz_seed(hs_buffer_slice(&seed));
    hs_buffer_free(&seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hs_buffer once = {0}, twice = {0};
    if (copy_record((hs_slice){data, size}, &once)) {
        FUZZ_CHECK(copy_record(hs_buffer_slice(&once), &twice));
        FUZZ_CHECK(hs_slice_equal(hs_buffer_slice(&once), hs_buffer_slice(&twice)));
    }
    hs_buffer_free(&once);
    hs_buffer_free(&twice);
    return 0;
}
