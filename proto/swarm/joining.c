// A node gets, in order: the spec, the assets, and a ledger, from its own disk or from peers. While it fetches a
// ledger it follows gossip like any member, so the bands that it has stay current however long the rest take.
#include "proto/swarm/state.h"

#include <stdlib.h>

// Without a peer on the history being fetched: before following another, or going back to the stored state.
static const double SOURCE_PATIENCE = 2, STORED_STATE_PATIENCE = 10;

void hs_joining_greet(hs_swarm *swarm, hs_link *link) {
    if (!link->needs_spec || !swarm->spec_bytes.size)
        return;
    link->needs_spec = false;
    hs_put_bytes(hs_message_begin(swarm, HS_SAY_SPEC, 1), swarm->spec_bytes.data, swarm->spec_bytes.size);
    hs_message_send(swarm, link, true);
}

void hs_joining_adopt(hs_swarm *swarm, hs_slice spec) {
    hs_job job = {.kind = HS_JOB_ADOPT};
    hs_buffer_append(&job.data, spec.data, spec.size);
    hs_submit(swarm, job);
    if (!hs_need_memory(swarm, hs_buffer_append(&swarm->spec_bytes, spec.data, spec.size)))
        return;
    HS_EACH_PEER (swarm, peer) {
        hs_joining_greet(swarm, peer);
    }
}

bool hs_on_spec(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    (void)link;
    const hs_slice spec = hs_get_bytes(fields);
    const hs_hash id = hs_hash_of(spec.data, spec.size);
    if (!hs_hash_equal(&id, &swarm->invite.run.id))
        return false;
    if (!swarm->spec_bytes.size)
        hs_joining_adopt(swarm, spec);
    return true;
}

static void adopted(hs_swarm *swarm, const hs_job *job) {
    swarm->assets = calloc(job->spec->asset_count + 1, sizeof *swarm->assets);
    if (!hs_need_memory(swarm, swarm->assets))
        return;
    const uint8_t *at_hand = job->data.data;
    for (; swarm->asset_count < job->spec->asset_count; swarm->asset_count++) {
        hs_fetch *fetch = &swarm->assets[swarm->asset_count];
        const uint64_t size = job->spec->assets[swarm->asset_count].size;
        if (!hs_fetch_begin(swarm, fetch, (hs_object){HS_FETCH_ASSET, (uint32_t)swarm->asset_count}, size,
                            hs_chunk_count(size)))
            return;
        for (size_t chunk = 0; chunk < fetch->count; chunk++) {
            fetch->done += *at_hand;
            fetch->chunks[chunk] = *at_hand++ ? HS_CHUNK_DONE : HS_CHUNK_MISSING;
        }
    }
    swarm->spec = job->spec;
    swarm->layout = job->layout;
}

static void leave_history(hs_swarm *swarm, const hs_mark *settled, hs_ledger_state next) {
    swarm->history++;
    swarm->ledger = next;
    swarm->source_seen_at = swarm->now;
    hs_manifest_renew(swarm);
    hs_fetch_end(swarm, &swarm->bands);
    hs_rounds_begin(swarm, settled);
    HS_EACH_PEER (swarm, peer) {
        peer->follows = false;
        peer->beats_us_since = 0;
    }
}

static void load(hs_swarm *swarm) {
    leave_history(swarm, &(hs_mark){0}, HS_LEDGER_LOADING);
    hs_submit(swarm, (hs_job){.kind = HS_JOB_LOAD});
}

static void become_whole(hs_swarm *swarm) {
    swarm->ledger = HS_LEDGER_WHOLE;
    swarm->has_stored_state = true;
    swarm->whole_at = swarm->now;
}

static void loaded(hs_swarm *swarm, const hs_job *job) {
    swarm->ledger = HS_LEDGER_NONE;
    swarm->has_stored_state = false;
    if (job->refused)
        return;
    hs_rounds_begin(swarm, &job->mark);
    become_whole(swarm);
    for (size_t i = 0; i < job->set.count; i++) {
        hs_update *update = job->set.items[i];
        if (hs_has_own_key(swarm, update))
            swarm->first_unsigned = HS_MAX(swarm->first_unsigned, update->round + 1);
        hs_gossip_add_whole(swarm, update, true);
    }
}

void hs_joining_job_done(hs_swarm *swarm, const hs_job *job) {
    if (job->kind == HS_JOB_ADOPT)
        adopted(swarm, job);
    else if (job->kind == HS_JOB_LOAD && job->history == swarm->history)
        loaded(swarm, job);
    else if (job->kind == HS_JOB_COMPLETE && job->history == swarm->history)
        become_whole(swarm);
}

void hs_joining_follow(hs_swarm *swarm, const hs_link *peer) {
    // The old key may have signed rounds that lie ahead in the new history, even if its state has since been deleted.
    hs_take_new_key(swarm);
    // Start halfway through the peer's open rounds: the oldest would settle before their updates got here.
    const uint32_t back = (swarm->spec->outer.window + 1) / 2,
                   entered = HS_MIN(peer->status.entered, hs_peer_top(peer));
    const uint32_t round = HS_MAX(peer->status.marks[0].round, entered - HS_MIN(entered, back));
    const hs_mark mark = *hs_peer_mark(peer, round);
    leave_history(swarm, &mark, HS_LEDGER_PARTIAL);
    hs_submit(swarm, (hs_job){.kind = HS_JOB_BEGIN, .mark = mark});
    // A history without tokens has a zero ledger, which is what the replica begins with.
    hs_fetch_begin(swarm, &swarm->bands, (hs_object){HS_FETCH_BAND}, 0, mark.tokens ? swarm->layout->band_count : 0);
}

static void fetch_assets(hs_swarm *swarm) {
    size_t done = 0, count = 0;
    for (hs_fetch *fetch = swarm->assets; fetch < swarm->assets + swarm->asset_count; fetch++) {
        done += fetch->done;
        count += fetch->count;
        HS_EACH_PEER (swarm, peer) {
            hs_link_set_put(&fetch->holders, peer->slot, peer->status.has_assets);
        }
    }
    swarm->view.fetched = count ? (double)done / (double)count : 1;
    swarm->has_assets = done == count;
    if (swarm->has_assets)
        load(swarm);
}

// Prefers a peer on the history being fetched, then the one with the most tokens.
static const hs_link *best_source(const hs_swarm *swarm) {
    const hs_link *best = NULL;
    HS_EACH_PEER (swarm, peer) {
        if (!peer->status.whole || hs_peer_top(peer) > hs_spec_rounds(swarm->spec))
            continue;
        if (peer->follows)
            return peer;
        if (!best || hs_peer_mark(peer, UINT32_MAX)->tokens > hs_peer_mark(best, UINT32_MAX)->tokens)
            best = peer;
    }
    return best;
}

static void fetch_ledger(hs_swarm *swarm) {
    const hs_link *source = best_source(swarm);
    if (source && source->follows)
        swarm->source_seen_at = swarm->now;
    const double waited = swarm->now - swarm->source_seen_at;
    swarm->view.fetched = swarm->bands.count ? (double)swarm->bands.done / (double)swarm->bands.count : 0;
    if (swarm->ledger == HS_LEDGER_PARTIAL && swarm->bands.done == swarm->bands.count) {
        hs_manifest_renew(swarm);
        hs_fetch_end(swarm, &swarm->bands);
        swarm->ledger = HS_LEDGER_STORING;
        hs_submit(swarm, (hs_job){.kind = HS_JOB_COMPLETE});
    } else if (swarm->has_stored_state && waited > STORED_STATE_PATIENCE) {
        hs_notice(swarm, true, "no peer serves the history being fetched; going back to this node's own");
        load(swarm);
    } else if (source && !swarm->has_stored_state && (swarm->ledger == HS_LEDGER_NONE || waited > SOURCE_PATIENCE)) {
        hs_joining_follow(swarm, source);
    } else if (swarm->ledger == HS_LEDGER_PARTIAL) {
        hs_manifest_advance(swarm);
    }
}

void hs_joining_advance(hs_swarm *swarm) {
    if (!swarm->spec)
        return;
    if (!swarm->has_assets)
        fetch_assets(swarm);
    else if (swarm->ledger == HS_LEDGER_NONE || swarm->ledger == HS_LEDGER_PARTIAL)
        fetch_ledger(swarm);
}
