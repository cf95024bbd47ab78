// The address book. A node dials live members until it has enough links, and keeps calling, ever more rarely, every
// address where it knows of nobody alive: that is how it finds a swarm, and how a partition is found to have healed.
#include "proto/swarm/state.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_CONTACTS = 2048, MOST_DIALS = 16, LINKS_WANTED = 8, LINKS_WANTED_DIALLING_ONLY = 4 };
static const double LOOK_EVERY = 0.1, COMPLAIN_EVERY = 30, LONE_HOST_PATIENCE = 3;

static hs_contact *make_room(hs_swarm *swarm) {
    if (swarm->contact_count < MOST_CONTACTS) {
        hs_contact *contacts = reallocarray(swarm->contacts, swarm->contact_count + 1, sizeof *contacts);
        if (!contacts)
            return NULL;
        swarm->contacts = contacts;
        return &contacts[swarm->contact_count++];
    }
    hs_contact *worst = NULL;
    for (hs_contact *contact = swarm->contacts; contact < swarm->contacts + swarm->contact_count; contact++)
        if (!contact->named && !contact->link && (!worst || contact->failures > worst->failures))
            worst = contact;
    return worst;
}

hs_contact *hs_dialler_learn(hs_swarm *swarm, const char *address, uint64_t instance) {
    if (!address[0] || strlen(address) >= HS_ADDRESS_SIZE || strchr(address, '\n'))
        return NULL;
    hs_contact *contact = NULL;
    for (size_t i = 0; i < swarm->contact_count && !contact; i++)
        if (strcmp(swarm->contacts[i].address, address) == 0)
            contact = &swarm->contacts[i];
    if (!contact) {
        if (!(contact = make_room(swarm)))
            return NULL;
        *contact = (hs_contact){0};
        snprintf(contact->address, sizeof contact->address, "%s", address);
    }
    if (instance && instance != contact->instance) {
        contact->instance = instance;
        contact->failures = 0;
        contact->due_at = 0;
        contact->tried = false;
    }
    return contact;
}

void hs_swarm_add_address(hs_swarm *swarm, const char *address, bool named) {
    hs_contact *contact = hs_dialler_learn(swarm, address, 0);
    if (contact)
        contact->named |= named;
}

void hs_swarm_addresses(const hs_swarm *swarm, hs_buffer *lines) {
    for (size_t i = 0; i < swarm->contact_count; i++) {
        const hs_contact *contact = &swarm->contacts[i];
        if (contact->instance == swarm->self.instance || contact->refused)
            continue;
        hs_buffer_append(lines, contact->address, strlen(contact->address));
        hs_buffer_append(lines, "\n", 1);
    }
}

hs_contact *hs_dialler_contact_of(const hs_swarm *swarm, uint64_t link) {
    for (size_t i = 0; i < swarm->contact_count; i++)
        if (swarm->contacts[i].link == link)
            return &swarm->contacts[i];
    return NULL;
}

static void call_later(hs_swarm *swarm, hs_contact *contact) {
    const double failures = contact->failures;
    const double longest = hs_peer_count(swarm) ? fmin(3 + failures / 8, 60) : 2;
    contact->due_at =
        swarm->now + fmin(0.1 * exp2(fmin(failures, 10)), longest) * (0.75 + hs_random_unit(&swarm->random) / 2);
    contact->link = 0;
    contact->tried = true;
    swarm->dial_at = 0;
}

static void note_reach(hs_swarm *swarm, const hs_contact *contact, bool reached) {
    hs_member *member = hs_member_find(swarm, contact->instance);
    const hs_link *link = hs_link_to(swarm, contact->instance);
    if (member)
        member->unreachable = !reached && !(link && link->dialled);
}

void hs_dialler_answered(hs_swarm *swarm, uint64_t link, uint64_t instance, bool had_room) {
    enum { FAILURES_FORGIVEN_TO = 2 }; // so that a link that keeps breaking is not redialled in a tight loop
    hs_contact *contact = hs_dialler_contact_of(swarm, link);
    if (!contact)
        return;
    contact->instance = instance;
    contact->refused = false;
    contact->failures = had_room ? FAILURES_FORGIVEN_TO : contact->failures + FAILURES_FORGIVEN_TO;
    contact->times_full = had_room ? 0 : contact->times_full + 1;
    note_reach(swarm, contact, true);
    call_later(swarm, contact);
}

// Links alone do not show a way in: they may all be to nodes that are shut out too, as on one machine.
bool hs_dialler_is_shut_out(const hs_swarm *swarm, const hs_contact *contact) {
    enum { POLITE_CALLS = 3 };
    return contact->times_full >= POLITE_CALLS &&
           (!hs_peer_count(swarm) || !hs_instance_is_live(swarm, contact->instance));
}

static bool all_refuse(const hs_swarm *swarm) {
    for (size_t i = 0; i < swarm->contact_count; i++)
        if (!swarm->contacts[i].refused)
            return false;
    return true;
}

void hs_dialler_failed(hs_swarm *swarm, uint64_t link, bool refused, const char *why) {
    hs_contact *contact = hs_dialler_contact_of(swarm, link);
    if (!contact)
        return;
    contact->failures++;
    contact->refused = refused;
    note_reach(swarm, contact, false);
    call_later(swarm, contact);
    if (!why || !contact->named || hs_peer_count(swarm) || swarm->failed)
        return;
    if (!swarm->spec_bytes.size && all_refuse(swarm)) {
        swarm->failed = !hs_fail(&swarm->failure, "%s refused this node: %s", contact->address, why);
    } else if (!swarm->view.pace.done &&
               (!contact->complained_at || swarm->now - contact->complained_at > COMPLAIN_EVERY)) {
        contact->complained_at = swarm->now;
        hs_notice(swarm, true, "cannot reach %s, and will keep trying: %s", contact->address, why);
    }
}

bool hs_dialler_is_starting(const hs_swarm *swarm) {
    for (size_t i = 0; i < swarm->contact_count; i++)
        if (!swarm->contacts[i].tried && (swarm->contacts[i].link || !hs_peer_count(swarm)))
            return true;
    return false;
}

static size_t reachable_members(const hs_swarm *swarm) {
    size_t count = swarm->self.address[0] != 0;
    for (const hs_member *member = swarm->members; member < swarm->members + swarm->member_count; member++)
        count += member->address[0] && !member->unreachable && hs_member_is_live(swarm, member);
    return count;
}

static void report_lone_host(hs_swarm *swarm) {
    if (!swarm->view.peers || reachable_members(swarm) > 1) {
        swarm->lone_host_since = swarm->now;
    } else if (!swarm->lone_host_reported && swarm->now - swarm->lone_host_since > LONE_HOST_PATIENCE) {
        swarm->lone_host_reported = true;
        hs_notice(swarm, true,
                  "only one member accepts connections, so the others lose each other if it goes; open a port on a "
                  "second machine, with --listen and, behind NAT, --announce");
    }
}

static bool should_dial(const hs_swarm *swarm, const hs_contact *contact, size_t links) {
    if (contact->link || contact->due_at > swarm->now || contact->instance == swarm->self.instance ||
        hs_is_shunned(swarm, contact->instance))
        return false;
    const hs_link *link = hs_link_to(swarm, contact->instance);
    if (link) // it called us; one call back tells whether others could reach it
        return !link->dialled && !contact->tried;
    if (swarm->guest)
        return !swarm->link_count;
    if (!hs_instance_is_live(swarm, contact->instance))
        return links < HS_USUAL_MOST_LINKS;
    return links < (swarm->listen_port ? LINKS_WANTED : LINKS_WANTED_DIALLING_ONLY);
}

void hs_dialler_advance(hs_swarm *swarm) {
    if (swarm->now < swarm->dial_at)
        return;
    swarm->dial_at = swarm->now + LOOK_EVERY;
    report_lone_host(swarm);
    // Calls to nobody known may hang for long, so they are not links in the making, and have their own allowance.
    size_t dials[2] = {0}, links = hs_peer_count(swarm);
    for (const hs_contact *contact = swarm->contacts; contact < swarm->contacts + swarm->contact_count; contact++) {
        const bool hopeful = contact->link && !contact->only_testing && hs_instance_is_live(swarm, contact->instance);
        dials[hopeful] += contact->link != 0;
        links += hopeful;
    }
    const size_t first = hs_random_below(&swarm->random, swarm->contact_count);
    for (size_t i = 0; i < swarm->contact_count; i++) {
        hs_contact *contact = &swarm->contacts[(first + i) % swarm->contact_count];
        if (!should_dial(swarm, contact, links))
            continue;
        contact->only_testing = hs_link_to(swarm, contact->instance);
        const bool hopeful = !contact->only_testing && hs_instance_is_live(swarm, contact->instance);
        if (dials[hopeful] >= MOST_DIALS)
            continue;
        contact->link = swarm->act.dial(swarm->act.context, contact->address);
        dials[hopeful]++;
        links += hopeful;
    }
}
