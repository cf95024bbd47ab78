#include "node/train/stride.h"

#include <math.h>

// The loss curves sharply in every direction of the output layer, so it all but settles within a round.
static const double OUTPUT_SHARE = 0.3;

// It builds up as in Nesterov's own schedule, since the first rounds' large moves say little about the next. It dies
// away at the end, since a look-ahead overshoots until later steps have corrected it.
static double momentum_in(const hs_spec *spec, uint32_t round) {
    if (spec->outer.method == HS_METHOD_CLASSIC)
        return spec->outer.momentum;
    const double done = fmax(round - 1.0, 0), left = fmax(hs_spec_rounds(spec) - 1.0 - round, 0);
    return fmin(spec->outer.momentum, fmin(done / (done + 3), left / (left + 1.5)));
}

// The mean of more nodes is less noisy, and can be followed further, until curvature sets the limit.
static double swarm_reach(uint32_t authors) {
    return 3.0 * authors / (authors + 3.0);
}

static bool flattens(const hs_recipe *recipe) {
    return recipe->method == HS_METHOD_LOOK_AHEAD && recipe->momentum > 0;
}

hs_stride hs_stride_for(const hs_spec *spec, uint32_t round, uint32_t authors) {
    const hs_recipe *recipe = &spec->outer;
    const bool is_classic = recipe->method == HS_METHOD_CLASSIC;
    const double momentum = momentum_in(spec, round), next = momentum_in(spec, round + 1);
    const double reach = recipe->lr * momentum * (is_classic ? 1 : swarm_reach(authors));
    return (hs_stride){.lr = (float)recipe->lr,
                       .reach = (float)reach,
                       .repeat = (float)next,
                       .feedback = (float)(recipe->decay * (1 - next)), // momentum repeats it, and makes up the rest
                       .output_reach = (float)(reach * (is_classic ? 1 : OUTPUT_SHARE)),
                       .flattens = flattens(recipe) && momentum > 0};
}

// Damping also leaves out some of what averaging gains, so it grows with the lateness, up to half a round.
hs_merge hs_merge_for(const hs_spec *spec, uint32_t stale_steps) {
    if (!stale_steps || !flattens(&spec->outer))
        return (hs_merge){0};
    return (hs_merge){.flattening = 0.5F, .damping = (float)(0.8 * fmin(2.0 * stale_steps / spec->outer.every, 1))};
}
