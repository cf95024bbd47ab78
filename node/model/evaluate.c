#include "node/model/evaluate.h"

#include "node/model/state.h"

#include <math.h>
#include <stdlib.h>

bool hs_evaluate_loss(hs_model *model, const hs_data_options *data, uint64_t most_tokens, hs_held_out *result,
                      hs_error *err) {
    const size_t batch = model->plan.micro_batch, size = batch * data->context;
    int32_t *tokens = malloc(size * sizeof *tokens), *targets = malloc(size * sizeof *targets);
    float *losses = malloc(size * sizeof *losses);
    hs_windows *windows = NULL;
    bool ok =
        ((tokens && targets && losses) || hs_fail_memory(err)) && (windows = hs_windows_open(data, most_tokens, err));
    double sum = 0;
    uint64_t scored = 0;
    for (size_t filled = batch; ok && filled == batch;) {
        ok = hs_may_go_on(data->cancel, err) && hs_windows_read(windows, batch, tokens, targets, &filled, err) &&
             (!filled || hs_model_score(model, tokens, targets, filled, data->context, losses, err));
        for (size_t i = 0; ok && i < filled * data->context; i++) {
            sum += losses[i];
            scored += targets[i] != HS_NO_TARGET;
        }
    }
    hs_windows_close(windows);
    free(tokens);
    free(targets);
    free(losses);
    *result = (hs_held_out){ok ? sum / (double)scored : NAN, scored};
    return ok;
}
