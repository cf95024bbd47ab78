// Peers tell each other their marks. Two histories are one if they agree at the later of their settled rounds; then a
// difference in open rounds only means that an update is missing. Otherwise the one with more tokens there wins.
#include "proto/swarm/state.h"

#include <stdio.h>

enum { HAS_ASSETS = 1, IS_WHOLE = 2, IS_DONE = 4 };
static const double TELL_AT_MOST_EVERY = 0.1, FIRST_ASK_AFTER = 0.5, ASK_AT_LEAST_EVERY = 8;
// A verdict must hold this long, since the marks that it rests on may be in the post.
static const double VERDICT_AFTER = 2;

const hs_mark *hs_own_mark(const hs_swarm *swarm, uint32_t round) {
    return &swarm->marks[HS_MIN(round, swarm->heard) - hs_settled(swarm)];
}

static uint32_t top_of(const hs_status *status) {
    return status->mark_count ? status->marks[status->mark_count - 1].round : 0;
}

uint32_t hs_peer_top(const hs_link *peer) {
    return top_of(&peer->status);
}

const hs_mark *hs_peer_mark(const hs_link *peer, uint32_t round) {
    return &peer->status.marks[HS_MIN(round, hs_peer_top(peer)) - peer->status.marks[0].round];
}

bool hs_peer_agrees_at(const hs_swarm *swarm, const hs_link *peer, uint32_t round) {
    return peer->status.mark_count && round >= peer->status.marks[0].round && round >= hs_settled(swarm) &&
           hs_hash_equal(&hs_own_mark(swarm, round)->digest, &hs_peer_mark(peer, round)->digest);
}

static void refresh_marks(hs_swarm *swarm) {
    if (!swarm->marks_stale)
        return;
    swarm->marks_stale = false;
    for (uint32_t i = 0; i < swarm->heard - hs_settled(swarm); i++) {
        hs_round *round = hs_round_at(swarm, hs_settled(swarm) + i);
        hs_update_set chosen = {0};
        if (round->summary_stale && hs_round_chosen(swarm, round, &chosen))
            round->summary = hs_summarise(&chosen, swarm->spec);
        round->summary_stale = false;
        hs_update_set_clear(&chosen);
        swarm->marks[i + 1] = hs_mark_after(&swarm->marks[i], &round->summary);
    }
}

// Leaves out the first `known` marks, which the receiver has from the status before.
static void begin_status(hs_swarm *swarm, size_t known) {
    const hs_status *status = &swarm->told;
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_STATUS, 5 + 2 * (status->mark_count - known));
    hs_put_uint(out,
                (status->has_assets ? HAS_ASSETS : 0) | (status->whole ? IS_WHOLE : 0) | (status->done ? IS_DONE : 0));
    hs_put_uint(out, status->entered);
    hs_put_uint(out, status->unfinished);
    hs_put_uint(out, status->marks[0].round);
    hs_put_uint(out, known);
    for (size_t i = known; i < status->mark_count; i++) {
        hs_put_bytes(out, &status->marks[i].digest, sizeof(hs_hash));
        hs_put_uint(out, status->marks[i].tokens);
    }
}

void hs_agreement_greet(hs_swarm *swarm, const hs_link *link) {
    begin_status(swarm, 0);
    hs_message_send(swarm, link, false);
}

static size_t marks_already_told(const hs_swarm *swarm, size_t count) {
    const hs_status *told = &swarm->told;
    if (hs_settled(swarm) < told->marks[0].round)
        return 0;
    const size_t shift = hs_settled(swarm) - told->marks[0].round;
    size_t known = 0;
    while (known < count && shift + known < told->mark_count &&
           hs_hash_equal(&told->marks[shift + known].digest, &swarm->marks[known].digest))
        known++;
    return known;
}

void hs_agreement_tell(hs_swarm *swarm, uint32_t unfinished) {
    hs_status *told = &swarm->told;
    const bool whole = swarm->ledger == HS_LEDGER_WHOLE, done = swarm->view.pace.done;
    const bool urgent = told->has_assets != swarm->has_assets || told->whole != whole || told->done != done ||
                        swarm->view.phase == HS_PHASE_DONE;
    if (!urgent && swarm->now - swarm->told_at < TELL_AT_MOST_EVERY)
        return;
    const size_t count = hs_has_history(swarm) ? swarm->heard - hs_settled(swarm) + 1 : 0;
    const size_t known = marks_already_told(swarm, count);
    if (told->has_assets == swarm->has_assets && told->whole == whole && told->done == done &&
        told->entered == swarm->entered && told->unfinished == unfinished && known == count &&
        count == told->mark_count)
        return;
    *told = (hs_status){swarm->has_assets, whole, done, swarm->entered, unfinished, count};
    memcpy(told->marks, swarm->marks, count * sizeof(hs_mark));
    swarm->told_at = swarm->now;
    begin_status(swarm, known);
    hs_message_flood(swarm, NULL);
}

bool hs_on_status(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    hs_status *status = &link->status;
    const uint64_t flags = hs_get_uint(fields, UINT64_MAX);
    status->entered = (uint32_t)hs_get_uint(fields, UINT32_MAX);
    status->unfinished = (uint32_t)hs_get_uint(fields, UINT32_MAX);
    const uint32_t settled = (uint32_t)hs_get_uint(fields, UINT32_MAX - HS_COUNT(status->marks));
    const size_t known = hs_get_uint(fields, HS_COUNT(status->marks)), count = known + hs_fields_left(fields) / 2;
    const size_t shift = known ? (uint32_t)(settled - status->marks[0].round) : 0;
    if (count > HS_COUNT(status->marks) || shift + known > status->mark_count || ((flags & IS_WHOLE) && !count))
        return false;
    memmove(status->marks, status->marks + shift, known * sizeof(hs_mark));
    for (size_t i = known; i < count; i++) {
        status->marks[i].round = settled + (uint32_t)i;
        hs_get_exact(fields, &status->marks[i].digest, sizeof(hs_hash));
        status->marks[i].tokens = hs_get_uint(fields, INT64_MAX);
    }
    status->mark_count = count;
    status->has_assets = flags & HAS_ASSETS;
    status->whole = flags & IS_WHOLE;
    status->done = flags & IS_DONE;
    link->has_status = true;
    hs_ending_hear(swarm, link);
    return true;
}

// Flooding misses what came while a link was down or its round was not yet open.
static void ask_for_missing(hs_swarm *swarm, hs_link *peer, uint32_t from) {
    const uint32_t top = hs_peer_top(peer);
    while (from < top && hs_peer_agrees_at(swarm, peer, from + 1))
        from++;
    if (from >= top) {
        peer->ask_have_at = 0;
    } else if (!peer->ask_have_at) {
        peer->ask_have_wait = FIRST_ASK_AFTER + 2 * peer->round_trip;
        peer->ask_have_at = swarm->now + peer->ask_have_wait;
    } else if (swarm->now >= peer->ask_have_at && hs_oldest_arriving(swarm) > from) {
        hs_gossip_ask_have(swarm, peer, from);
        peer->ask_have_wait = HS_MIN(2 * peer->ask_have_wait, ASK_AT_LEAST_EVERY);
        peer->ask_have_at = swarm->now + peer->ask_have_wait;
    }
}

// A node that was cut off with one unsent update is ahead at the first round to settle, and behind at all later ones.
// So a history whose open rounds are far ahead waits for them to settle, as long as it is being trained.
static bool will_overtake(const hs_swarm *swarm, const hs_link *peer) {
    return swarm->spec->outer.sync == HS_SYNC_OVERLAP && swarm->started && swarm->caught_up &&
           hs_own_mark(swarm, UINT32_MAX)->tokens >
               hs_peer_mark(peer, UINT32_MAX)->tokens + 2 * hs_spec_round_tokens(swarm->spec, 0);
}

// A node that is fetching a history holds only a part of it, so its peers on that history speak for it too.
static const hs_mark *best_mark_of_history(const hs_swarm *swarm, uint32_t round) {
    const hs_mark *best = hs_own_mark(swarm, round);
    HS_EACH_PEER (swarm, peer) {
        if (peer->follows && round >= peer->status.marks[0].round && hs_peer_mark(peer, round)->tokens > best->tokens)
            best = hs_peer_mark(peer, round);
    }
    return best;
}

static bool beats_us(const hs_swarm *swarm, const hs_link *peer, uint32_t settled) {
    // The run's last rounds never settle, so they count once either history has reached the end.
    const uint32_t heard = HS_MAX(swarm->heard, best_mark_of_history(swarm, UINT32_MAX)->round);
    const bool ended = HS_MAX(heard, hs_peer_top(peer)) == hs_spec_rounds(swarm->spec);
    if (will_overtake(swarm, peer))
        return false;
    const uint32_t round = ended ? UINT32_MAX : settled;
    const hs_mark *ours = best_mark_of_history(swarm, round), *theirs = hs_peer_mark(peer, round);
    return theirs->tokens != ours->tokens ? theirs->tokens > ours->tokens
                                          : hs_hash_compare(&theirs->digest, &ours->digest) < 0;
}

static bool is_comparable(const hs_swarm *swarm, const hs_link *peer) {
    return peer->status.mark_count && hs_peer_top(peer) <= hs_spec_rounds(swarm->spec);
}

static uint32_t later_settled(const hs_swarm *swarm, const hs_link *peer) {
    return HS_MAX(hs_settled(swarm), peer->status.marks[0].round);
}

static void compare(hs_swarm *swarm, hs_link *peer) {
    const uint32_t round = later_settled(swarm, peer);
    const bool followed = peer->follows;
    peer->follows = is_comparable(swarm, peer) && hs_peer_agrees_at(swarm, peer, round);
    if (peer->follows && !followed)
        hs_gossip_ask_have(swarm, peer, round);
    if (peer->follows)
        ask_for_missing(swarm, peer, round);
}

// Returns whether this node is to give up its history for the peer's.
static bool judge(hs_swarm *swarm, hs_link *peer) {
    const uint32_t round = later_settled(swarm, peer);
    // A node that has not even heard of rounds that the peer has settled must not go on to make them differently.
    const bool long_away = round > swarm->heard;
    if (peer->follows || !is_comparable(swarm, peer) || !peer->status.whole || !beats_us(swarm, peer, round) ||
        (!(long_away && swarm->caught_up) && hs_oldest_arriving(swarm) < round)) {
        peer->beats_us_since = 0;
        return false;
    }
    if (!peer->beats_us_since)
        peer->beats_us_since = swarm->now;
    return long_away || swarm->now - peer->beats_us_since > VERDICT_AFTER + 4 * peer->round_trip;
}

void hs_agreement_advance(hs_swarm *swarm) {
    if (!hs_has_history(swarm))
        return;
    refresh_marks(swarm);
    HS_EACH_PEER (swarm, peer) {
        compare(swarm, peer);
    }
    HS_EACH_PEER (swarm, peer) {
        if (!judge(swarm, peer))
            continue;
        if (swarm->ledger == HS_LEDGER_WHOLE)
            hs_notice(swarm, true,
                      "this node was apart from %s for longer than outer.window, and that history has more tokens; "
                      "fetching it, and keeping the old state in the folder",
                      peer->label);
        hs_joining_follow(swarm, peer);
        return;
    }
}

static hs_agreement agreement_with(const hs_swarm *swarm, const hs_link *peer) {
    if (!peer->status.whole || !hs_has_history(swarm))
        return HS_PEER_JOINING;
    if (!peer->follows)
        return HS_PEER_FORKED;
    // The newest round is left out: its updates are still on their way as a rule.
    const uint32_t common = later_settled(swarm, peer);
    const uint32_t judged = swarm->view.pace.done || !swarm->heard ? swarm->heard : swarm->heard - 1;
    return hs_peer_agrees_at(swarm, peer, HS_MAX(common, judged)) ? HS_PEER_AGREES : HS_PEER_CATCHING_UP;
}

size_t hs_swarm_peers(const hs_swarm *swarm, hs_peer_view *peers, size_t capacity) {
    size_t count = 0;
    HS_EACH_PEER (swarm, peer) {
        if (count == capacity)
            break;
        const hs_member *member = hs_member_find(swarm, peer->instance);
        hs_peer_view *view = &peers[count++];
        *view = (hs_peer_view){.instance = peer->instance,
                               .round = peer->status.entered,
                               .tokens_per_second = peer->tokens_per_second,
                               .round_trip = peer->round_trip,
                               .agreement = agreement_with(swarm, peer)};
        memcpy(view->name, peer->name, sizeof view->name);
        snprintf(view->address, sizeof view->address, "%s",
                 member && member->address[0] ? member->address : peer->host);
    }
    return count;
}
