#include "base/log.h"
#include "base/macros.h"
#include "node/cli/commands.h"
#include "node/cli/inference.h"
#include "node/model/evaluate.h"

#include <inttypes.h>
#include <math.h>

static bool report_loss(const hs_inference *inference, const hs_strings *files, uint32_t context, json_t *result,
                        hs_error *err) {
    const hs_data_options data = {.sources = files,
                                  .field = inference->settings.data.field,
                                  .tokenizer = inference->tokenizer,
                                  .vocab = inference->source.shape.vocab,
                                  .context = context,
                                  .threads = hs_pool_size(inference->pool)};
    hs_held_out score;
    if (!hs_evaluate_loss(inference->model, &data, inference->settings.eval.tokens, &score, err))
        return false;
    if (!isfinite(score.loss))
        return hs_fail(err, "the loss is not finite; use an earlier round of the model, or node.precision=fp32");
    printf("loss %.4f, perplexity %.2f, on %" PRIu64 " tokens in windows of %u\n", score.loss, exp(score.loss),
           score.tokens, context);
    json_object_set_new(result, "loss", json_real(score.loss));
    json_object_set_new(result, "perplexity", json_real(exp(score.loss)));
    json_object_set_new(result, "tokens", json_integer((json_int_t)score.tokens));
    return true;
}

static bool report_hellaswag(const hs_inference *inference, const char *path, uint32_t context, json_t *result,
                             hs_error *err) {
    hs_hellaswag score;
    const hs_data_options data = {.tokenizer = inference->tokenizer, .context = context};
    if (!hs_evaluate_hellaswag(inference->model, &data, path, &score, err))
        return false;
    printf("HellaSwag %.2f%% of %" PRIu64 " examples\n", 100 * score.accuracy, score.examples);
    json_object_set_new(result, "hellaswag", json_real(score.accuracy));
    json_object_set_new(result, "hellaswag_examples", json_integer((json_int_t)score.examples));
    return true;
}

static bool evaluate(hs_inference *inference, const hs_call *call, json_t *result, hs_error *err) {
    const hs_strings *files = hs_call_all(call, "data");
    const char *hellaswag = hs_call_text(call, "hellaswag");
    int64_t context = inference->source.context;
    if (!hs_call_integer(call, "context", 1, HS_MOST_CONTEXT, &context, err) ||
        !hs_inference_load(inference, (uint32_t)context, err))
        return false;
    // Rotary positions go on for ever; learned ones do not, and the model has refused those.
    if (context > inference->source.shape.positions)
        hs_warn("--context is past the %u positions that this model was made for, so expect a high loss",
                inference->source.shape.positions);
    hs_log("scoring on %s", hs_model_describe(inference->model));
    json_object_update_new(result, json_pack("{sn si sI}", "loss", "tokens", 0, "context", (json_int_t)context));
    return (!files->count || report_loss(inference, files, (uint32_t)context, result, err)) &&
           (!hellaswag || report_hellaswag(inference, hellaswag, (uint32_t)context, result, err));
}

static bool run(const hs_call *call, json_t *result, hs_error *err) {
    if (!hs_call_has(call, "data") && !hs_call_has(call, "hellaswag"))
        return hs_fail_call(err, "nothing to score; give --data FILE or --hellaswag FILE");
    hs_inference inference;
    const bool ok = hs_inference_open(&inference, call, err) && evaluate(&inference, call, result, err);
    hs_inference_close(&inference);
    return ok;
}

const hs_command hs_command_eval = {
    .name = "eval",
    .operands = "MODEL",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Measure a model's loss and perplexity, or its HellaSwag score\n"
               "MODEL is a node's folder, FOLDER@ROUND, a Hugging Face folder or a hub name.",
    .options =
        (const hs_option[]){
            {"data", "FILE", "Held-out data: a path, glob or URL; may be repeated"},
            {"hellaswag", "FILE", "The benchmark's validation split, as JSON lines"},
            {"context", "T", "Tokens in a window (default: the run's, or the model's longest up to 2048)"},
            HS_TOKENIZER_OPTION,
            {"set", "KEY=VALUE", "eval.tokens, data.field, node.device, node.threads, node.memory, node.precision"},
            {0},
        },
    .run = run,
};
