#include "tests/sim/world.h"

static void plan(sim_node *node, double at, double seconds, void (*happen)(sim_world *, const sim_event *)) {
    sim_world *world = node->world;
    world->calm_at = HS_MAX(world->calm_at, at + seconds);
    sim_after(world, at - world->now, (sim_event){.happen = happen, .node = node, .amount = seconds});
}

static void start(sim_world *world, const sim_event *event) {
    (void)world;
    sim_start(event->node);
}

void sim_plan_start(sim_node *node, double at) {
    sim_after(node->world, at - node->world->now, (sim_event){.happen = start, .node = node});
}

static void crash(sim_world *world, const sim_event *event) {
    sim_node *node = event->node;
    if (!node->process.swarm)
        return;
    const size_t how = sim_below(world, 4);
    sim_trace(node, how == 0 ? "loses power" : how == 1 ? "is told to leave" : "is killed");
    if (how == 1)
        sim_leave(node);
    sim_stop(node, how == 0);
    sim_plan_start(node, world->now + event->amount);
}

void sim_plan_crash(sim_node *node, double at, double seconds) {
    plan(node, at, seconds, crash);
}

static void freeze(sim_world *world, const sim_event *event) {
    sim_process *process = &event->node->process;
    sim_trace(event->node, "freezes for %.1f s", event->amount);
    if (process->swarm)
        process->frozen_until = HS_MAX(process->frozen_until, world->now + event->amount);
}

void sim_plan_freeze(sim_node *node, double at, double seconds) {
    plan(node, at, seconds, freeze);
}

static void hang(sim_world *world, const sim_event *event) {
    sim_trace(event->node, "has its disk hang for %.1f s", event->amount);
    event->node->process.disk_hangs_until = world->now + event->amount;
    event->node->disk_has_hung = true;
}

void sim_plan_disk_hang(sim_node *node, double at, double seconds) {
    plan(node, at, seconds, hang);
}

static void jump(sim_world *world, const sim_event *event) {
    sim_trace(event->node, "sees its clock jump");
    event->node->clock_offset += sim_between(world, -1e5, 1e5);
}

void sim_plan_clock_jump(sim_node *node, double at) {
    plan(node, at, 0, jump);
}

static void lose_link(sim_world *world, const sim_event *event) {
    (void)world;
    sim_break_a_link(event->node);
}

void sim_plan_link_loss(sim_node *node, double at) {
    plan(node, at, 0, lose_link);
}

// The nodes whose bits are set are on one side.
static void cut(sim_world *world, size_t side, double seconds, bool one_way) {
    for (sim_node *from = world->nodes; from < world->nodes + world->node_count; from++) {
        if (side >> from->index & 1)
            sim_trace(from, "is cut off for %.1f s%s", seconds, one_way ? ", one way" : "");
        for (sim_node *to = world->nodes; to < world->nodes + world->node_count; to++)
            if ((side >> from->index ^ side >> to->index) & 1 && (!one_way || side >> from->index & 1))
                *sim_cut_until(from, to) = HS_MAX(*sim_cut_until(from, to), world->now + seconds);
    }
}

static size_t any_side(sim_world *world) {
    return 1 + sim_below(world, ((size_t)1 << world->node_count) - 2);
}

static void cut_one_way(sim_world *world, const sim_event *event) {
    cut(world, any_side(world), event->amount, true);
}

static void cut_both_ways(sim_world *world, const sim_event *event) {
    cut(world, any_side(world), event->amount, false);
}

void sim_plan_partition(sim_world *world, double at, double seconds, bool one_way) {
    plan(world->nodes, at, seconds, one_way ? cut_one_way : cut_both_ways);
}

static void cut_before(sim_world *world, const sim_event *event) {
    cut(world, ((size_t)1 << event->node->index) - 1, event->amount, false);
}

void sim_plan_partition_before(sim_node *node, double at, double seconds) {
    plan(node, at, seconds, cut_before);
}

// A node goes for good only if the others can still meet: all know of one that stays, listens and has state.
static bool can_be_spared(const sim_node *node) {
    const sim_world *world = node->world;
    for (const sim_node *host = world->nodes; host < world->nodes + world->node_count; host++) {
        bool known = host != node && sim_is_judged(host) && host->listens && host->disk.has_state;
        for (const sim_node *other = world->nodes; known && other < world->nodes + world->node_count; other++)
            known = other == host || other == node || !sim_is_judged(other) || other->bootstrap == host ||
                    (other->disk.addresses.size && strstr((const char *)other->disk.addresses.data, host->address));
        if (known)
            return true;
    }
    return false;
}

static void retire(sim_world *world, const sim_event *event) {
    if (!can_be_spared(event->node))
        return;
    sim_trace(event->node, "goes for good");
    event->node->retired = true;
    sim_stop(event->node, sim_chance(world, 0.5));
}

void sim_plan_retirement(sim_node *node, double at) {
    plan(node, at, 0, retire);
}

static void lose_state(sim_world *world, const sim_event *event) {
    if (!event->node->process.swarm || !can_be_spared(event->node))
        return;
    sim_trace(event->node, "has its state deleted");
    crash(world, event);
    sim_disk_delete_state(&event->node->disk);
}

void sim_plan_state_loss(sim_node *node, double at, double seconds) {
    plan(node, at, seconds, lose_state);
}

static void copy(sim_world *world, const sim_event *event) {
    sim_node *original = &world->nodes[sim_below(world, event->node->index)];
    sim_trace(event->node, "gets a copy of %s's folder", original->host);
    sim_disk_copy(event->node, original);
    event->node->bootstrap = original->bootstrap ? original->bootstrap : original;
    world->has_copies = true;
    sim_start(event->node);
}

void sim_plan_copy(sim_node *node, double at) {
    plan(node, at, 0, copy);
}

static void revoke(sim_world *world, const sim_event *event) {
    sim_node *node = event->node, *via = &world->nodes[(node->index + 1) % world->node_count];
    hs_error err;
    if (!via->process.swarm || !can_be_spared(node))
        return;
    sim_trace(node, "is revoked, through %s", via->host);
    via->disk.has_revocation = hs_revocation_make(&world->owner, node->host, &via->disk.revocation, &err);
    hs_swarm_revoke(via->process.swarm, &via->disk.revocation);
    node->revoked = true;
}

void sim_plan_revocation(sim_node *node, double at) {
    plan(node, at, 0, revoke);
}
