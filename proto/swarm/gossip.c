// An author sends its header to its peers. Others pass on only the id, and the header is pulled, but for a round's
// first, which ends the round and must not wait. A node says that it has a body once it has checked and stored it.
#include "proto/swarm/state.h"

#include <stdlib.h>

enum { MOST_ENTRIES = 4 * HS_MOST_AUTHORS, MOST_BY_ONE_AUTHOR = 8 };
// For a live author's body, of which no peer has a whole copy yet.
static const double HOLDER_PATIENCE = 2;

hs_entry *hs_entry_find(hs_swarm *swarm, uint32_t number, const hs_hash *id) {
    const hs_round *round = hs_round_at(swarm, number);
    for (size_t i = 0; round && i < round->count; i++)
        if (hs_hash_equal(&round->entries[i]->fetch.object.key, id))
            return round->entries[i];
    return NULL;
}

static bool is_pending(hs_update_state state) {
    return state == HS_UPDATE_WANTED || state == HS_UPDATE_CHECKING;
}

static void set_state(hs_swarm *swarm, hs_entry *entry, hs_update_state state) {
    hs_round *round = hs_round_at(swarm, entry->update->round);
    round->pending = round->pending + is_pending(state) - is_pending(entry->state);
    entry->state = state;
    if (state != HS_UPDATE_WANTED)
        hs_fetch_end(swarm, &entry->fetch);
}

// The new entry is dropped until its state is set.
static hs_entry *add_entry(hs_swarm *swarm, hs_update *update) {
    hs_rounds_hear(swarm, update->round);
    hs_round *round = hs_round_at(swarm, update->round);
    hs_entry **entries = reallocarray(round->entries, round->count + 1, sizeof(hs_entry *));
    if (entries)
        round->entries = entries;
    hs_entry *entry = entries ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        hs_need_memory(swarm, false);
        return NULL;
    }
    *entry = (hs_entry){.update = hs_update_hold(update),
                        .state = HS_UPDATE_DROPPED,
                        .fetch.object = {HS_FETCH_UPDATE, update->round, update->id},
                        .heard_at = swarm->now};
    return entries[round->count++] = entry;
}

void hs_round_clear(hs_swarm *swarm, hs_round *round) {
    for (size_t i = 0; i < round->count; i++) {
        hs_fetch_end(swarm, &round->entries[i]->fetch);
        hs_update_release(round->entries[i]->update);
        free(round->entries[i]);
    }
    free(round->entries);
    *round = (hs_round){0};
}

bool hs_round_chosen(hs_swarm *swarm, const hs_round *round, hs_update_set *chosen) {
    bool ok = true;
    for (size_t i = 0; i < round->count && ok; i++)
        ok = round->entries[i]->state != HS_UPDATE_HELD || hs_update_set_add(chosen, round->entries[i]->update);
    hs_update_set_choose(chosen);
    return hs_need_memory(swarm, ok);
}

static bool is_arriving(const hs_swarm *swarm, const hs_entry *entry) {
    if (entry->state != HS_UPDATE_WANTED)
        return entry->state == HS_UPDATE_CHECKING;
    return hs_fetch_has_holder(&entry->fetch) ||
           (swarm->now - entry->heard_at < HOLDER_PATIENCE && hs_instance_is_live(swarm, entry->update->instance));
}

bool hs_round_is_arriving(const hs_swarm *swarm, const hs_round *round) {
    for (size_t i = 0; round->pending && i < round->count; i++)
        if (is_arriving(swarm, round->entries[i]))
            return true;
    return false;
}

uint32_t hs_oldest_arriving(hs_swarm *swarm) {
    for (uint32_t number = hs_settled(swarm); number < swarm->heard; number++)
        if (hs_round_is_arriving(swarm, hs_round_at(swarm, number)))
            return number;
    return HS_NO_ROUND;
}

static bool fits_window(const hs_swarm *swarm, uint32_t round) {
    return round >= hs_settled(swarm) && round - hs_settled(swarm) < HS_MOST_OPEN_ROUNDS &&
           round < hs_spec_rounds(swarm->spec);
}

void hs_gossip_body_in(hs_swarm *swarm, hs_entry *entry, bool stored) {
    set_state(swarm, entry, HS_UPDATE_CHECKING);
    hs_submit(swarm, (hs_job){.kind = HS_JOB_KEEP, .update = hs_update_hold(entry->update), .stored = stored});
}

bool hs_gossip_add_whole(hs_swarm *swarm, hs_update *update, bool stored) {
    hs_entry *entry = fits_window(swarm, update->round) ? add_entry(swarm, update) : NULL;
    if (entry)
        hs_gossip_body_in(swarm, entry, stored);
    return entry;
}

static void begin_header(hs_swarm *swarm, const hs_entry *entry) {
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_HEADER, 2);
    hs_put_bytes(out, entry->update->header.data, entry->update->header.size);
    hs_put_uint(out, entry->state == HS_UPDATE_HELD);
}

static void begin_naming(hs_swarm *swarm, hs_say say, uint32_t round, const hs_hash *id) {
    hs_buffer *out = hs_message_begin(swarm, say, 2);
    hs_put_uint(out, round);
    hs_put_bytes(out, id, sizeof *id);
}

static void begin_have(hs_swarm *swarm, uint32_t round, hs_entry *const *entries, size_t count) {
    size_t held = 0;
    for (size_t i = 0; i < count; i++)
        held += entries[i]->state == HS_UPDATE_HELD;
    hs_buffer *out = hs_message_begin(swarm, HS_SAY_HAVE, 1 + held);
    hs_put_uint(out, round);
    for (size_t i = 0; i < count; i++)
        if (entries[i]->state == HS_UPDATE_HELD)
            hs_put_bytes(out, &entries[i]->update->id, sizeof(hs_hash));
}

static void tell_peers(hs_swarm *swarm, const hs_update *about, const hs_link *except) {
    HS_EACH_PEER (swarm, peer) {
        if (peer != except && peer->instance != about->instance)
            hs_message_send(swarm, peer, false);
    }
}

static void forget_entry(hs_swarm *swarm, hs_round *round, hs_entry *entry) {
    set_state(swarm, entry, HS_UPDATE_DROPPED);
    for (size_t i = 0; i < round->count; i++)
        if (round->entries[i] == entry)
            round->entries[i] = round->entries[--round->count];
    hs_update_release(entry->update);
    free(entry);
}

void hs_gossip_kept(hs_swarm *swarm, const hs_job *job) {
    const hs_update *update = job->update;
    hs_entry *entry = job->history == swarm->history ? hs_entry_find(swarm, update->round, &update->id) : NULL;
    if (!entry)
        return;
    hs_round *round = hs_round_at(swarm, update->round);
    round->revised = round->summary_stale = swarm->marks_stale = true;
    if (job->refused) {
        hs_notice(swarm, true, "dropped the update of '%s' for round %u: %s", update->author.name, update->round,
                  job->refusal);
        if (job->stored) // a peer may have a good copy
            forget_entry(swarm, round, entry);
        else
            set_state(swarm, entry, HS_UPDATE_DROPPED);
        return;
    }
    set_state(swarm, entry, HS_UPDATE_HELD);
    if (update->instance == swarm->self.instance)
        begin_header(swarm, entry);
    else
        begin_have(swarm, update->round, &entry, 1);
    tell_peers(swarm, update, NULL);
}

// A header may open only the next round, or one that the peer itself has reached. So one update with a wild round
// cannot drag the swarm ahead.
static bool is_plausible(const hs_swarm *swarm, const hs_link *peer, uint32_t round) {
    return fits_window(swarm, round) && round <= HS_MAX(swarm->heard, hs_peer_top(peer));
}

static void report_bad_header(hs_swarm *swarm, hs_link *link, const hs_update *update) {
    const bool too_large = update->size > hs_body_limit(swarm->layout);
    const bool far_ahead = update->round >= hs_spec_rounds(swarm->spec) ||
                           update->round > (uint64_t)swarm->heard + swarm->spec->outer.window;
    if (link->reported_bad_header || !(too_large || far_ahead))
        return;
    link->reported_bad_header = true;
    hs_notice(swarm, true, "ignored the update of '%s' for round %u, from %s: it is %s; check that machine",
              update->author.name, update->round, link->label,
              too_large ? "larger than any update can be" : "far ahead of the run");
}

static void notice_clone(hs_swarm *swarm, const hs_update *update) {
    if (!hs_has_own_key(swarm, update))
        return;
    hs_notice(swarm, true,
              "another process signs with this node's key, so its folder must have been copied; this node has taken a "
              "new key and goes on. Start further machines with `hearsay join` and an empty folder");
    hs_take_new_key(swarm);
}

typedef struct {
    size_t count;
    bool lower_known, lower_held;
} rivals;

static rivals rivals_of(const hs_round *round, const hs_update *update) {
    rivals found = {0};
    for (size_t i = 0; round && i < round->count; i++) {
        const hs_entry *other = round->entries[i];
        if (!hs_update_same_author(other->update, update))
            continue;
        const bool lower = hs_hash_compare(&other->update->id, &update->id) < 0;
        found.count++;
        found.lower_known |= lower;
        found.lower_held |= lower && other->state == HS_UPDATE_HELD;
    }
    return found;
}

static hs_entry *accept_header(hs_swarm *swarm, const hs_link *from, hs_update *update) {
    const hs_round *round = hs_round_at(swarm, update->round);
    const rivals others = rivals_of(round, update);
    const bool first = !round;
    if ((round && round->count >= MOST_ENTRIES) || (others.count >= MOST_BY_ONE_AUTHOR && others.lower_known))
        return NULL;
    if (others.count == 1)
        hs_notice(swarm, true,
                  "'%s' signed two updates for round %u, and only one counts; its folder may have been copied",
                  update->author.name, update->round);
    notice_clone(swarm, update);
    hs_missing_hear(swarm, update);
    hs_entry *entry = add_entry(swarm, update);
    if (!entry || others.lower_held ||
        !hs_fetch_begin(swarm, &entry->fetch, entry->fetch.object, update->size, hs_chunk_count(update->size)))
        return entry;
    set_state(swarm, entry, HS_UPDATE_WANTED);
    if (first)
        begin_header(swarm, entry);
    else
        begin_naming(swarm, HS_SAY_HEARD, update->round, &update->id);
    tell_peers(swarm, update, from);
    return entry;
}

static void note_holder(hs_entry *entry, const hs_link *link) {
    if (entry && entry->state == HS_UPDATE_WANTED)
        hs_link_set_put(&entry->fetch.holders, link->slot, true);
}

bool hs_on_header(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    const hs_slice header = hs_get_bytes(fields);
    const bool held = hs_get_uint(fields, 1);
    if (!link->follows)
        return true;
    hs_update *update = hs_update_parse(header);
    if (!update)
        return false;
    hs_entry *entry = hs_entry_find(swarm, update->round, &update->id);
    const bool genuine = entry || hs_update_verify(update, &swarm->invite.run);
    if (!entry && genuine) {
        if (is_plausible(swarm, link, update->round) && update->size <= hs_body_limit(swarm->layout))
            entry = accept_header(swarm, link, update);
        else
            report_bad_header(swarm, link, update);
    }
    if (held)
        note_holder(entry, link);
    hs_update_release(update);
    return genuine;
}

// Asks only the first peer that names an id. If that fails, any peer that comes to have the body is asked.
bool hs_on_heard(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    const uint32_t round = (uint32_t)hs_get_uint(fields, UINT32_MAX);
    hs_hash id;
    hs_get_exact(fields, &id, sizeof id);
    uint32_t parts[2];
    memcpy(parts, &id, sizeof parts);
    uint32_t *asked = &swarm->headers_asked[parts[0] % HS_HEADERS_REMEMBERED];
    if (link->follows && *asked != parts[1] && !hs_entry_find(swarm, round, &id)) {
        begin_naming(swarm, HS_SAY_ASK_HEADER, round, &id);
        hs_message_send(swarm, link, false);
        *asked = parts[1];
    }
    return true;
}

bool hs_on_have(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    const uint32_t round = (uint32_t)hs_get_uint(fields, UINT32_MAX);
    if (hs_fields_left(fields) > MOST_ENTRIES)
        return false;
    while (link->follows && is_plausible(swarm, link, round) && hs_fields_left(fields)) {
        hs_hash id;
        hs_get_exact(fields, &id, sizeof id);
        hs_entry *entry = hs_entry_find(swarm, round, &id);
        note_holder(entry, link);
        if (entry)
            continue;
        begin_naming(swarm, HS_SAY_ASK_HEADER, round, &id);
        hs_message_send(swarm, link, false);
    }
    return true;
}

void hs_gossip_ask_have(hs_swarm *swarm, const hs_link *link, uint32_t from_round) {
    hs_put_uint(hs_message_begin(swarm, HS_SAY_ASK_HAVE, 1), from_round);
    hs_message_send(swarm, link, false);
}

bool hs_on_ask_have(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    const uint32_t from = (uint32_t)hs_get_uint(fields, UINT32_MAX);
    for (uint32_t number = HS_MAX(from, hs_settled(swarm)); number < swarm->heard; number++) {
        const hs_round *round = hs_round_at(swarm, number);
        begin_have(swarm, number, round->entries, round->count);
        hs_message_send(swarm, link, false);
    }
    return true;
}

bool hs_on_ask_header(hs_swarm *swarm, hs_link *link, hs_fields *fields) {
    const uint32_t round = (uint32_t)hs_get_uint(fields, UINT32_MAX);
    hs_hash id;
    hs_get_exact(fields, &id, sizeof id);
    const hs_entry *entry = hs_entry_find(swarm, round, &id);
    // Nobody may see this node's own header before it is on disk.
    if (entry && (entry->state == HS_UPDATE_HELD || entry->update->instance != swarm->self.instance)) {
        begin_header(swarm, entry);
        hs_message_send(swarm, link, false);
    }
    return true;
}
