// The inside of hs_swarm, shared by the files of this folder:
//
//     swarm.c      events in, and the order in which the parts advance
//     links.c      who a link is, and whether it is alive
//     revoked.c    revocations
//     roster.c     who is in the swarm
//     dialler.c    whom to link to
//     gossip.c     which updates there are
//     transfer.c   moving chunks
//     agreement.c  comparing histories
//     joining.c    getting the spec, assets and a ledger
//     manifest.c   agreeing on the hashes of a ledger being fetched
//     rounds.c     when rounds close, are entered and settle
//     ending.c     when the run is over
//     missing.c    who has vanished
//     deal.c       claims on the data
#pragma once

#include "base/macros.h"
#include "base/random.h"
#include "proto/claims.h"
#include "proto/ledger.h"
#include "proto/swarm.h"

typedef enum {
    HS_SAY_HELLO,
    HS_SAY_BYE,
    HS_SAY_REVOKED,
    HS_SAY_PING,
    HS_SAY_PONG,
    HS_SAY_SPEC,
    HS_SAY_MEMBERS,
    HS_SAY_CLAIMS,
    HS_SAY_STATUS,
    HS_SAY_HEADER,
    HS_SAY_HEARD,
    HS_SAY_HAVE,
    HS_SAY_ASK_HAVE,
    HS_SAY_ASK_HEADER,
    HS_SAY_WANT,
    HS_SAY_CHUNK,
    HS_SAY_LACK,
    HS_SAY_ASK_MANIFEST,
    HS_SAY_MANIFEST,
} hs_say;

typedef enum { HS_BYE_LEAVING, HS_BYE_SPARE, HS_BYE_NOT_INVITED, HS_BYE_FAULT } hs_bye;

enum {
    HS_LINK_SLOTS = 2 * HS_MOST_LINKS, // strangers too
    HS_MOST_ASKED = 64,
    HS_MOST_MEMBERS = 2 * HS_MOST_AUTHORS,
    HS_MOST_REVOCATIONS = 1024,
    HS_MOST_SHUNNED = 16,
    HS_MOST_MISSING = 64,
    HS_HOST_SIZE = 64,
    HS_HEADERS_REMEMBERED = 4096,
};
#define HS_NO_ROUND UINT32_MAX

// A set of links, by slot.
typedef struct {
    uint64_t words[HS_LINK_SLOTS / 64];
} hs_link_set;

typedef enum { HS_FETCH_UPDATE, HS_FETCH_ASSET, HS_FETCH_BAND } hs_fetch_kind;
typedef enum { HS_CHUNK_MISSING, HS_CHUNK_ASKED, HS_CHUNK_WRITING, HS_CHUNK_DONE } hs_chunk_state;

// What a chunk is part of: an update (round, id), an asset (index, zero), or the ledger at a mark (round, digest).
typedef struct {
    hs_fetch_kind kind;
    uint32_t number;
    hs_hash key;
} hs_object;

typedef struct {
    hs_object object;
    uint64_t size;   // unused for the ledger
    uint8_t *chunks; // an hs_chunk_state each; NULL when nothing is being fetched
    size_t count, done, first_missing;
    hs_link_set holders;
} hs_fetch;

typedef struct {
    hs_fetch *fetch;
    uint32_t chunk;
    size_t bytes;
    double at;
} hs_request;

typedef struct {
    bool has_assets, whole, done;
    uint32_t entered;
    uint32_t unfinished; // the oldest round whose updates are still on their way to it, or past it; or HS_NO_ROUND
    size_t mark_count;   // 0 without a history; the first is the settled one
    hs_mark marks[HS_MOST_OPEN_ROUNDS + 1];
} hs_status;

typedef enum { HS_MANIFEST_UNASKED, HS_MANIFEST_ASKED, HS_MANIFEST_GIVEN, HS_MANIFEST_LACKED } hs_manifest_state;

typedef struct {
    uint64_t id, instance;
    size_t slot;
    bool dialled, admitted, closed, guest, needs_spec;
    bool leaving; // it has said so
    bool reported_bad_header;
    uint8_t binding[HS_BINDING_SIZE];
    hs_public_key key; // as last seen, in its hello or its updates
    char host[HS_HOST_SIZE], name[HS_NAME_SIZE], label[HS_NAME_SIZE + 72];
    double opened_at, heard_at, pinged_at, round_trip, tokens_per_second;

    bool has_status;
    hs_status status;
    bool follows; // its history and ours agree on every round that either has settled
    double beats_us_since, ask_have_at, ask_have_wait;

    hs_request asked[HS_MOST_ASKED];
    size_t asked_count, asked_bytes, window;
    double bulk_at;
    bool stalled;   // it left requests unanswered, and has sent no chunk since
    size_t serving; // its requests that are with the host
    hs_manifest_state manifest;
    double owes_manifest_since; // 0 if it has answered since it was last asked
    hs_buffer offered_manifest;
} hs_link;

typedef enum { HS_MEMBER_JOINING, HS_MEMBER_WAITING, HS_MEMBER_TRAINING, HS_MEMBER_GONE } hs_member_state;

typedef struct {
    uint64_t instance, sequence;
    hs_member_state state;
    uint32_t from_round; // it means to sign every round from this one
    char address[HS_ADDRESS_SIZE];
    double news_at;
    bool unreachable; // from here
} hs_member;

typedef struct {
    char address[HS_ADDRESS_SIZE];
    uint64_t instance; // last known to be there, or 0
    uint64_t link;     // while it is being dialled or greeted
    bool named, tried, refused, only_testing;
    uint32_t failures;
    uint32_t times_full; // in a row
    double due_at, complained_at;
} hs_contact;

typedef enum { HS_UPDATE_WANTED, HS_UPDATE_CHECKING, HS_UPDATE_HELD, HS_UPDATE_DROPPED } hs_update_state;

typedef struct {
    hs_update *update;
    hs_update_state state;
    hs_fetch fetch;
    double heard_at;
    bool scale_reported;
} hs_entry;

typedef struct {
    hs_entry **entries;
    size_t count, pending; // pending: wanted or being checked
    hs_round_summary summary;
    bool summary_stale;
    bool revised;     // its updates have changed since it was entered
    double closed_at; // when this node went past it, or 0
} hs_round;

typedef enum {
    HS_LEDGER_NONE,
    HS_LEDGER_LOADING,
    HS_LEDGER_PARTIAL,
    HS_LEDGER_STORING,
    HS_LEDGER_WHOLE
} hs_ledger_state;

typedef struct {
    hs_revocation signed_name;
    bool echoed; // a peer has sent it
} hs_known_revocation;

typedef struct {
    uint64_t instance;
    hs_public_key key;
    uint32_t round; // that the swarm was training when it was lost
    char name[HS_NAME_SIZE], host[HS_HOST_SIZE];
} hs_missing_peer;

struct hs_swarm {
    hs_swarm_actions act;
    hs_invite invite;
    hs_key key;
    hs_credential credential;
    bool guest;
    hs_random random;
    double now, host_now; // `now` starts above 0, which stands for "never"
    hs_buffer message;
    size_t jobs_out, writes_out, enters_out; // with the host
    double host_moved_at;
    bool failed;
    hs_error failure;
    hs_swarm_view view;

    hs_link *links[HS_LINK_SLOTS];
    size_t link_count;
    hs_link_set used_slots;
    struct {
        uint64_t instance;
        double until;
    } shunned[HS_MOST_SHUNNED];
    size_t next_shunned;
    hs_known_revocation *revocations;
    size_t revocation_count;

    hs_member self, *members; // in order of instance
    size_t member_count;
    uint16_t listen_port;
    int address_rank;
    hs_contact *contacts;
    size_t contact_count;
    double dial_at, lone_host_since;
    bool lone_host_reported;

    hs_buffer spec_bytes;
    const hs_spec *spec; // NULL until adopted
    const hs_layout *layout;
    hs_fetch *assets;
    size_t asset_count;
    bool has_assets;

    hs_ledger_state ledger;
    uint64_t history;
    bool has_stored_state;
    double whole_at, source_seen_at;
    hs_fetch bands;
    hs_buffer manifest; // of bands.object, once agreed
    bool asking_for_manifest;
    double manifest_due_at; // when to ask again

    hs_mark marks[HS_MOST_OPEN_ROUNDS + 1]; // marks[i] is after settled + i rounds, up to `heard`
    hs_round rounds[HS_MOST_OPEN_ROUNDS];   // a ring
    bool marks_stale;
    uint32_t headers_asked[HS_HEADERS_REMEMBERED]; // a hash table of parts of ids, which forgets on a clash
    uint32_t heard, entering, entered; // rounds below `entering` have gone to the host; below `entered`, come back
    uint32_t first_unsigned, own_unentered;
    uint64_t version;
    hs_status told;
    double told_at;

    hs_progress progress;
    uint32_t wait_for;
    bool caught_up, started;
    double round_began_at, heard_rose_at, hurry_at;
    double bulk_bytes, bulk_seconds; // fading sums, for the rate of the links

    hs_hash confirmed;
    double done_at, served_at;
    hs_missing_peer missing[HS_MOST_MISSING]; // the latest, in order of loss
    size_t missing_count;
    bool missing_reported;

    hs_claims claims;
    bool claims_changed;
    hs_claim own_claims[HS_CLAIMS_AHEAD];
    double claimed_at[HS_CLAIMS_AHEAD];
    uint64_t claims_made;
};

static inline bool hs_link_set_has(const hs_link_set *set, size_t slot) {
    return set->words[slot / 64] >> (slot % 64) & 1;
}

static inline void hs_link_set_put(hs_link_set *set, size_t slot, bool member) {
    set->words[slot / 64] = (set->words[slot / 64] & ~(UINT64_C(1) << slot % 64)) | (uint64_t)member << slot % 64;
}

// A peer is a live link to a member.
static inline bool hs_is_peer(const hs_link *link) {
    return link->admitted && !link->closed && !link->guest;
}

// Closed links stay in the list until the next advance, so the body may close any.
#define HS_EACH_PEER(swarm, peer)                                                                          \
    for (hs_link *const *at_ = (swarm)->links, *(peer); at_ < (swarm)->links + (swarm)->link_count; at_++) \
        if (hs_is_peer((peer) = *at_))

static inline uint32_t hs_settled(const hs_swarm *swarm) {
    return swarm->marks[0].round;
}

static inline bool hs_has_own_key(const hs_swarm *swarm, const hs_update *update) {
    return memcmp(&update->author.node, &swarm->key.public_key, sizeof(hs_public_key)) == 0;
}

static inline bool hs_has_history(const hs_swarm *swarm) {
    return swarm->ledger >= HS_LEDGER_PARTIAL;
}

// NULL unless the round is open and someone has closed it.
static inline hs_round *hs_round_at(hs_swarm *swarm, uint32_t round) {
    return round >= hs_settled(swarm) && round < swarm->heard ? &swarm->rounds[round % HS_MOST_OPEN_ROUNDS] : NULL;
}

// A message's handler returns false if it is malformed.
typedef bool hs_handler(hs_swarm *swarm, hs_link *link, hs_fields *fields);

// swarm.c
hs_buffer *hs_message_begin(hs_swarm *swarm, hs_say say, size_t fields);
void hs_message_send(hs_swarm *swarm, const hs_link *link, bool bulk);
void hs_message_flood(hs_swarm *swarm, const hs_link *except);
void hs_notice(hs_swarm *swarm, bool warning, const char *format, ...) HS_PRINTF(3);
// Takes what the job holds.
void hs_submit(hs_swarm *swarm, hs_job job);
// Whether a job has taken so long that peers should go on without this node.
bool hs_host_is_stuck(const hs_swarm *swarm);
// Ends the node if `got` is false, and returns it.
bool hs_need_memory(hs_swarm *swarm, bool got);
void hs_take_new_key(hs_swarm *swarm);

// links.c
hs_handler hs_on_hello, hs_on_bye, hs_on_ping, hs_on_pong;
hs_link *hs_link_find(const hs_swarm *swarm, uint64_t id);
hs_link *hs_link_to(const hs_swarm *swarm, uint64_t instance);
size_t hs_peer_count(const hs_swarm *swarm);
double hs_longest_round_trip(const hs_swarm *swarm);
void hs_link_drop(hs_swarm *swarm, hs_link *link, hs_bye reason, const char *why);
// Drops a peer that serves wrong data, and keeps it away for a while.
void hs_link_shun(hs_swarm *swarm, hs_link *link);
bool hs_is_shunned(const hs_swarm *swarm, uint64_t instance);
void hs_link_free(hs_link *link);
void hs_links_advance(hs_swarm *swarm);

// revoked.c
hs_handler hs_on_revoked;
void hs_revoked_greet(hs_swarm *swarm, const hs_link *link);
// If the link's invite is revoked, shows it the proof, drops it and returns true.
bool hs_revoked_turn_away(hs_swarm *swarm, hs_link *link);

// roster.c
hs_handler hs_on_members;
void hs_roster_begin(hs_swarm *swarm, const hs_swarm_options *options);
void hs_roster_greet(hs_swarm *swarm, const hs_link *link);
void hs_roster_suspect(hs_swarm *swarm, uint64_t instance);
void hs_roster_set_state(hs_swarm *swarm, hs_member_state state, uint32_t from_round);
void hs_roster_seen_as(hs_swarm *swarm, const hs_link *link, const char *seen_as);
hs_member *hs_member_find(const hs_swarm *swarm, uint64_t instance);
bool hs_member_is_live(const hs_swarm *swarm, const hs_member *member);
bool hs_instance_is_live(const hs_swarm *swarm, uint64_t instance);
void hs_roster_advance(hs_swarm *swarm);

// dialler.c
hs_contact *hs_dialler_learn(hs_swarm *swarm, const char *address, uint64_t instance);
hs_contact *hs_dialler_contact_of(const hs_swarm *swarm, uint64_t link);
void hs_dialler_answered(hs_swarm *swarm, uint64_t link, uint64_t instance, bool had_room);
void hs_dialler_failed(hs_swarm *swarm, uint64_t link, bool refused, const char *why);
// Whether this node has no other way into that address's swarm, since referrals have had time and led nowhere.
bool hs_dialler_is_shut_out(const hs_swarm *swarm, const hs_contact *contact);
// Whether an address has yet to answer its first call.
bool hs_dialler_is_starting(const hs_swarm *swarm);
void hs_dialler_advance(hs_swarm *swarm);

// gossip.c
hs_handler hs_on_header, hs_on_heard, hs_on_have, hs_on_ask_have, hs_on_ask_header;
hs_entry *hs_entry_find(hs_swarm *swarm, uint32_t number, const hs_hash *id);
// Adds an update that has its body, to be checked. Returns false if its round is not open.
bool hs_gossip_add_whole(hs_swarm *swarm, hs_update *update, bool stored);
void hs_gossip_body_in(hs_swarm *swarm, hs_entry *entry, bool stored);
void hs_gossip_kept(hs_swarm *swarm, const hs_job *job);
void hs_gossip_ask_have(hs_swarm *swarm, const hs_link *link, uint32_t from_round);
bool hs_round_is_arriving(const hs_swarm *swarm, const hs_round *round);
// HS_NO_ROUND if none is.
uint32_t hs_oldest_arriving(hs_swarm *swarm);
bool hs_round_chosen(hs_swarm *swarm, const hs_round *round, hs_update_set *chosen);
void hs_round_clear(hs_swarm *swarm, hs_round *round);

// transfer.c
hs_handler hs_on_want, hs_on_chunk, hs_on_lack;
bool hs_fetch_begin(hs_swarm *swarm, hs_fetch *fetch, hs_object object, uint64_t size, size_t count);
// Takes back the requests that are out.
void hs_fetch_recall(hs_swarm *swarm, hs_fetch *fetch);
void hs_fetch_end(hs_swarm *swarm, hs_fetch *fetch);
bool hs_fetch_has_holder(const hs_fetch *fetch);
void hs_put_object(hs_buffer *out, const hs_object *object);
void hs_get_object(hs_fields *fields, hs_object *object);
bool hs_object_equal(const hs_object *a, const hs_object *b);
void hs_transfer_forget(hs_swarm *swarm, hs_link *link);
// Hands a peer's request to the host, unless it has too many there.
void hs_transfer_serve(hs_swarm *swarm, hs_link *link, hs_job job);
void hs_transfer_served(hs_swarm *swarm, const hs_job *job);
void hs_transfer_written(hs_swarm *swarm, const hs_job *job);
void hs_transfer_advance(hs_swarm *swarm, double elapsed);

// agreement.c
hs_handler hs_on_status;
// The mark after `round` rounds, which must not be before the settled ones.
const hs_mark *hs_own_mark(const hs_swarm *swarm, uint32_t round);
const hs_mark *hs_peer_mark(const hs_link *peer, uint32_t round);
bool hs_peer_agrees_at(const hs_swarm *swarm, const hs_link *peer, uint32_t round);
// One past the last round that the peer has heard of.
uint32_t hs_peer_top(const hs_link *peer);
void hs_agreement_greet(hs_swarm *swarm, const hs_link *link);
void hs_agreement_advance(hs_swarm *swarm);
void hs_agreement_tell(hs_swarm *swarm, uint32_t unfinished);

// joining.c
hs_handler hs_on_spec;
void hs_joining_adopt(hs_swarm *swarm, hs_slice spec);
void hs_joining_greet(hs_swarm *swarm, hs_link *link);
// Gives up the ledger in memory, and fetches this peer's.
void hs_joining_follow(hs_swarm *swarm, const hs_link *peer);
void hs_joining_job_done(hs_swarm *swarm, const hs_job *job);
void hs_joining_advance(hs_swarm *swarm);

// manifest.c
hs_handler hs_on_ask_manifest, hs_on_manifest;
// The ledger can no longer be had at the mark that it is being fetched at.
void hs_manifest_renew(hs_swarm *swarm);
void hs_manifest_made(hs_swarm *swarm, const hs_job *job);
void hs_manifest_advance(hs_swarm *swarm);

// rounds.c
void hs_rounds_begin(hs_swarm *swarm, const hs_mark *settled);
void hs_rounds_hear(hs_swarm *swarm, uint32_t round);
void hs_rounds_entered(hs_swarm *swarm, const hs_job *job);
// As measured or, until two rounds have closed, at this node's own speed; 0 before its first step.
double hs_round_seconds(const hs_swarm *swarm);
bool hs_trainer_is_ready(const hs_swarm *swarm);
// Returns the status's `unfinished`.
uint32_t hs_rounds_advance(hs_swarm *swarm);

// ending.c
void hs_ending_hear(hs_swarm *swarm, const hs_link *peer);
void hs_ending_advance(hs_swarm *swarm);

// missing.c
void hs_missing_add(hs_swarm *swarm, const hs_link *link);
void hs_missing_greet(hs_swarm *swarm, const hs_link *link);
void hs_missing_hear(hs_swarm *swarm, const hs_update *update);
void hs_missing_advance(hs_swarm *swarm);

// deal.c
hs_handler hs_on_claims;
void hs_deal_greet(hs_swarm *swarm, const hs_link *link);
void hs_deal_advance(hs_swarm *swarm);
