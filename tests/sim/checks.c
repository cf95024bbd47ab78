#include "proto/swarm/state.h"
#include "tests/sim/world.h"

#include <stdio.h>

static const double MOST_IDLE_SHARE = 0.01;

bool sim_is_judged(const sim_node *node) {
    return !node->retired && !node->revoked && !node->defect;
}

// An update exists once its author has it on disk: no peer hears of it before.
void sim_check_kept(sim_node *node, const hs_update *update) {
    sim_world *world = node->world;
    if (update->instance != node->process.instance)
        return;
    const uint64_t most = hs_spec_round_tokens(&world->spec, update->round);
    const sim_signed made = {update->author.node, update->id, HS_MIN(update->tokens, most)};
    hs_buffer *earlier = &world->signed_in[update->round];
    for (size_t at = 0; at < earlier->size; at += sizeof made) {
        const sim_signed *other = (const sim_signed *)(earlier->data + at);
        if (hs_hash_equal(&other->id, &made.id))
            return;
        if (memcmp(&other->author, &made.author, sizeof made.author) == 0 && !world->has_copies && !node->defect)
            sim_fail(world, "%s signed round %u twice", node->host, update->round);
    }
    hs_buffer_append(earlier, &made, sizeof made);
    world->body_bytes_signed += update->size;
    if (world->work_sent.data[node->process.work_in[update->round]]++ && !world->has_copies && !node->defect)
        sim_fail(world, "%s sent the same progress twice, in round %u", node->host, update->round);
}

void sim_check_part(sim_node *node, uint64_t part) {
    sim_world *world = node->world;
    if (!world->promises.distinct_data)
        return;
    while (world->parts_used.size <= part)
        hs_buffer_append(&world->parts_used, "", 1);
    if (world->parts_used.data[part]++)
        sim_fail(world, "%s trained on part %llu, as another node did", node->host, (unsigned long long)part);
}

// A node that was restarted may have come back out of this one's sight, or too late.
static void check_missing(const sim_node *node, const char *text) {
    if (node->world->promises.no_warnings && !node->world->calm_at)
        sim_fail(node->world, "nothing failed, and %s warned: %s", node->host, text);
    HS_EACH_PEER (node->process.swarm, peer) {
        char named[sizeof peer->label + 16];
        snprintf(named, sizeof named, "%s in round", peer->label);
        if (strstr(text, named))
            sim_fail(node->world, "%s is linked to %s, and warned: %s", node->host, peer->label, text);
    }
}

void sim_check_notice(void *context, bool warning, const char *text) {
    const sim_node *node = context;
    sim_world *world = node->world;
    sim_trace(node, "%s: %s", warning ? "warns" : "says", text);
    if (world->promises.warning && sim_is_judged(node) && strstr(text, world->promises.warning))
        world->warned = true;
    // Which node starts first is chance, and so is who listens.
    const bool is_chance = strstr(text, "cannot reach") || strstr(text, "only one member");
    if (strstr(text, "missing at the end"))
        check_missing(node, text);
    else if (warning && world->promises.no_warnings && !is_chance)
        sim_fail(world, "%s warned: %s", node->host, text);
}

static void describe(sim_node *node) {
    hs_swarm *swarm = node->process.swarm;
    if (!swarm)
        return;
    sim_trace(node, "phase %d, ledger %d, settled %u, entered %u, heard %u, trainer at %u+%u, may close below %u",
              swarm->view.phase, swarm->ledger, hs_settled(swarm), swarm->entered, swarm->heard, swarm->progress.round,
              swarm->progress.steps, swarm->view.pace.close_below);
    HS_EACH_PEER (swarm, peer) {
        sim_trace(node, "  %s: follows %d, whole %d, top %u, unfinished %d, %zu chunks asked", peer->host,
                  peer->follows, peer->status.whole, hs_peer_top(peer), (int)peer->status.unfinished,
                  peer->asked_count);
    }
}

static uint64_t tokens_signed(const sim_world *world) {
    uint64_t tokens = world->tokens_before;
    for (const hs_buffer *round = world->signed_in; round < world->signed_in + SIM_MOST_ROUNDS; round++)
        for (size_t at = 0; at < round->size; at += sizeof(sim_signed))
            tokens += ((const sim_signed *)(round->data + at))->tokens;
    return tokens;
}

static void check_node(sim_world *world, const sim_node *node, const sim_node *first) {
    const sim_promises *promises = &world->promises;
    const uint32_t rounds = hs_spec_rounds(&world->spec);
    if (!node->finished)
        sim_fail(world, "%s has stalled", node->host);
    if (!hs_hash_equal(&node->final_hash, &first->final_hash) || node->final_mark.round != rounds)
        sim_fail(world, "%s and %s ended with different ledgers", first->host, node->host);
    if (promises->no_resync && node->resyncs)
        sim_fail(world, "%s had to resynchronise", node->host);
    if (promises->no_warnings && !node->confirmed)
        sim_fail(world, "%s ended unconfirmed", node->host);
    if (promises->every_update_counts && node->final_mark.tokens != tokens_signed(world))
        sim_fail(world, "%s ended with %llu of the %llu tokens signed", node->host,
                 (unsigned long long)node->final_mark.tokens, (unsigned long long)tokens_signed(world));
    if (promises->steps_end_by && !node->disk_has_hung &&
        (!node->last_closed_at || node->last_closed_at > promises->steps_end_by))
        sim_fail(world, "%s closed its last round at %.1f s, and not by %.1f s", node->host, node->last_closed_at,
                 promises->steps_end_by);
    if (promises->no_idling && world->spec.outer.sync == HS_SYNC_OVERLAP &&
        node->idle_seconds > MOST_IDLE_SHARE * rounds * world->round_seconds)
        sim_fail(world, "%s was idle for %.2f s", node->host, node->idle_seconds);
}

void sim_check_end(sim_world *world) {
    const sim_node *first = NULL;
    for (sim_node *node = world->nodes; node < world->nodes + world->node_count; node++) {
        describe(node);
        if (node->revoked && !node->retired)
            sim_fail(world, "%s was not stopped by its revocation", node->host);
        if (!sim_is_judged(node))
            continue;
        first = first ? first : node;
        check_node(world, node, first);
    }
    if (world->promises.warning && !world->warned)
        sim_fail(world, "nobody said \"%s\"", world->promises.warning);
}
