#include "node/train/assess.h"

#include "base/log.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLE_TOKENS = 64, SAMPLE_TOP_K = 40, MOST_CHECKED_TOKENS = 4 << 20 };
static const double SAMPLE_TEMPERATURE = 0.8;

bool hs_assessor_has_work(const hs_assessor *assessor) {
    return assessor->held_out.sources->count || assessor->settings->hellaswag || assessor->settings->prompt;
}

// Reads as much as an evaluation would, up to a limit that keeps the start quick.
static bool read_through(const hs_assessor *assessor, hs_error *err) {
    const hs_data_options *data = &assessor->held_out;
    const uint64_t asked = assessor->settings->tokens;
    hs_windows *windows =
        hs_windows_open(data, asked && asked < MOST_CHECKED_TOKENS ? asked : MOST_CHECKED_TOKENS, err);
    int32_t *window = calloc(2 * (size_t)data->context, sizeof *window);
    bool ok = windows && (window || hs_fail_memory(err));
    for (size_t filled = 1; ok && filled;)
        ok = hs_windows_read(windows, 1, window, window + data->context, &filled, err);
    free(window);
    hs_windows_close(windows);
    return ok;
}

bool hs_assessor_check(const hs_assessor *assessor, hs_error *err) {
    const char *hellaswag = assessor->settings->hellaswag;
    if (hellaswag && !hs_check_hellaswag(&assessor->held_out, hellaswag, err))
        return hs_fail_in(err, "eval.hellaswag");
    return !assessor->held_out.sources->count || read_through(assessor, err);
}

static void collect(void *sample, hs_slice text) {
    hs_buffer_append(sample, text.data, text.size);
}

static bool write_sample(const hs_assessor *assessor, hs_buffer *sample, hs_error *err) {
    const hs_data_options *data = &assessor->held_out;
    const char *prompt = assessor->settings->prompt;
    hs_buffer_append(sample, prompt, strlen(prompt));
    const hs_generation generation = {.prompt = prompt,
                                      .tokens = SAMPLE_TOKENS,
                                      .top_k = SAMPLE_TOP_K,
                                      .context = data->context,
                                      .vocab = hs_tokenizer_vocab(data->tokenizer),
                                      .temperature = SAMPLE_TEMPERATURE,
                                      .seed = data->seed,
                                      .emit = collect,
                                      .emit_context = sample};
    return hs_generate(assessor->model, data->tokenizer, &generation, err) && (!sample->failed || hs_fail_memory(err));
}

bool hs_assess(const hs_assessor *assessor, uint32_t round, hs_assessment *result, hs_error *err) {
    const hs_eval_settings *settings = assessor->settings;
    const hs_data_options *data = &assessor->held_out;
    *result = (hs_assessment){NAN, NAN};
    if (data->sources->count) {
        hs_held_out held_out;
        if (!hs_evaluate_loss(assessor->model, data, settings->tokens, &held_out, err))
            return false;
        result->val_loss = held_out.loss;
        hs_log("round %u: held-out loss %.4f", round, held_out.loss);
    }
    if (settings->hellaswag) {
        hs_hellaswag scored;
        if (!hs_evaluate_hellaswag(assessor->model, data, settings->hellaswag, &scored, err))
            return false;
        result->hellaswag = scored.accuracy;
        hs_log("round %u: HellaSwag %.1f%%", round, 100 * scored.accuracy);
    }
    if (settings->prompt) {
        if (!write_sample(assessor, &result->sample, err))
            return false;
        hs_log("round %u: sample: %s", round, (const char *)result->sample.data);
    }
    return true;
}
