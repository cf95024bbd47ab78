// HellaSwag: each line is {"ctx": TEXT, "endings": [four texts], "label": N}. The model's answer is the ending with the
// least mean loss a token, where the context and " " + ending are tokenised apart.
#include "base/macros.h"
#include "node/data/stream.h"
#include "node/model/evaluate.h"
#include "node/text/unicode.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

enum { ENDINGS = 4, BATCH_ROWS = 32, LENGTH_STEP = 8, LARGEST_FILE = 256 << 20 };

// The context and one ending.
typedef struct {
    size_t first; // in `ids`
    uint32_t length, ending_length;
    size_t index; // in the file's order
    double loss;
} row;

typedef struct {
    const hs_data_options *data;
    hs_text_encoder *encoder;
    hs_buffer ids, rows, labels;
} benchmark;

static size_t id_count(const benchmark *set) {
    return set->ids.size / sizeof(int32_t);
}

// What is too long for the model loses its beginning.
static bool add_row(benchmark *set, const char *context, const char *ending, hs_error *err) {
    const size_t first = id_count(set);
    const int32_t start = hs_tokenizer_start(set->data->tokenizer);
    if (start >= 0)
        hs_buffer_append(&set->ids, &start, sizeof start);
    hs_buffer spaced = {0};
    hs_buffer_append(&spaced, " ", 1);
    bool ok = (hs_buffer_append(&spaced, ending, strlen(ending)) || hs_fail_memory(err)) &&
              hs_encode_text(set->encoder, hs_slice_of(context), &set->ids, err);
    const size_t middle = id_count(set);
    ok = ok && hs_encode_rest(set->encoder, hs_buffer_slice(&spaced), &set->ids, err);
    hs_buffer_free(&spaced);
    const size_t end = id_count(set), length = HS_MIN(end - first, (size_t)set->data->context + 1);
    if (ok && (middle == first || end == middle))
        return hs_fail(err, "\"ctx\" and each of the \"endings\" must hold some text");
    const row added = {end - length, (uint32_t)length, (uint32_t)HS_MIN(end - middle, length - 1),
                       set->rows.size / sizeof(row)};
    return ok && (hs_buffer_append(&set->rows, &added, sizeof added) || hs_fail_memory(err));
}

// The hub's copy of the benchmark gives the label as a string.
static int label_of(const json_t *label) {
    const json_int_t number = json_is_integer(label)           ? json_integer_value(label)
                              : json_string_length(label) == 1 ? json_string_value(label)[0] - '0'
                                                               : -1;
    return number >= 0 && number < ENDINGS ? (int)number : -1;
}

static bool add_example(benchmark *set, json_t *example, hs_error *err) {
    const char *context, *endings[ENDINGS];
    if (json_unpack(example, "{ss s[ssss!]}", "ctx", &context, "endings", &endings[0], &endings[1], &endings[2],
                    &endings[3]) != 0)
        return hs_fail(err, "a HellaSwag record needs the text \"ctx\" and four texts in \"endings\"");
    const int label = label_of(json_object_get(example, "label"));
    if (label < 0)
        return hs_fail(err, "\"label\" must be 0, 1, 2 or 3; the test split has none, so use the validation split");
    for (int i = 0; i < ENDINGS; i++)
        if (!add_row(set, context, endings[i], err))
            return false;
    return hs_buffer_append(&set->labels, &(uint8_t){(uint8_t)label}, 1) || hs_fail_memory(err);
}

static bool add_line(benchmark *set, const char *line, size_t size, hs_error *err) {
    if (hs_skip_forward((hs_slice){(const uint8_t *)line, size}, 0, hs_is_space) == size)
        return true;
    json_error_t problem;
    json_t *example = json_loadb(line, size, 0, &problem);
    const bool ok = example ? add_example(set, example, err) : hs_fail(err, "not valid JSON: %s", problem.text);
    json_decref(example);
    return ok;
}

static bool read_whole(const char *path, hs_cancel cancel, hs_buffer *file, hs_error *err) {
    hs_file_kind kind;
    hs_stream *stream = hs_file_kind_of(path, &kind, err)
                            ? hs_stream_open(&(hs_http_request){.url = path, .cancel = cancel}, kind, err)
                            : NULL;
    const bool ok = stream && hs_stream_read(stream, LARGEST_FILE + 1, file, err);
    hs_stream_close(stream);
    return ok && (file->size <= LARGEST_FILE ||
                  hs_fail(err, "%s: larger than the limit of %d bytes; check that this is the HellaSwag file",
                          hs_file_shown(path).text, LARGEST_FILE));
}

static bool read_examples(benchmark *set, const char *path, hs_error *err) {
    hs_buffer file = {0};
    bool ok = read_whole(path, set->data->cancel, &file, err);
    size_t at = hs_byte_order_mark(hs_buffer_slice(&file));
    for (size_t number = 1; ok && at < file.size; number++) {
        const char *line = (const char *)file.data + at, *end = memchr(line, '\n', file.size - at);
        const size_t size = end ? (size_t)(end - line) : file.size - at;
        ok = add_line(set, line, size, err) || hs_fail_in(err, "%s:%zu", hs_file_shown(path).text, number);
        at += size + 1;
    }
    hs_buffer_free(&file);
    return ok && (set->labels.size || hs_fail(err, "%s holds no HellaSwag record", hs_file_shown(path).text));
}

// The first row is the longest.
static bool score_batch(const benchmark *set, hs_model *model, row *rows, size_t count, hs_error *err) {
    const uint32_t length = HS_MIN(HS_ROUND_UP(rows[0].length - 1, LENGTH_STEP), set->data->context);
    int32_t *tokens = calloc(count * length, sizeof *tokens), *targets = malloc(count * length * sizeof *targets);
    float *losses = malloc(count * length * sizeof *losses);
    bool ok = (tokens && targets && losses) || hs_fail_memory(err);
    for (size_t r = 0; ok && r < count; r++) {
        const int32_t *ids = (const int32_t *)set->ids.data + rows[r].first;
        memcpy(tokens + r * length, ids, (rows[r].length - 1) * sizeof *ids);
        for (uint32_t next = 1; next <= length; next++) {
            const bool is_ending = next < rows[r].length && next >= rows[r].length - rows[r].ending_length;
            targets[r * length + next - 1] = is_ending ? ids[next] : HS_NO_TARGET;
        }
    }
    ok = ok && hs_model_score(model, tokens, targets, count, length, losses, err);
    for (size_t r = 0; ok && r < count; r++)
        for (size_t i = 0; i < length; i++)
            rows[r].loss += (double)losses[r * length + i] / rows[r].ending_length;
    free(tokens);
    free(targets);
    free(losses);
    return ok;
}

static int by_index(const void *a, const void *b) {
    return HS_COMPARE(((const row *)a)->index, ((const row *)b)->index);
}

static int longest_first(const void *a, const void *b) {
    const int order = HS_COMPARE(((const row *)b)->length, ((const row *)a)->length);
    return order ? order : by_index(a, b);
}

// Rows of like length go together, so that little is spent on padding.
static bool score_rows(const benchmark *set, hs_model *model, hs_error *err) {
    row *rows = (row *)set->rows.data;
    const size_t count = set->rows.size / sizeof *rows;
    qsort(rows, count, sizeof *rows, longest_first);
    for (size_t done = 0; done < count; done += BATCH_ROWS)
        if (!hs_may_go_on(set->data->cancel, err) ||
            !score_batch(set, model, rows + done, HS_MIN(BATCH_ROWS, count - done), err))
            return false;
    qsort(rows, count, sizeof *rows, by_index);
    return true;
}

static hs_hellaswag tally(const benchmark *set) {
    uint64_t right = 0;
    for (size_t example = 0; example < set->labels.size; example++) {
        const row *rows = (const row *)set->rows.data + example * ENDINGS;
        int best = 0;
        for (int i = 1; i < ENDINGS; i++)
            best = rows[i].loss < rows[best].loss ? i : best;
        right += best == set->labels.data[example] && isfinite(rows[best].loss);
    }
    return (hs_hellaswag){(double)right / (double)set->labels.size, set->labels.size};
}

// Close the set whether or not it opened.
static bool open_set(benchmark *set, const hs_data_options *data, const char *path, hs_error *err) {
    *set = (benchmark){data, hs_text_encoder_open(data->tokenizer, err)};
    return set->encoder && read_examples(set, path, err);
}

static void close_set(benchmark *set) {
    hs_text_encoder_close(set->encoder);
    hs_buffer_free(&set->ids);
    hs_buffer_free(&set->rows);
    hs_buffer_free(&set->labels);
}

bool hs_evaluate_hellaswag(hs_model *model, const hs_data_options *data, const char *path, hs_hellaswag *result,
                           hs_error *err) {
    benchmark set;
    const bool ok = open_set(&set, data, path, err) && score_rows(&set, model, err);
    if (ok)
        *result = tally(&set);
    close_set(&set);
    return ok;
}

bool hs_check_hellaswag(const hs_data_options *data, const char *path, hs_error *err) {
    benchmark set;
    const bool ok = open_set(&set, data, path, err);
    close_set(&set);
    return ok;
}
