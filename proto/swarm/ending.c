// A node's phase, and when it may leave: once every recent author has delivered the last round or timed out, and its
// peers show the same digest.
#include "proto/swarm/state.h"

// Seconds: for an author that vanished just before the end, for anyone at all to confirm, and for peers to agree.
static const double RETURN_PATIENCE = 3, LONGEST_RETURN_PATIENCE = 30, CONFIRM_PATIENCE = 10, AGREE_PATIENCE = 30;

static bool ledger_is_final(hs_swarm *swarm) {
    const uint32_t rounds = hs_spec_rounds(swarm->spec);
    if (!hs_trainer_is_ready(swarm) || swarm->progress.round < rounds || swarm->entered < rounds || swarm->enters_out)
        return false;
    for (uint32_t number = hs_settled(swarm); number < rounds; number++) {
        const hs_round *round = hs_round_at(swarm, number);
        if (round->revised || hs_round_is_arriving(swarm, round))
            return false;
    }
    return true;
}

static bool is_own(const hs_swarm *swarm, const hs_update *update) {
    return update->instance == swarm->self.instance || hs_has_own_key(swarm, update);
}

static bool has_other_author(const hs_swarm *swarm, const hs_round *round) {
    for (size_t i = 0; round && i < round->count; i++)
        if (!is_own(swarm, round->entries[i]->update))
            return true;
    return false;
}

static bool an_author_vanished(const hs_swarm *swarm, const hs_round *before, const hs_round *last) {
    for (size_t i = 0; before && i < before->count; i++) {
        const hs_update *update = before->entries[i]->update;
        bool accounted_for = is_own(swarm, update) || hs_instance_is_live(swarm, update->instance);
        for (size_t j = 0; j < last->count && !accounted_for; j++)
            accounted_for = hs_update_same_author(last->entries[j]->update, update);
        if (!accounted_for)
            return true;
    }
    return false;
}

// A peer's last word may come with its goodbye, and before this node is done.
void hs_ending_hear(hs_swarm *swarm, const hs_link *peer) {
    if (peer->status.done && peer->status.whole && !hs_hash_equal(&swarm->confirmed, &swarm->view.top.digest))
        swarm->confirmed = hs_peer_mark(peer, UINT32_MAX)->digest;
}

static bool may_leave(hs_swarm *swarm) {
    const uint32_t rounds = swarm->heard;
    const hs_round *last = hs_round_at(swarm, rounds - 1), *before = hs_round_at(swarm, rounds - 2);
    bool all_done = true, disputed = false, verdict_pending = false;
    HS_EACH_PEER (swarm, peer) {
        const bool agrees = peer->status.whole && hs_peer_agrees_at(swarm, peer, rounds);
        if (agrees)
            swarm->confirmed = swarm->view.top.digest;
        if (peer->follows && peer->status.unfinished != HS_NO_ROUND)
            swarm->served_at = swarm->now;
        all_done &= agrees && peer->status.done;
        disputed |= peer->status.whole && !agrees;
        verdict_pending |= peer->beats_us_since > 0;
    }
    const bool alone = !has_other_author(swarm, last) && !has_other_author(swarm, before);
    swarm->view.confirmed = !disputed && (alone || hs_hash_equal(&swarm->confirmed, &swarm->view.top.digest));
    const double waited = swarm->now - swarm->done_at, round_seconds = hs_round_seconds(swarm);
    if (!all_done)
        return !verdict_pending &&
               swarm->now - HS_MAX(swarm->done_at, swarm->served_at) > AGREE_PATIENCE + round_seconds;
    if (!swarm->view.confirmed && waited < CONFIRM_PATIENCE)
        return false;
    return waited > HS_MIN(RETURN_PATIENCE + round_seconds, LONGEST_RETURN_PATIENCE) ||
           !an_author_vanished(swarm, before, last);
}

static hs_phase phase_of(hs_swarm *swarm) {
    if (!swarm->spec)
        return HS_PHASE_CONNECTING;
    if (!swarm->has_assets)
        return HS_PHASE_ASSETS;
    if (swarm->ledger != HS_LEDGER_WHOLE && swarm->ledger != HS_LEDGER_LOADING)
        return HS_PHASE_STATE;
    if (!hs_trainer_is_ready(swarm) || !swarm->started)
        return HS_PHASE_WAITING;
    if (swarm->progress.round < hs_spec_rounds(swarm->spec))
        return HS_PHASE_TRAINING;
    return swarm->view.pace.done && may_leave(swarm) ? HS_PHASE_DONE : HS_PHASE_FINISHING;
}

void hs_ending_advance(hs_swarm *swarm) {
    swarm->view.pace.done = swarm->spec && ledger_is_final(swarm);
    if (!swarm->view.pace.done) {
        swarm->done_at = swarm->now;
        swarm->view.confirmed = false;
    }
    swarm->view.phase = phase_of(swarm);
}
