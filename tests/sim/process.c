#include "tests/sim/world.h"

static const double WAKE_AFTER = 0.002, SAVE_EVERY = 1;
// After the last fault, for the longest pause between two calls to an address to pass.
static const double STAY_FOR = 20;

void sim_process_after(sim_node *node, double delay, void (*happen)(sim_world *, const sim_event *)) {
    sim_after(node->world, delay, (sim_event){.happen = happen, .node = node, .instance = node->process.instance});
}

static void finish(sim_node *node, const hs_swarm_view *view) {
    hs_error err;
    if (!hs_ledger_hash(node->process.replica.ledger, NULL, &node->final_hash, &err))
        abort();
    node->final_mark = hs_replica_top(&node->process.replica);
    node->confirmed = view->confirmed;
    node->finished = true;
    sim_trace(node, "finishes with %llu tokens, digest %.8s%s", (unsigned long long)node->final_mark.tokens,
              hs_hash_hex(&node->final_mark.digest).text, view->confirmed ? "" : ", unconfirmed");
    if (!hs_hash_equal(&node->final_mark.digest, &view->top.digest))
        sim_fail(node->world, "%s's ledger does not hold the updates that it told its peers of", node->host);
    sim_leave(node);
}

static void advance(sim_node *node) {
    sim_world *world = node->world;
    hs_error err;
    if (!hs_swarm_advance(node->process.swarm, world->now + node->clock_offset, &err)) {
        sim_trace(node, "exits: %s", err.message);
        if (sim_is_judged(node))
            sim_fail(world, "%s gave up: %s", node->host, err.message);
        node->retired = true;
        sim_leave(node);
        return;
    }
    const hs_swarm_view *view = hs_swarm_view_of(node->process.swarm);
    const hs_pace *before = &node->process.pace;
    if (view->pace.entered != before->entered || view->pace.settled != before->settled)
        sim_trace(node, "has settled %u, entered %u, heard %u; top %.8s", view->pace.settled, view->pace.entered,
                  view->pace.heard, hs_hash_hex(&view->top.digest).text);
    if (view->phase == HS_PHASE_STATE && node == world->nodes && world->promises.no_resync)
        sim_fail(world, "the founder says that it fetches the state");
    node->process.pace = view->pace;
    node->most_links = HS_MAX(node->most_links, view->links);
    if (view->confirmed)
        node->disk.confirmed = view->top.digest;
    if (view->phase == HS_PHASE_DONE && !node->defect && (!world->calm_at || world->now > world->calm_at + STAY_FOR))
        finish(node, view);
    else
        sim_trainer_wake(node);
}

static void on_wake(sim_world *world, const sim_event *event) {
    (void)world;
    event->node->process.advance_due = false;
    advance(event->node);
}

void sim_wake(sim_node *node) {
    if (!node->process.advance_due)
        sim_process_after(node, WAKE_AFTER, on_wake);
    node->process.advance_due = true;
}

static void on_tick(sim_world *world, const sim_event *event) {
    sim_process_after(event->node, world->tick, on_tick);
    advance(event->node);
}

static void save(sim_world *world, const sim_event *event) {
    (void)world;
    sim_node *node = event->node;
    node->disk.addresses.size = 0;
    hs_swarm_addresses(node->process.swarm, &node->disk.addresses);
    node->disk.next_part = HS_MAX(node->disk.next_part, hs_swarm_view_of(node->process.swarm)->next_part);
    sim_process_after(node, SAVE_EVERY, save);
}

static void add_saved_addresses(sim_node *node) {
    for (size_t at = 0, length; at < node->disk.addresses.size; at += length + 1) {
        const char *line = (const char *)node->disk.addresses.data + at;
        char address[HS_ADDRESS_SIZE] = "";
        length = strcspn(line, "\n");
        hs_swarm_add_address(node->process.swarm, memcpy(address, line, length), false);
    }
}

void sim_start(sim_node *node) {
    sim_world *world = node->world;
    sim_process *process = &node->process;
    if (process->swarm || node->retired)
        return;
    *process = (sim_process){.instance = hs_random_next(&world->random) | 1};
    sim_trace(node, "starts");
    const hs_swarm_options options = {.invite = node->invite,
                                      .seed = node->disk.seed,
                                      .instance = process->instance,
                                      .spec = node->disk.has_spec ? hs_buffer_slice(&world->spec_bytes) : (hs_slice){0},
                                      .listen_port = node->listens,
                                      .wait_for = world->wait_for,
                                      .confirmed = node->disk.confirmed};
    const hs_swarm_actions actions = {node, sim_dial, sim_send, sim_trust, sim_hang_up, sim_submit, sim_check_notice};
    process->swarm = sim_need(hs_swarm_open(&options, &actions, world->now + node->clock_offset));
    if (node->bootstrap)
        hs_swarm_add_address(process->swarm, node->bootstrap->address, true);
    if (node->bootstrap && node->index % 2)
        hs_swarm_add_address(process->swarm, "mistyped:1", true);
    add_saved_addresses(node);
    if (node->disk.has_revocation)
        hs_swarm_revoke(process->swarm, &node->disk.revocation);
    sim_process_after(node, 0, on_tick);
    sim_process_after(node, SAVE_EVERY, save);
}

void sim_stop(sim_node *node, bool silently) {
    if (!node->process.swarm)
        return;
    sim_drop_links(node, silently);
    hs_swarm_close(node->process.swarm);
    sim_host_close(node);
    node->process = (sim_process){0};
}

void sim_leave(sim_node *node) {
    hs_swarm_leave(node->process.swarm);
    sim_stop(node, false);
}
