// Each process floods a numbered record of itself. Whoever loses a link floods that record as gone, and a process that
// hears so of itself answers with a higher number. Records are renewed, so those cut off by a partition lapse.
#include "proto/swarm/state.h"

#include <stdio.h>
#include <stdlib.h>

enum { RECORD_FIELDS = 5, RENEWALS_MISSED = 3 };

// The sources of a node's own address, from the least trusted.
enum { ADDRESS_NONE, ADDRESS_LOOPBACK, ADDRESS_OBSERVED, ADDRESS_BOUND, ADDRESS_DIALLED, ADDRESS_ANNOUNCED };

// Grows with the swarm, so that renewals cost each link the same at any size.
static double renewal_period(const hs_swarm *swarm) {
    return HS_MAX(20.0, 0.25 * (double)swarm->member_count);
}

static size_t place_of(const hs_swarm *swarm, uint64_t instance) {
    size_t low = 0, high = swarm->member_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (swarm->members[middle].instance < instance)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

hs_member *hs_member_find(const hs_swarm *swarm, uint64_t instance) {
    const size_t place = place_of(swarm, instance);
    return place < swarm->member_count && swarm->members[place].instance == instance ? &swarm->members[place] : NULL;
}

bool hs_member_is_live(const hs_swarm *swarm, const hs_member *member) {
    return member->state != HS_MEMBER_GONE || hs_link_to(swarm, member->instance);
}

bool hs_instance_is_live(const hs_swarm *swarm, uint64_t instance) {
    const hs_member *member = hs_member_find(swarm, instance);
    return member ? hs_member_is_live(swarm, member) : hs_link_to(swarm, instance) != NULL;
}

static void put_member(hs_buffer *out, const hs_member *member) {
    hs_put_array(out, RECORD_FIELDS);
    hs_put_uint(out, member->instance);
    hs_put_uint(out, member->sequence);
    hs_put_uint(out, member->state);
    hs_put_uint(out, member->from_round);
    hs_put_text(out, member->address);
}

static void flood(hs_swarm *swarm, const hs_member *member, const hs_link *except) {
    put_member(hs_message_begin(swarm, HS_SAY_MEMBERS, 1), member);
    hs_message_flood(swarm, except);
}

static void renew(hs_swarm *swarm) {
    swarm->self.sequence++;
    swarm->self.news_at = swarm->now;
    flood(swarm, &swarm->self, NULL);
}

static void take_address(hs_swarm *swarm, int rank, const char *host_or_address, bool add_port) {
    if (rank <= swarm->address_rank)
        return;
    swarm->address_rank = rank;
    if (add_port)
        snprintf(swarm->self.address, HS_ADDRESS_SIZE, "%.257s:%u", host_or_address, swarm->listen_port);
    else
        snprintf(swarm->self.address, HS_ADDRESS_SIZE, "%s", host_or_address);
    memcpy(swarm->view.address, swarm->self.address, HS_ADDRESS_SIZE);
    renew(swarm);
}

void hs_roster_begin(hs_swarm *swarm, const hs_swarm_options *options) {
    swarm->listen_port = options->listen_port;
    if (options->announce)
        take_address(swarm, ADDRESS_ANNOUNCED, options->announce, false);
    else if (options->listen_host)
        take_address(swarm, ADDRESS_BOUND, options->listen_host, true);
}

static bool is_loopback(const char *address) {
    return !strncmp(address, "127.", 4) || !strncmp(address, "[::1]", 5) || !strncmp(address, "localhost", 9);
}

// A caller tells us the address that it dialled; a node that we called, the host that it sees.
void hs_roster_seen_as(hs_swarm *swarm, const hs_link *link, const char *seen_as) {
    const int rank = is_loopback(seen_as) ? ADDRESS_LOOPBACK : link->dialled ? ADDRESS_OBSERVED : ADDRESS_DIALLED;
    if (swarm->listen_port && seen_as[0])
        take_address(swarm, rank, seen_as, link->dialled);
}

void hs_roster_set_state(hs_swarm *swarm, hs_member_state state, uint32_t from_round) {
    if (state == swarm->self.state && from_round == swarm->self.from_round)
        return;
    swarm->self.state = state;
    swarm->self.from_round = from_round;
    renew(swarm);
}

void hs_roster_greet(hs_swarm *swarm, const hs_link *link) {
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_MEMBERS, 1 + swarm->member_count);
    put_member(out, &swarm->self);
    for (size_t i = 0; i < swarm->member_count; i++)
        put_member(out, &swarm->members[i]);
    hs_message_send(swarm, link, false);
}

void hs_roster_suspect(hs_swarm *swarm, uint64_t instance) {
    hs_member *member = hs_member_find(swarm, instance);
    if (!member || member->state == HS_MEMBER_GONE)
        return;
    member->state = HS_MEMBER_GONE;
    member->news_at = swarm->now;
    flood(swarm, member, NULL);
}

static hs_member *insert(hs_swarm *swarm, uint64_t instance) {
    if (swarm->member_count == HS_MOST_MEMBERS)
        return NULL;
    const size_t place = place_of(swarm, instance);
    hs_member *members = reallocarray(swarm->members, swarm->member_count + 1, sizeof *members);
    if (!members)
        return NULL;
    swarm->members = members;
    memmove(members + place + 1, members + place, (swarm->member_count++ - place) * sizeof *members);
    members[place] = (hs_member){0};
    return &members[place];
}

static bool supersedes(const hs_member *news, const hs_member *known) {
    if (news->sequence != known->sequence)
        return news->sequence > known->sequence;
    return news->state == HS_MEMBER_GONE && known->state != HS_MEMBER_GONE;
}

static void merge(hs_swarm *swarm, const hs_link *from, hs_member *news) {
    if (news->instance == swarm->self.instance) {
        if (supersedes(news, &swarm->self)) {
            swarm->self.sequence = news->sequence;
            renew(swarm);
        }
        return;
    }
    hs_member *known = hs_member_find(swarm, news->instance);
    if (known ? !supersedes(news, known) : news->state == HS_MEMBER_GONE || !(known = insert(swarm, news->instance)))
        return;
    if (strcmp(known->address, news->address) == 0)
        news->unreachable = known->unreachable;
    else
        hs_dialler_learn(swarm, news->address, news->instance);
    news->news_at = swarm->now;
    *known = *news;
    flood(swarm, known, from);
}

bool hs_on_members(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    while (hs_fields_left(fields)) {
        hs_fields record = hs_get_array(fields, RECORD_FIELDS);
        hs_member news = {0};
        news.instance = hs_get_uint(&record, UINT64_MAX);
        news.sequence = hs_get_uint(&record, INT64_MAX);
        news.state = hs_get_uint(&record, HS_MEMBER_GONE);
        news.from_round = (uint32_t)hs_get_uint(&record, UINT32_MAX);
        hs_get_text(&record, news.address, sizeof news.address);
        if (!*fields->ok || !news.instance)
            return false;
        merge(swarm, link, &news);
    }
    return true;
}

void hs_roster_advance(hs_swarm *swarm) {
    const double period = renewal_period(swarm);
    if (swarm->now - swarm->self.news_at > period)
        renew(swarm);
    size_t kept = 0, live = 0;
    for (size_t i = 0; i < swarm->member_count; i++) {
        hs_member *member = &swarm->members[i];
        if (swarm->now - member->news_at > RENEWALS_MISSED * period) {
            if (!hs_member_is_live(swarm, member))
                continue;
            member->state = HS_MEMBER_GONE;
            member->news_at = swarm->now;
        }
        live += hs_member_is_live(swarm, member);
        if (kept++ != i)
            swarm->members[kept - 1] = *member;
    }
    swarm->member_count = kept;
    swarm->view.peers = (uint32_t)live;
}
