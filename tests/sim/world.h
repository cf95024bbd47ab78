// A swarm in one thread: the real proto/ code on machines whose network, disk, clock and trainer are made up. All that
// happens follows from one seed.
//
//     world.c      the run, the queue of events, and the main loop
//     network.c    links
//     process.c    a node's life, from start to exit or crash
//     host.c       jobs and the disk
//     trainer.c    turns, data and checkpoints
//     faults.c     what happens to good nodes
//     broken.c     what broken members do
//     scenarios.c  which of these a seed gets, and what it must then achieve
//     scale.c      the traffic of a large swarm
//     checks.c     what must hold
//     keys.c       cheap signatures
#pragma once

#include "base/macros.h"
#include "base/random.h"
#include "proto/replica.h"
#include "proto/swarm.h"

#include <stdlib.h>

enum { SIM_MOST_ROUNDS = 128 };

typedef struct sim_world sim_world;
typedef struct sim_node sim_node;
typedef struct sim_event sim_event;
typedef struct sim_end sim_end;

struct sim_event {
    double at;
    uint64_t order;
    void (*happen)(sim_world *world, const sim_event *event);
    sim_node *node;
    uint64_t instance; // if not 0, the event is that process's: it waits while the process is frozen, and dies with it
    sim_end *end;      // it comes over a link to this end, so it waits while the path is cut
    double amount;
    struct sim_packet *packet; // freed after the event
};

typedef struct sim_packet {
    struct sim_packet *next;
    size_t size, sent;
    uint8_t data[];
} sim_packet;

typedef struct {
    hs_buffer header, body;
    uint32_t round;
    hs_hash id;
} sim_file;

typedef struct {
    sim_file *items;
    size_t count;
} sim_files;

// Only what was synced.
typedef struct {
    hs_seed seed;
    bool has_spec, has_state, has_checkpoint, has_revocation;
    uint8_t asset_chunks[16];
    hs_mark mark;
    int32_t *ledger;
    sim_files updates;
    hs_revocation revocation;
    hs_buffer addresses;
    hs_hash confirmed;
    uint64_t next_part;
    struct {
        hs_public_key author;
        uint32_t round, steps;
        size_t work;
    } checkpoint;
} sim_disk;

typedef enum {
    SIM_SOUND,
    SIM_GARBAGE,
    SIM_MALFORMED_BODY,
    SIM_OVERSIZED_BODY,
    SIM_HUGE_VALUES,
    SIM_FAR_ROUND,
    SIM_FALSE_TOKENS,
    SIM_TWO_UPDATES,
    SIM_WRONG_CHUNKS,
    SIM_DEFECTS
} sim_defect;

// All that a crash loses.
typedef struct {
    uint64_t instance;
    hs_swarm *swarm;
    double frozen_until, disk_hangs_until;
    bool advance_due;

    sim_end **ends;
    size_t end_count, next_sender;
    bool uploading;

    hs_job *jobs, *last_job;
    hs_replica replica;
    sim_files fetched_updates;
    uint8_t asset_chunks[16];
    uint32_t unstored_rounds;

    hs_pace pace, turn_pace; // the latest, and the one that the turn in hand was chosen by
    hs_progress progress;
    hs_turn turn;
    bool in_turn, has_reset, has_stepped;
    double idle_since;
    hs_hash base;
    size_t work, work_in[SIM_MOST_ROUNDS]; // names of the progress since the last update, and of that in each update
    uint64_t part, parts_left;
} sim_process;

struct sim_node {
    sim_world *world;
    size_t index;
    char host[28], address[32];
    hs_invite invite;
    const sim_node *bootstrap;
    bool listens, disk_has_hung, retired, finished, revoked;
    sim_defect defect;
    hs_update *bad_update; // the last that it signed on the side
    double step_seconds, job_seconds, latency, upload, clock_offset;
    sim_disk disk;
    sim_process process;

    hs_hash final_hash;
    hs_mark final_mark;
    bool confirmed;
    double idle_seconds, last_closed_at;
    uint32_t resyncs;
    size_t most_links;
};

// What a scenario promises beyond one final ledger.
typedef struct {
    bool no_resync, every_update_counts, distinct_data, no_idling, no_warnings;
    double steps_end_by; // when all whose disks work have closed the last round; 0 for any time
    const char *warning; // part of one that a sound node must give
} sim_promises;

typedef struct {
    hs_public_key author;
    hs_hash id;
    uint64_t tokens;
} sim_signed;

struct sim_world {
    uint64_t seed;
    const char *scenario;
    bool verbose, failed, warned;
    hs_random random;
    double now, tick;
    double calm_at; // the last fault is over; until a little later, finished nodes stay
    sim_event *events;
    size_t event_count, event_capacity;
    uint64_t next_order;

    hs_spec spec;
    hs_asset assets[2];
    hs_buffer spec_bytes;
    uint8_t *asset_bytes;
    hs_layout layout;
    hs_owner_key owner;
    uint32_t wait_for, store_every;
    bool fixed_data, has_copies, disks_rot;
    double round_seconds;

    sim_node *nodes;
    size_t node_count;
    double *cut_until; // by sender, then receiver
    sim_end **ends;    // by link id, less one
    size_t end_count;

    sim_promises promises;
    hs_buffer signed_in[SIM_MOST_ROUNDS]; // of sim_signed
    hs_buffer parts_used, work_sent;      // a flag each
    uint64_t tokens_before;               // that the founder trained alone
    uint64_t body_bytes_signed;
    void (*overhear)(const sim_node *sender, hs_slice message); // each message that arrives; may be NULL
};

// world.c
void sim_world_open(sim_world *world, uint64_t seed, size_t node_count, bool verbose);
// Fixes the spec, once the scenario has chosen it.
void sim_found(sim_world *world, bool large, bool with_assets);
void sim_run_for(sim_world *world, double seconds);
// To the end, which it checks.
void sim_run(sim_world *world);
void sim_world_close(sim_world *world);
void sim_after(sim_world *world, double delay, sim_event event);
void *sim_need(void *memory);
double sim_between(sim_world *world, double low, double high);
size_t sim_below(sim_world *world, size_t bound);
bool sim_chance(sim_world *world, double probability);
void sim_trace(const sim_node *node, const char *format, ...) HS_PRINTF(2);
void sim_fail(sim_world *world, const char *format, ...) HS_PRINTF(2);

// network.c
uint64_t sim_dial(void *context, const char *address);
void sim_send(void *context, uint64_t link, bool bulk, hs_slice message);
// Over one of the node's links, if it has any.
void sim_send_on_any(sim_node *node, size_t choice, hs_slice message);
void sim_trust(void *context, uint64_t link);
void sim_hang_up(void *context, uint64_t link);
// Peers of a machine that loses power are told nothing.
void sim_drop_links(sim_node *node, bool silently);
void sim_break_a_link(sim_node *node);
double *sim_cut_until(const sim_node *from, const sim_node *to);
double sim_path_opens_at(const sim_end *end);
void sim_network_close(sim_world *world);

// process.c
void sim_start(sim_node *node);
void sim_stop(sim_node *node, bool silently);
void sim_leave(sim_node *node);
// Has the swarm advance soon, as the host does after each batch of events.
void sim_wake(sim_node *node);
void sim_process_after(sim_node *node, double delay, void (*happen)(sim_world *, const sim_event *));

// host.c
void sim_submit(void *context, hs_job *job);
void sim_host_close(sim_node *node);
void sim_disk_found(sim_node *node, uint32_t rounds_alone);
void sim_disk_copy(sim_node *to, const sim_node *from);
void sim_disk_delete_state(sim_disk *disk);
void sim_disk_free(sim_disk *disk);

// trainer.c
void sim_trainer_wake(sim_node *node);
hs_buffer sim_body(const sim_world *world, uint64_t key, float scale);

// faults.c: each is planned for the time `at`, and is over `seconds` later.
void sim_plan_start(sim_node *node, double at);
void sim_plan_crash(sim_node *node, double at, double seconds);
void sim_plan_state_loss(sim_node *node, double at, double seconds);
void sim_plan_freeze(sim_node *node, double at, double seconds);
// Its jobs stop coming back, but its links stay alive.
void sim_plan_disk_hang(sim_node *node, double at, double seconds);
void sim_plan_clock_jump(sim_node *node, double at);
void sim_plan_link_loss(sim_node *node, double at);
void sim_plan_partition(sim_world *world, double at, double seconds, bool one_way);
// Between the nodes before this one and the rest.
void sim_plan_partition_before(sim_node *node, double at, double seconds);
void sim_plan_retirement(sim_node *node, double at);
void sim_plan_copy(sim_node *node, double at);
void sim_plan_revocation(sim_node *node, double at);

// broken.c
void sim_spoil_message(sim_node *node, sim_packet *packet);
void sim_spoil_update(sim_node *node, hs_buffer *body, uint64_t *tokens);
void sim_sign_extra(sim_node *node, uint32_t round);
// Serves a malformed body, which the real code never would. Returns whether the message asked for it.
bool sim_answer_for(sim_node *node, uint64_t link, const sim_packet *packet);
// Part of the warning that names the defect, or NULL if none is due.
const char *sim_defect_warning(sim_defect defect);

// scenarios.c
extern const sim_promises SIM_FLAWLESS;
void sim_choose_machines(sim_world *world, double round_seconds);
// This and the next return whether all was well.
bool sim_try_seed(uint64_t seed, bool verbose);

// scale.c
bool sim_try_scale(uint64_t seed, size_t node_count);

// checks.c
bool sim_is_judged(const sim_node *node);
void sim_check_kept(sim_node *node, const hs_update *update);
void sim_check_part(sim_node *node, uint64_t part);
void sim_check_notice(void *context, bool warning, const char *text);
void sim_check_end(sim_world *world);
