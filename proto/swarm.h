// One node's part in the protocol (docs/protocol.md), as a state machine: events and the time go in, actions come out.
// The host reports events, then calls hs_swarm_advance; it also calls that every HS_SWARM_TICK seconds.
#pragma once

#include "proto/job.h"
#include "proto/pace.h"

#define HS_SWARM_TICK 0.02

enum { HS_ADDRESS_SIZE = 264, HS_BINDING_SIZE = 64, HS_USUAL_MOST_LINKS = 16, HS_MOST_LINKS = 256 };

typedef struct hs_swarm hs_swarm;

// None of these may call back into the swarm.
typedef struct {
    void *context;
    // Returns the new link's id, or 0. The link is then reported as opened or closed.
    uint64_t (*dial)(void *context, const char *address);
    // Control messages overtake bulk ones; each kind keeps its order.
    void (*send)(void *context, uint64_t link, bool bulk, hs_slice message);
    void (*trust)(void *context, uint64_t link);
    void (*hang_up)(void *context, uint64_t link);
    // The job comes back through hs_swarm_job_done.
    void (*submit)(void *context, hs_job *job);
    void (*notice)(void *context, bool warning, const char *text);
} hs_swarm_actions;

typedef struct {
    hs_invite invite;
    hs_seed seed;      // of this node's key
    uint64_t instance; // random, not 0, and new for each process
    hs_slice spec;     // empty for a joiner that has yet to get it
    // How others reach this node: by `announce`; failing that, at `listen_port` (0: not at all) of the host that they
    // see, or of `listen_host` if that is not NULL.
    const char *announce, *listen_host;
    uint16_t listen_port;
    uint32_t wait_for;
    bool guest;        // only trades revocations
    hs_hash confirmed; // a final digest that a peer showed when the node last ran, or zero
} hs_swarm_options;

// Returns NULL if out of memory.
hs_swarm *hs_swarm_open(const hs_swarm_options *options, const hs_swarm_actions *actions, double now);
// Jobs that have not come back are the host's to free.
void hs_swarm_close(hs_swarm *swarm);

// Failures to reach an address that the user `named` are reported, and it is never forgotten.
void hs_swarm_add_address(hs_swarm *swarm, const char *address, bool named);
// Ignores a revocation that the owner did not sign.
void hs_swarm_revoke(hs_swarm *swarm, const hs_revocation *revocation);
bool hs_swarm_is_revoked(const hs_swarm *swarm, const char *name);

void hs_swarm_link_opened(hs_swarm *swarm, uint64_t id, bool dialled, const uint8_t *binding, const char *host);
// `refused`: the other end is a node of another run or version, so trying again will not help.
void hs_swarm_link_closed(hs_swarm *swarm, uint64_t id, bool refused, const char *why);
void hs_swarm_link_progressed(hs_swarm *swarm, uint64_t id, bool bulk);
void hs_swarm_receive(hs_swarm *swarm, uint64_t id, hs_slice message);
// Takes the job.
void hs_swarm_job_done(hs_swarm *swarm, hs_job *job);
// Takes the draft of an update made on `history`. Call it before reporting progress in the next round.
void hs_swarm_publish(hs_swarm *swarm, uint64_t history, hs_update *draft);
// In place of that, from a node with no links, whose trainer has settled a round in the replica itself.
void hs_swarm_settle_alone(hs_swarm *swarm, const hs_mark *settled);
void hs_swarm_report(hs_swarm *swarm, const hs_progress *progress);
// Tells peers that this node is going, and hangs up on them.
void hs_swarm_leave(hs_swarm *swarm);

// `now` is in seconds. A jump counts for little, since a process that was frozen has not seen its peers fall silent.
// Returns false once the node cannot go on.
bool hs_swarm_advance(hs_swarm *swarm, double now, hs_error *err);

typedef enum {
    HS_PHASE_CONNECTING, // for the spec
    HS_PHASE_ASSETS,
    HS_PHASE_STATE,   // fetching it from peers
    HS_PHASE_WAITING, // for the stored state, the trainer, or --wait-for
    HS_PHASE_TRAINING,
    HS_PHASE_FINISHING,
    HS_PHASE_DONE, // the node may leave
} hs_phase;

typedef struct {
    hs_phase phase;
    hs_pace pace;
    hs_mark top;    // after every update held
    uint32_t peers; // live members, linked or not
    uint32_t links;
    uint32_t missing;     // peers that were lost with no goodbye, and have not come back
    double fetched;       // the share of the assets or state that is in, during those phases
    double round_seconds; // 0 until measured
    uint64_t next_part;
    bool confirmed;          // a peer has shown the final digest, or there was no other recent author
    bool revocations_traded; // a peer has sent its revocations, and they include all of this node's
    char address[HS_ADDRESS_SIZE];
} hs_swarm_view;

// As of the last hs_swarm_advance.
const hs_swarm_view *hs_swarm_view_of(const hs_swarm *swarm);

typedef enum { HS_PEER_JOINING, HS_PEER_AGREES, HS_PEER_CATCHING_UP, HS_PEER_FORKED } hs_agreement;

typedef struct {
    uint64_t instance;
    char name[HS_NAME_SIZE], address[HS_ADDRESS_SIZE];
    uint32_t round;
    double tokens_per_second, round_trip;
    hs_agreement agreement;
} hs_peer_view;

// The linked peers. Returns how many of at most `capacity` were written.
size_t hs_swarm_peers(const hs_swarm *swarm, hs_peer_view *peers, size_t capacity);
// Appends the addresses worth trying after a restart, a line each.
void hs_swarm_addresses(const hs_swarm *swarm, hs_buffer *lines);
