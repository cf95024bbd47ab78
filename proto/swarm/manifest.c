// Bands are fetched as they were at a recent mark, and checked against a manifest of their hashes that two peers gave
// alike, where there are two. Once that mark settles, the bands still missing are fetched at a newer one.
#include "proto/swarm/state.h"

static const double RENEW_AFTER = 0.1, ANSWER_PATIENCE = 30, DISPUTE_PAUSE = 10;

void hs_manifest_renew(hs_swarm *swarm) {
    hs_fetch_recall(swarm, &swarm->bands);
    hs_buffer_free(&swarm->manifest);
    swarm->asking_for_manifest = false;
    swarm->manifest_due_at = swarm->now + RENEW_AFTER;
    HS_EACH_PEER (swarm, peer) {
        peer->manifest = HS_MANIFEST_UNASKED;
        hs_buffer_free(&peer->offered_manifest);
    }
}

static void answer(hs_swarm *swarm, const hs_link *link, const hs_object *object, hs_slice hashes) {
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_MANIFEST, 4);
    hs_put_object(out, object);
    hs_put_bytes(out, hashes.data, hashes.size);
    hs_message_send(swarm, link, true);
}

bool hs_on_ask_manifest(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    hs_object object;
    hs_get_object(fields, &object);
    if (swarm->ledger == HS_LEDGER_WHOLE)
        hs_transfer_serve(swarm, link, (hs_job){.kind = HS_JOB_MANIFEST, .mark = {object.number, object.key}});
    else
        answer(swarm, link, &object, (hs_slice){0});
    return true;
}

void hs_manifest_made(hs_swarm *swarm, const hs_job *job) {
    hs_link *link = hs_link_find(swarm, job->link);
    if (!link)
        return;
    link->serving--;
    answer(swarm, link, &(hs_object){HS_FETCH_BAND, job->mark.round, job->mark.digest}, hs_buffer_slice(&job->data));
}

bool hs_on_manifest(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    hs_object object;
    hs_get_object(fields, &object);
    const hs_slice hashes = hs_get_bytes(fields);
    link->owes_manifest_since = 0;
    if (link->manifest != HS_MANIFEST_ASKED || !hs_object_equal(&object, &swarm->bands.object))
        return true;
    link->manifest = HS_MANIFEST_LACKED;
    if (hashes.size != swarm->bands.count * sizeof(hs_hash))
        return !hashes.size;
    if (hs_need_memory(swarm, hs_buffer_append(&link->offered_manifest, hashes.data, hashes.size)))
        link->manifest = HS_MANIFEST_GIVEN;
    return true;
}

static bool can_serve(const hs_swarm *swarm, const hs_link *peer, uint32_t round) {
    return peer->status.whole && peer->status.entered >= round && hs_peer_agrees_at(swarm, peer, round);
}

static size_t count_servers(const hs_swarm *swarm, uint32_t round) {
    size_t count = 0;
    HS_EACH_PEER (swarm, peer) {
        count += can_serve(swarm, peer, round);
    }
    return count;
}

// The newest mark lasts longest, but one that more peers serve is better. The very newest may still change.
static bool choose_mark(hs_swarm *swarm) {
    uint32_t last = hs_settled(swarm);
    while (last < swarm->entered && last + 1 < swarm->heard && !hs_round_at(swarm, last)->revised)
        last++;
    size_t most = 0;
    for (uint32_t round = hs_settled(swarm); round <= last; round++) {
        const size_t servers = count_servers(swarm, round);
        if (!servers || servers < HS_MIN(most, 2))
            continue;
        most = servers;
        swarm->bands.object = (hs_object){HS_FETCH_BAND, round, hs_own_mark(swarm, round)->digest};
    }
    return most;
}

static void adopt(hs_swarm *swarm, hs_link *peer) {
    swarm->manifest = peer->offered_manifest;
    peer->offered_manifest = (hs_buffer){0};
    peer->manifest = HS_MANIFEST_LACKED;
    swarm->asking_for_manifest = false;
}

static hs_link *seconded_offer(const hs_swarm *swarm) {
    HS_EACH_PEER (swarm, peer) {
        for (size_t i = 0; peer->manifest == HS_MANIFEST_GIVEN && swarm->links[i] != peer; i++)
            if (swarm->links[i]->manifest == HS_MANIFEST_GIVEN &&
                hs_slice_equal(hs_buffer_slice(&swarm->links[i]->offered_manifest),
                               hs_buffer_slice(&peer->offered_manifest)))
                return peer;
    }
    return NULL;
}

// The patience runs on from one mark to the next, which may follow each other faster.
static bool is_awaited(const hs_swarm *swarm, const hs_link *peer) {
    return peer->manifest == HS_MANIFEST_ASKED && swarm->now - peer->owes_manifest_since < ANSWER_PATIENCE;
}

static void ask(hs_swarm *swarm, hs_link *peer) {
    hs_put_object(hs_message_begin(swarm, HS_SAY_ASK_MANIFEST, 3), &swarm->bands.object);
    hs_message_send(swarm, peer, false);
    peer->manifest = HS_MANIFEST_ASKED;
    if (!peer->owes_manifest_since)
        peer->owes_manifest_since = swarm->now;
}

static void gather_offers(hs_swarm *swarm) {
    hs_link *offer = seconded_offer(swarm);
    if (offer) {
        adopt(swarm, offer);
        return;
    }
    size_t asked = 0, awaited = 0, given = 0;
    HS_EACH_PEER (swarm, peer) {
        awaited += is_awaited(swarm, peer);
        given += peer->manifest == HS_MANIFEST_GIVEN;
        offer = peer->manifest == HS_MANIFEST_GIVEN ? peer : offer;
    }
    HS_EACH_PEER (swarm, peer) {
        if (awaited < (given ? 1 : 2) && peer->manifest == HS_MANIFEST_UNASKED &&
            can_serve(swarm, peer, swarm->bands.object.number)) {
            ask(swarm, peer);
            awaited += is_awaited(swarm, peer);
        }
        asked += peer->manifest == HS_MANIFEST_ASKED;
    }
    if (awaited || (asked && !given))
        return;
    if (given == 1) {
        adopt(swarm, offer);
        return;
    }
    if (given)
        hs_notice(swarm, true, "%s and another peer describe the shared model differently; check those machines",
                  offer->label);
    hs_manifest_renew(swarm);
    swarm->manifest_due_at += given ? DISPUTE_PAUSE : 0;
}

void hs_manifest_advance(hs_swarm *swarm) {
    const hs_object *object = &swarm->bands.object;
    if (!swarm->manifest.size && !swarm->asking_for_manifest) {
        swarm->asking_for_manifest = swarm->now >= swarm->manifest_due_at && choose_mark(swarm);
    } else if (object->number < hs_settled(swarm) ||
               !hs_hash_equal(&object->key, &hs_own_mark(swarm, object->number)->digest) ||
               !count_servers(swarm, object->number)) {
        hs_manifest_renew(swarm);
    }
    if (swarm->asking_for_manifest)
        gather_offers(swarm);
    HS_EACH_PEER (swarm, peer) {
        hs_link_set_put(&swarm->bands.holders, peer->slot,
                        swarm->manifest.size && can_serve(swarm, peer, object->number));
    }
}
