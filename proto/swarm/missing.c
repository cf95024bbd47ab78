// Peers that were lost with no goodbye, and have not been heard of since. One that died looks the same as one that was
// cut off and trains on to another model, so they are named when the run ends. Only the user can tell which it was.
#include "proto/swarm/state.h"

#include <stdio.h>

enum { MOST_NAMED = 4 };

static void forget(hs_swarm *swarm, size_t index) {
    hs_missing_peer *peer = &swarm->missing[index];
    memmove(peer, peer + 1, (--swarm->missing_count - index) * sizeof *peer);
}

static bool has_key(const hs_missing_peer *peer, const hs_public_key *key) {
    return memcmp(&peer->key, key, sizeof *key) == 0;
}

// A key changes with each fetch of the ledger, so the invite and host also count: a host that can be reached is not cut
// off.
static bool succeeds(const hs_link *link, const hs_missing_peer *peer) {
    return has_key(peer, &link->key) || (strcmp(peer->name, link->name) == 0 && strcmp(peer->host, link->host) == 0);
}

void hs_missing_add(hs_swarm *swarm, const hs_link *link) {
    if (link->leaving || !link->status.whole || link->status.done) // it will not train on alone
        return;
    hs_missing_peer lost = {.instance = link->instance, .key = link->key, .round = swarm->heard};
    memcpy(lost.name, link->name, sizeof lost.name);
    memcpy(lost.host, link->host, sizeof lost.host);
    HS_EACH_PEER (swarm, peer) { // it may have been restarted before its silence was noticed
        if (peer->opened_at > link->heard_at && succeeds(peer, &lost))
            return;
    }
    if (swarm->missing_count == HS_MOST_MISSING)
        forget(swarm, 0);
    swarm->missing[swarm->missing_count++] = lost;
}

void hs_missing_greet(hs_swarm *swarm, const hs_link *link) {
    for (size_t i = swarm->missing_count; i--;)
        if (succeeds(link, &swarm->missing[i]))
            forget(swarm, i);
}

// An update for the round of its author's loss may only have been on its way.
void hs_missing_hear(hs_swarm *swarm, const hs_update *update) {
    hs_link *author = hs_link_to(swarm, update->instance);
    if (author)
        author->key = update->author.node;
    for (size_t i = swarm->missing_count; i--;)
        if (update->round > swarm->missing[i].round && has_key(&swarm->missing[i], &update->author.node))
            forget(swarm, i);
}

static void report(hs_swarm *swarm) {
    char list[MOST_NAMED * (sizeof(hs_missing_peer) + 32)];
    const size_t named = HS_MIN(swarm->missing_count, (size_t)MOST_NAMED);
    size_t used = 0;
    for (size_t i = 0; i < named; i++) {
        const hs_missing_peer *peer = &swarm->missing[swarm->missing_count - 1 - i];
        used += (size_t)snprintf(list + used, sizeof list - used, "%s'%s' at %s in round %u", i ? ", " : "", peer->name,
                                 peer->host, peer->round);
    }
    hs_notice(swarm, true,
              "missing at the end, with no goodbye: %s%s. A node that died needs nothing. One that was only cut off "
              "has ended with another model: to merge, run this command again with --stay, and then that node's",
              list, named < swarm->missing_count ? ", and more" : "");
}

void hs_missing_advance(hs_swarm *swarm) {
    for (size_t i = swarm->missing_count; i--;)
        if (hs_instance_is_live(swarm, swarm->missing[i].instance) ||
            hs_swarm_is_revoked(swarm, swarm->missing[i].name))
            forget(swarm, i);
    swarm->view.missing = (uint32_t)swarm->missing_count;
    if (swarm->view.phase == HS_PHASE_DONE && swarm->missing_count && !swarm->missing_reported) {
        swarm->missing_reported = true;
        report(swarm);
    }
}
