// The life of a round in the swarm: someone closes it, the others follow, its updates are entered in the ledger when
// they are in or overdue, entered again if more come, and it settles `outer.window` rounds later.
#include "proto/swarm/state.h"

// Shares of a round. Finishing the last one matters more, and holds up no next round.
static const double GRACE = 0.05, LAST_ROUND_GRACE = 0.25, OVERDUE_AFTER = 0.25;
// Seconds.
static const double LEAST_PATIENCE = 0.2, LAST_ROUND_PATIENCE = 30, STARTER_PATIENCE = 10, CATCH_UP_PATIENCE = 3;

void hs_rounds_begin(hs_swarm *swarm, const hs_mark *settled) {
    for (uint32_t number = hs_settled(swarm); number < swarm->heard; number++)
        hs_round_clear(swarm, hs_round_at(swarm, number));
    swarm->marks[0] = *settled;
    swarm->heard = swarm->entering = swarm->entered = swarm->first_unsigned = settled->round;
    swarm->own_unentered = HS_NO_ROUND;
    swarm->enters_out = 0;
    swarm->caught_up = false;
    swarm->heard_rose_at = 0;
}

void hs_rounds_hear(hs_swarm *swarm, uint32_t round) {
    if (round < swarm->heard)
        return;
    double *usual = &swarm->view.round_seconds;
    if (swarm->heard_rose_at && round == swarm->heard)
        *usual += (*usual > 0 ? 0.3 : 1) * (swarm->now - swarm->heard_rose_at - *usual);
    swarm->heard_rose_at = swarm->caught_up ? swarm->now : 0;
    for (; swarm->heard <= round; swarm->heard++) {
        hs_mark *top = &swarm->marks[swarm->heard - hs_settled(swarm)];
        top[1] = hs_mark_after(top, &(hs_round_summary){0});
    }
}

double hs_round_seconds(const hs_swarm *swarm) {
    const double speed = swarm->progress.tokens_per_second;
    if (swarm->view.round_seconds > 0 || !swarm->spec || speed <= 0)
        return swarm->view.round_seconds;
    return (double)hs_spec_round_tokens(swarm->spec, 0) / speed;
}

bool hs_trainer_is_ready(const hs_swarm *swarm) {
    return swarm->caught_up && swarm->progress.history == swarm->history;
}

void hs_swarm_report(hs_swarm *swarm, const hs_progress *progress) {
    if (progress->round != swarm->progress.round || progress->history != swarm->progress.history)
        swarm->hurry_at = 0;
    if (progress->round != swarm->progress.round || !progress->steps)
        swarm->round_began_at = swarm->now;
    swarm->progress = *progress;
}

void hs_swarm_publish(hs_swarm *swarm, uint64_t history, hs_update *draft) {
    const uint32_t round = draft->round;
    if (history == swarm->history && swarm->caught_up && round >= swarm->first_unsigned && round <= swarm->heard &&
        hs_need_memory(
            swarm, hs_update_sign(draft, &swarm->invite.run, &swarm->key, &swarm->credential, swarm->self.instance)) &&
        hs_gossip_add_whole(swarm, draft, false)) {
        swarm->first_unsigned = round + 1;
        swarm->own_unentered = HS_MIN(swarm->own_unentered, round);
    }
    hs_update_release(draft);
}

void hs_swarm_settle_alone(hs_swarm *swarm, const hs_mark *settled) {
    hs_rounds_begin(swarm, settled);
    swarm->caught_up = true;
    swarm->version++;
}

static const hs_entry *entry_by(const hs_round *round, uint64_t instance) {
    for (size_t i = 0; i < round->count; i++)
        if (round->entries[i]->update->instance == instance)
            return round->entries[i];
    return NULL;
}

// Its update comes late and counts for little, so the others' are entered without it, and again when it comes.
static bool is_straggler(const hs_swarm *swarm, const hs_member *member) {
    const hs_link *link = hs_link_to(swarm, member->instance);
    return link && swarm->spec && swarm->spec->outer.sync == HS_SYNC_OVERLAP && link->tokens_per_second > 0 &&
           2 * link->tokens_per_second < swarm->progress.tokens_per_second;
}

static bool a_peer_has_entered(const hs_swarm *swarm, uint32_t number) {
    HS_EACH_PEER (swarm, peer) {
        if (peer->follows && peer->status.entered > number)
            return true;
    }
    return false;
}

// A header outruns its body, which may be several hops away and have no holder here yet. That body is not coming if a
// peer has gone on without it, nor is a header that is still missing when the next round is heard of.
static bool is_awaited(const hs_swarm *swarm, const hs_round *round, uint32_t number, const hs_member *member) {
    const hs_entry *entry = entry_by(round, member->instance);
    return entry ? entry->state == HS_UPDATE_WANTED && !a_peer_has_entered(swarm, number) : swarm->heard == number + 1;
}

static bool all_have_delivered(const hs_swarm *swarm, const hs_round *round, uint32_t number) {
    const bool last = number + 1 == hs_spec_rounds(swarm->spec);
    // A member that waits for others may be about to hear of them, as this node did.
    const bool count_waiting = swarm->now - round->closed_at < STARTER_PATIENCE;
    for (const hs_member *member = swarm->members; member < swarm->members + swarm->member_count; member++) {
        const bool expected = member->state == HS_MEMBER_TRAINING
                                  ? member->from_round <= number
                                  : member->state == HS_MEMBER_WAITING && member->from_round == number && count_waiting;
        if (expected && is_awaited(swarm, round, number, member) && (last || !is_straggler(swarm, member)))
            return false;
    }
    return true;
}

static bool own_is_unchecked(const hs_swarm *swarm, const hs_round *round) {
    const hs_entry *own = round->pending ? entry_by(round, swarm->self.instance) : NULL;
    return own && own->state == HS_UPDATE_CHECKING;
}

static bool may_enter(const hs_swarm *swarm, const hs_round *round, uint32_t number) {
    const bool waits = swarm->spec->outer.sync == HS_SYNC_WAIT, last = number + 1 == hs_spec_rounds(swarm->spec);
    const double patience =
        last ? LAST_ROUND_PATIENCE + hs_round_seconds(swarm)
             : LEAST_PATIENCE + OVERDUE_AFTER * hs_round_seconds(swarm) + 4 * hs_longest_round_trip(swarm);
    const bool overdue = !waits && swarm->now - round->closed_at > patience;
    if (!hs_round_is_arriving(swarm, round))
        return overdue || all_have_delivered(swarm, round, number);
    // Most of a round now is worth more than all of it late; this node's update alone is worth less than none.
    return overdue && 2 * round->pending < round->count && !own_is_unchecked(swarm, round);
}

static void enter(hs_swarm *swarm, hs_round *round, uint32_t number) {
    hs_job job = {.kind = HS_JOB_ENTER, .mark.round = number, .holds_own = number == swarm->own_unentered};
    hs_round_chosen(swarm, round, &job.set);
    round->revised = false;
    swarm->enters_out++;
    hs_submit(swarm, job);
}

// Whether an update would be scaled down even with no other beside it, and in a round as long as its author says.
static bool is_beyond_training(const hs_swarm *swarm, const hs_update *update) {
    const double rounds = (double)update->tokens / (double)hs_spec_round_tokens(swarm->spec, 0);
    const hs_contribution alone = {
        {update->body, update->size}, update->tokens, (uint64_t)((double)update->norm / HS_MAX(rounds, 1.0))};
    double scale;
    hs_combine_scales(swarm->spec, swarm->layout, &(hs_round_set){0, &alone, 1}, &scale);
    return scale < 1;
}

static void report_scale(hs_swarm *swarm, const hs_update *update, double scale) {
    if (scale > 0 && !is_beyond_training(swarm, update))
        hs_notice(swarm, false,
                  "the update of '%s' for round %u is much larger than most, and counts %.2g times; that is usual "
                  "beside new or far slower nodes, and in a round that it stretched",
                  update->author.name, update->round, scale);
    else
        hs_notice(swarm, true,
                  "the update of '%s' for round %u is far too large%s, and counts %.2g times; check that machine",
                  update->author.name, update->round, scale > 0 ? "" : " or looks like noise", scale);
}

void hs_rounds_entered(hs_swarm *swarm, const hs_job *job) {
    if (job->history != swarm->history)
        return;
    swarm->enters_out--;
    swarm->version++;
    swarm->entered = HS_MAX(swarm->entered, job->mark.round + 1);
    if (job->holds_own && job->mark.round == swarm->own_unentered)
        swarm->own_unentered = HS_NO_ROUND;
    const double *scales = (const double *)job->data.data;
    for (size_t i = 0; i < job->set.count; i++) {
        const hs_update *update = job->set.items[i];
        hs_entry *entry = scales[i] < 1 ? hs_entry_find(swarm, update->round, &update->id) : NULL;
        if (!entry || entry->scale_reported || !swarm->caught_up)
            continue;
        entry->scale_reported = true;
        report_scale(swarm, update, scales[i]);
    }
}

// The rounds that may be entered: those that the trainer has left, or would give up.
static uint32_t entering_limit(const hs_swarm *swarm) {
    const bool ready = hs_trainer_is_ready(swarm);
    const uint32_t lag = ready ? hs_most_lag(swarm->spec) : 1, given_up = swarm->heard - HS_MIN(swarm->heard, lag);
    return HS_MIN(HS_MAX(ready ? swarm->progress.round : 0, given_up), swarm->heard);
}

static void enter_rounds(hs_swarm *swarm) {
    for (uint32_t number = hs_settled(swarm); number < swarm->entering; number++) {
        hs_round *round = hs_round_at(swarm, number);
        if (round->revised && !hs_round_is_arriving(swarm, round))
            enter(swarm, round, number);
    }
    const uint32_t limit = entering_limit(swarm);
    for (uint32_t number = swarm->entering; number < limit; number++) {
        hs_round *round = hs_round_at(swarm, number);
        if (!round->closed_at)
            round->closed_at = swarm->now;
        if (number == swarm->entering && may_enter(swarm, round, number))
            enter(swarm, round, swarm->entering++);
    }
}

// Settling on a set that a peer does not share would fork, so a difference gets another window to go away.
static bool may_settle(hs_swarm *swarm) {
    const uint32_t settled = hs_settled(swarm), window = swarm->spec->outer.window;
    const hs_round *oldest = hs_round_at(swarm, settled);
    if (swarm->entered - settled <= window || oldest->revised || own_is_unchecked(swarm, oldest))
        return false;
    if (swarm->entered - settled > 2 * window)
        return true;
    HS_EACH_PEER (swarm, peer) {
        if (peer->follows && peer->status.whole && peer->status.marks[0].round <= settled + 1 &&
            !hs_peer_agrees_at(swarm, peer, settled + 1))
            return false;
    }
    return !hs_round_is_arriving(swarm, oldest);
}

static void settle_rounds(hs_swarm *swarm) {
    while (may_settle(swarm)) {
        hs_round_clear(swarm, hs_round_at(swarm, hs_settled(swarm)));
        memmove(swarm->marks, swarm->marks + 1, (swarm->heard - hs_settled(swarm)) * sizeof(hs_mark));
        hs_submit(swarm, (hs_job){.kind = HS_JOB_SETTLE});
    }
}

// Before it trains, a node gives its peers a moment to say how far the run has come.
static bool has_caught_up(const hs_swarm *swarm) {
    if (swarm->ledger != HS_LEDGER_WHOLE || swarm->entered + 1 < swarm->heard)
        return false;
    if (swarm->now - swarm->whole_at > CATCH_UP_PATIENCE)
        return true;
    HS_EACH_PEER (swarm, peer) {
        if (!peer->has_status || peer->beats_us_since || (peer->follows && hs_peer_top(peer) > swarm->heard))
            return false;
    }
    return !hs_dialler_is_starting(swarm);
}

static void tell_roster(hs_swarm *swarm) {
    const bool lacks_data = swarm->progress.claim_parts && !swarm->view.pace.claims_ready;
    if (!hs_trainer_is_ready(swarm) || lacks_data) {
        hs_roster_set_state(swarm, HS_MEMBER_JOINING, 0);
        return;
    }
    size_t others = 0;
    for (size_t i = 0; !swarm->started && i < swarm->member_count; i++)
        others += swarm->members[i].state == HS_MEMBER_WAITING || swarm->members[i].state == HS_MEMBER_TRAINING;
    swarm->started |= others >= swarm->wait_for || swarm->heard == hs_spec_rounds(swarm->spec);
    const uint32_t round = swarm->progress.round, from = swarm->self.from_round;
    const bool unbroken = swarm->self.state != HS_MEMBER_JOINING && round <= HS_MAX(from, swarm->first_unsigned);
    hs_roster_set_state(swarm, swarm->started ? HS_MEMBER_TRAINING : HS_MEMBER_WAITING, unbroken ? from : round);
}

// A node that is nearly through its steps when it hears that the round is over may finish them.
static uint32_t hurry_below(hs_swarm *swarm) {
    const hs_progress *own = &swarm->progress;
    if (swarm->heard != own->round + 1)
        return swarm->heard;
    if (!swarm->hurry_at) {
        const double spent = swarm->now - swarm->round_began_at, steps = hs_spec_round_steps(swarm->spec, own->round);
        const double usual = swarm->view.round_seconds > 0 ? swarm->view.round_seconds : spent;
        const double grace = usual * (swarm->heard == hs_spec_rounds(swarm->spec) ? LAST_ROUND_GRACE : GRACE);
        swarm->hurry_at = swarm->now + (own->steps && spent * (steps / own->steps - 1) <= grace ? 2 * grace : 0);
    }
    return swarm->now >= swarm->hurry_at ? swarm->heard : own->round;
}

static uint32_t oldest_unfinished_nearby(const hs_swarm *swarm) {
    uint32_t oldest = HS_NO_ROUND;
    HS_EACH_PEER (swarm, peer) {
        if (peer->follows)
            oldest = HS_MIN(oldest, peer->status.unfinished);
    }
    return oldest;
}

static void set_pace(hs_swarm *swarm, uint32_t unfinished) {
    hs_pace *pace = &swarm->view.pace;
    pace->history = swarm->caught_up ? swarm->history : 0;
    pace->version = swarm->version + 1; // never 0, which a trainer uses for a base of unknown age
    pace->author = swarm->key.public_key;
    pace->first_unsigned = swarm->first_unsigned;
    pace->settled = hs_settled(swarm);
    pace->entered = HS_MIN(swarm->entered, swarm->own_unentered);
    pace->heard = swarm->heard;
    pace->hurry_below = hs_trainer_is_ready(swarm) ? hurry_below(swarm) : 0;
    pace->close_below = HS_MIN(unfinished, pace->entered) + 1;
    pace->started = swarm->started;
    pace->authors = 1;
    for (const hs_member *member = swarm->members; member < swarm->members + swarm->member_count; member++)
        pace->authors +=
            (member->state == HS_MEMBER_TRAINING || member->state == HS_MEMBER_WAITING) && !is_straggler(swarm, member);
    const double rate = swarm->bulk_seconds > 0 ? swarm->bulk_bytes / swarm->bulk_seconds : 0;
    pace->link_bytes = pace->authors > 1 ? rate * swarm->view.round_seconds / 10 / (pace->authors - 1) : 0;
}

uint32_t hs_rounds_advance(hs_swarm *swarm) {
    if (hs_has_history(swarm)) {
        enter_rounds(swarm);
        settle_rounds(swarm);
        swarm->caught_up = swarm->caught_up || has_caught_up(swarm);
    }
    tell_roster(swarm);
    const uint32_t here = hs_oldest_arriving(swarm), nearby = oldest_unfinished_nearby(swarm);
    set_pace(swarm, HS_MIN(here, nearby));
    swarm->view.top = *hs_own_mark(swarm, swarm->heard);
    // Each hop allows one round more, so that word of a slow link dies out and cannot circle for ever. A node that is
    // still joining holds the others back only if it would otherwise never catch up.
    const uint64_t slack = swarm->caught_up || !swarm->spec ? 0 : swarm->spec->outer.window / 2;
    const uint64_t unfinished = HS_MIN((uint64_t)here, (uint64_t)nearby + 1) + slack;
    return unfinished < swarm->heard && !hs_host_is_stuck(swarm) ? (uint32_t)unfinished : HS_NO_ROUND;
}
