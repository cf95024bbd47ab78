#include "proto/swarm/state.h"

#include <stdio.h>
#include <stdlib.h>

static const char PURPOSE[] = "hearsay link";
static const double PING_EVERY = 1, SILENCE_LIMIT = 10, LEAST_SHUNNING = 30;
enum { SAYS_GUEST = 1, SAYS_NEEDS_SPEC = 2, SAYS_SHUT_OUT = 4, SAYS_FULL = 8 };
enum { MOST_REFERRALS = 8, FIRST_WINDOW = 256 << 10 };

hs_link *hs_link_find(const hs_swarm *swarm, uint64_t id) {
    for (size_t i = 0; i < swarm->link_count; i++)
        if (swarm->links[i]->id == id && !swarm->links[i]->closed)
            return swarm->links[i];
    return NULL;
}

hs_link *hs_link_to(const hs_swarm *swarm, uint64_t instance) {
    HS_EACH_PEER (swarm, peer) {
        if (peer->instance == instance)
            return peer;
    }
    return NULL;
}

size_t hs_peer_count(const hs_swarm *swarm) {
    size_t count = 0;
    HS_EACH_PEER (swarm, peer) {
        count++;
    }
    return count;
}

double hs_longest_round_trip(const hs_swarm *swarm) {
    double longest = 0;
    HS_EACH_PEER (swarm, peer) {
        longest = HS_MAX(longest, peer->round_trip);
    }
    return longest;
}

// `why` is NULL where the link was spare, and the other end is not to be thought gone.
static void end_link(hs_swarm *swarm, hs_link *link, bool refused, const char *why) {
    const bool was_peer = hs_is_peer(link);
    link->closed = true;
    hs_dialler_failed(swarm, link->id, refused, why);
    hs_transfer_forget(swarm, link);
    if (was_peer && why && !hs_link_to(swarm, link->instance)) {
        if (!swarm->view.pace.done)
            hs_notice(swarm, false, "lost %s: %s", link->label, why);
        hs_roster_suspect(swarm, link->instance);
        hs_missing_add(swarm, link);
    }
}

static void say_bye(hs_swarm *swarm, const hs_link *link, hs_bye reason) {
    hs_put_uint(hs_message_begin(swarm, HS_SAY_BYE, 1), reason);
    hs_message_send(swarm, link, false);
    swarm->act.hang_up(swarm->act.context, link->id);
}

void hs_link_drop(hs_swarm *swarm, hs_link *link, hs_bye reason, const char *why) {
    if (link->closed)
        return;
    say_bye(swarm, link, reason);
    end_link(swarm, link, reason == HS_BYE_NOT_INVITED, why);
}

// Its own history holds updates that nobody could fetch, and would win by them. So it stays away until the rounds that
// it has missed are settled.
void hs_link_shun(hs_swarm *swarm, hs_link *link) {
    const size_t place = swarm->next_shunned++ % HS_MOST_SHUNNED;
    swarm->shunned[place].instance = link->instance;
    swarm->shunned[place].until = swarm->now + LEAST_SHUNNING + 2 * swarm->spec->outer.window * hs_round_seconds(swarm);
    hs_notice(swarm, true, "%s sent a chunk that does not match its hash; check that machine", link->label);
    hs_link_drop(swarm, link, HS_BYE_FAULT, "it serves wrong data");
}

bool hs_is_shunned(const hs_swarm *swarm, uint64_t instance) {
    for (size_t i = 0; i < HS_MOST_SHUNNED; i++)
        if (swarm->shunned[i].instance == instance && swarm->shunned[i].until > swarm->now)
            return true;
    return false;
}

void hs_swarm_leave(hs_swarm *swarm) {
    for (size_t i = 0; i < swarm->link_count; i++) {
        if (!swarm->links[i]->closed)
            say_bye(swarm, swarm->links[i], HS_BYE_LEAVING);
        swarm->links[i]->closed = true;
    }
}

bool hs_on_bye(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    static const char *const reasons[] = {
        [HS_BYE_LEAVING] = "it left",
        [HS_BYE_SPARE] = NULL,
        [HS_BYE_NOT_INVITED] = "it does not accept this node's invite; ask the run's owner for a new one",
        [HS_BYE_FAULT] = "it hung up after silence or a bad message from this node",
    };
    const uint64_t reason = hs_get_uint(fields, HS_COUNT(reasons) - 1);
    link->leaving = reason == HS_BYE_LEAVING;
    swarm->act.hang_up(swarm->act.context, link->id);
    end_link(swarm, link, reason == HS_BYE_NOT_INVITED, reasons[reason]);
    return true;
}

void hs_swarm_link_closed(hs_swarm *swarm, uint64_t id, bool refused, const char *why) {
    hs_link *link = hs_link_find(swarm, id);
    if (link)
        end_link(swarm, link, refused, why);
    else
        hs_dialler_failed(swarm, id, refused, why);
}

void hs_swarm_link_progressed(hs_swarm *swarm, uint64_t id, bool bulk) {
    hs_link *link = hs_link_find(swarm, id);
    if (!link)
        return;
    link->heard_at = swarm->now;
    if (bulk)
        link->bulk_at = swarm->now;
}

// What one end signs to prove that it is on this very link. The role keeps a proof from being played back.
typedef struct {
    uint8_t binding[HS_BINDING_SIZE];
    uint8_t dialled;
} challenge;

static challenge challenge_for(const hs_link *link, bool signer_dialled) {
    challenge made = {.dialled = signer_dialled};
    memcpy(made.binding, link->binding, sizeof made.binding);
    return made;
}

static void put_referrals(hs_swarm *swarm, hs_buffer *out, bool wanted) {
    const char *chosen[MOST_REFERRALS];
    size_t count = 0;
    const size_t first = hs_random_below(&swarm->random, swarm->member_count);
    for (size_t i = 0; wanted && i < swarm->member_count && count < MOST_REFERRALS; i++) {
        const hs_member *member = &swarm->members[(first + i) % swarm->member_count];
        if (member->address[0] && !member->unreachable && hs_member_is_live(swarm, member))
            chosen[count++] = member->address;
    }
    hs_put_array(out, count);
    for (size_t i = 0; i < count; i++)
        hs_put_text(out, chosen[i]);
}

static void say_hello(hs_swarm *swarm, const hs_link *link, bool full) {
    const challenge proved = challenge_for(link, link->dialled);
    const hs_signature proof = hs_sign(&swarm->key, PURPOSE, (hs_slice){proved.binding, sizeof proved});
    const hs_contact *contact = hs_dialler_contact_of(swarm, link->id);
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_HELLO, 6);
    hs_put_credential(out, &swarm->credential);
    hs_put_bytes(out, &proof, sizeof proof);
    hs_put_uint(out, swarm->self.instance);
    hs_put_uint(out, (swarm->guest ? SAYS_GUEST : 0) | (swarm->spec_bytes.size ? 0 : SAYS_NEEDS_SPEC) |
                         (contact && hs_dialler_is_shut_out(swarm, contact) ? SAYS_SHUT_OUT : 0) |
                         (full ? SAYS_FULL : 0));
    hs_put_text(out, contact ? contact->address : link->host);
    put_referrals(swarm, out, full);
    hs_message_send(swarm, link, false);
}

void hs_swarm_link_opened(hs_swarm *swarm, uint64_t id, bool dialled, const uint8_t *binding, const char *host) {
    const hs_contact *contact = hs_dialler_contact_of(swarm, id);
    hs_link *link = NULL;
    if (contact && contact->only_testing)
        hs_dialler_answered(swarm, id, contact->instance, true);
    else if (swarm->link_count < HS_LINK_SLOTS)
        link = calloc(1, sizeof *link);
    if (!link) {
        hs_dialler_failed(swarm, id, false, NULL);
        swarm->act.hang_up(swarm->act.context, id);
        return;
    }
    link->id = id;
    link->dialled = dialled;
    link->opened_at = link->heard_at = swarm->now;
    link->window = FIRST_WINDOW;
    memcpy(link->binding, binding, sizeof link->binding);
    snprintf(link->host, sizeof link->host, "%s", host);
    while (hs_link_set_has(&swarm->used_slots, link->slot))
        link->slot++;
    hs_link_set_put(&swarm->used_slots, link->slot, true);
    swarm->links[swarm->link_count++] = link;
    if (dialled)
        say_hello(swarm, link, false);
}

// Every node needs a place somewhere, so where reachable members are few they take more than their share.
static bool has_room(const hs_swarm *swarm, const hs_link *link, bool caller_is_shut_out) {
    const size_t most = caller_is_shut_out ? HS_MOST_LINKS : HS_USUAL_MOST_LINKS;
    return !hs_is_shunned(swarm, link->instance) &&
           (link->guest || hs_peer_count(swarm) < most || hs_link_to(swarm, link->instance));
}

static void ping(hs_swarm *swarm, hs_link *link) {
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_PING, 2);
    hs_put_real(out, swarm->now);
    hs_put_real(out, swarm->progress.tokens_per_second);
    hs_message_send(swarm, link, false);
    link->pinged_at = swarm->now;
}

static void admit(hs_swarm *swarm, hs_link *link) {
    hs_link *twin = link->guest ? NULL : hs_link_to(swarm, link->instance);
    // Both ends know both bindings, so they drop the same link.
    if (twin && memcmp(twin->binding, link->binding, sizeof link->binding) < 0) {
        hs_link_drop(swarm, link, HS_BYE_SPARE, NULL);
        return;
    }
    if (twin)
        hs_link_drop(swarm, twin, HS_BYE_SPARE, NULL);
    link->admitted = true;
    swarm->act.trust(swarm->act.context, link->id);
    hs_revoked_greet(swarm, link);
    if (link->guest)
        return;
    if (!twin)
        hs_notice(swarm, false, "linked to %s", link->label);
    hs_missing_greet(swarm, link);
    ping(swarm, link);
    hs_roster_greet(swarm, link);
    hs_deal_greet(swarm, link);
    hs_agreement_greet(swarm, link);
    hs_joining_greet(swarm, link);
}

static bool proves_membership(const hs_swarm *swarm, const hs_link *link, const hs_credential *credential,
                              const hs_signature *proof) {
    const challenge proved = challenge_for(link, !link->dialled);
    return hs_credential_verify(credential, &swarm->invite.run) &&
           hs_verify(&credential->node, PURPOSE, (hs_slice){proved.binding, sizeof proved}, proof);
}

static void learn_referrals(hs_swarm *swarm, hs_fields *referrals) {
    while (hs_fields_left(referrals)) {
        char address[HS_ADDRESS_SIZE];
        hs_get_text(referrals, address, sizeof address);
        hs_dialler_learn(swarm, address, 0);
    }
}

bool hs_on_hello(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    hs_credential credential;
    hs_signature proof;
    char seen_as[HS_ADDRESS_SIZE];
    hs_get_credential(fields, &credential);
    hs_get_exact(fields, &proof, sizeof proof);
    const uint64_t instance = hs_get_uint(fields, UINT64_MAX), says = hs_get_uint(fields, UINT64_MAX);
    hs_get_text(fields, seen_as, sizeof seen_as);
    hs_fields referrals = hs_get_array(fields, MOST_REFERRALS);
    if (!*fields->ok || !instance || link->admitted)
        return false;
    if (!proves_membership(swarm, link, &credential, &proof)) {
        hs_link_drop(swarm, link, HS_BYE_NOT_INVITED, "it holds no invite from this run's owner; check the address");
        return true;
    }
    link->instance = instance;
    link->key = credential.node;
    link->guest = swarm->guest || (says & SAYS_GUEST);
    link->needs_spec = says & SAYS_NEEDS_SPEC;
    memcpy(link->name, credential.name, sizeof link->name);
    snprintf(link->label, sizeof link->label, "'%s' at %s", credential.name, link->host);
    if (hs_revoked_turn_away(swarm, link))
        return true;
    learn_referrals(swarm, &referrals);
    if (!link->guest)
        hs_roster_seen_as(swarm, link, seen_as);
    const bool room = has_room(swarm, link, !link->dialled && (says & SAYS_SHUT_OUT)) && !(says & SAYS_FULL);
    if (link->dialled)
        hs_dialler_answered(swarm, link->id, instance, room);
    else
        say_hello(swarm, link, !room);
    if (room && instance != swarm->self.instance)
        admit(swarm, link);
    else
        hs_link_drop(swarm, link, HS_BYE_SPARE, NULL);
    return true;
}

bool hs_on_ping(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    hs_put_real(hs_message_begin(swarm, HS_SAY_PONG, 1), hs_get_real(fields));
    link->tokens_per_second = hs_get_real(fields);
    hs_message_send(swarm, link, false);
    return true;
}

bool hs_on_pong(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    const double sample = swarm->now - hs_get_real(fields);
    if (sample >= 0 && sample < SILENCE_LIMIT)
        link->round_trip += (link->round_trip > 0 ? 0.25 : 1) * (sample - link->round_trip);
    return true;
}

void hs_link_free(hs_link *link) {
    hs_buffer_free(&link->offered_manifest);
    free(link);
}

void hs_links_advance(hs_swarm *swarm) {
    for (size_t i = 0; i < swarm->link_count; i++) {
        hs_link *link = swarm->links[i];
        const double silence = swarm->now - (link->admitted ? link->heard_at : link->opened_at);
        if (silence > SILENCE_LIMIT + 4 * link->round_trip)
            hs_link_drop(swarm, link, HS_BYE_FAULT, "it has fallen silent");
        else if (hs_is_peer(link) && swarm->now - link->pinged_at >= PING_EVERY)
            ping(swarm, link);
    }
    size_t kept = 0;
    for (size_t i = 0; i < swarm->link_count; i++) {
        hs_link *link = swarm->links[i];
        if (link->closed) {
            hs_link_set_put(&swarm->used_slots, link->slot, false);
            hs_link_free(link);
        } else {
            swarm->links[kept++] = link;
        }
    }
    swarm->link_count = kept;
    swarm->view.links = (uint32_t)hs_peer_count(swarm);
}
