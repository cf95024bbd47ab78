// A seed picks a scenario, a run and some machines. Times are in seconds; a round takes about two.
#include "tests/sim/world.h"

const sim_promises SIM_FLAWLESS = {
    .no_resync = true, .every_update_counts = true, .distinct_data = true, .no_idling = true, .no_warnings = true};

static sim_node *any_node(sim_world *world) {
    return &world->nodes[sim_below(world, world->node_count)];
}

static sim_node *last_node(sim_world *world) {
    return &world->nodes[world->node_count - 1];
}

static double run_seconds(const sim_world *world) {
    return hs_spec_rounds(&world->spec) * world->round_seconds;
}

static double any_time(sim_world *world) {
    return sim_between(world, 0, run_seconds(world));
}

// Short more often than long.
static double any_length(sim_world *world) {
    return sim_between(world, 0, sim_chance(world, 0.3) ? 30 : 4);
}

static double chunk_message_bytes(const sim_world *world) {
    enum { ENVELOPE = 42 };
    hs_buffer body = sim_body(world, 0, 1);
    const size_t size = body.size;
    hs_buffer_free(&body);
    return (double)(size + ENVELOPE);
}

static void set_round_count(sim_world *world, size_t rounds) {
    world->spec.train.steps = (uint32_t)(rounds * world->spec.outer.every - sim_below(world, world->spec.outer.every));
}

void sim_choose_machines(sim_world *world, double round_seconds) {
    const double farthest = sim_chance(world, 0.5) ? 0.001 : 0.05;
    world->round_seconds = round_seconds;
    world->tick = sim_chance(world, 0.1) ? HS_SWARM_TICK : 0.1;
    world->store_every = 1 + (uint32_t)sim_below(world, HS_MOST_UNSTORED_ROUNDS / 4);
    for (sim_node *node = world->nodes; node < world->nodes + world->node_count; node++) {
        node->step_seconds = world->round_seconds / world->spec.outer.every * sim_between(world, 0.97, 1.03);
        node->job_seconds = sim_between(world, 0.0005, 0.005);
        node->latency = sim_between(world, 0.0001, farthest);
        node->upload = 1e7;
        node->clock_offset = sim_between(world, -1e4, 1e4);
        node->listens = !node->index || sim_chance(world, 0.7);
        for (size_t at = sim_below(world, node->index); node->index && !node->bootstrap; at--)
            node->bootstrap = world->nodes[at].listens ? &world->nodes[at] : NULL;
    }
}

// The founder need not be first.
static void start_nodes(sim_world *world, size_t count, double within) {
    for (size_t i = 0; i < count; i++)
        sim_plan_start(&world->nodes[i], sim_between(world, 0, within));
}

static void start_all(sim_world *world) {
    start_nodes(world, world->node_count, 2);
}

static void calm(sim_world *world) {
    world->promises = SIM_FLAWLESS;
    world->wait_for = sim_chance(world, 0.5) ? (uint32_t)world->node_count - 1 : 0;
    start_nodes(world, world->node_count, sim_between(world, 0, world->wait_for ? 30 : run_seconds(world) / 3));
}

// Far more nodes that only dial than the few that listen have their usual room for.
static void few_hosts(sim_world *world) {
    const size_t hosts = 1 + sim_below(world, 3);
    world->promises = SIM_FLAWLESS;
    world->wait_for = (uint32_t)world->node_count - 1;
    for (sim_node *node = world->nodes + 1; node < world->nodes + world->node_count; node++) {
        node->listens = node->index < hosts;
        node->bootstrap = &world->nodes[sim_below(world, HS_MIN(node->index, hosts))];
    }
    start_nodes(world, world->node_count, 10);
}

// One round, so that nobody has seen how long one takes, and far longer than any fixed wait.
static void long_round(sim_world *world) {
    world->promises = (sim_promises){.no_resync = true, .every_update_counts = true, .no_warnings = true};
    world->wait_for = (uint32_t)world->node_count - 1;
    for (sim_node *node = world->nodes; node < world->nodes + world->node_count; node++)
        node->step_seconds *= sim_between(world, 300, 400);
    start_all(world);
}

static void lockstep(sim_world *world) {
    world->promises = SIM_FLAWLESS;
    world->fixed_data = true;
    world->wait_for = (uint32_t)world->node_count - 1;
    for (sim_node *node = world->nodes; node < world->nodes + world->node_count; node++) {
        node->step_seconds *= sim_between(world, 0.1, 2);
        node->job_seconds *= sim_between(world, 0.1, 20);
        if (!world->spec.asset_count && sim_chance(world, 0.5))
            node->upload = chunk_message_bytes(world) * (double)world->node_count / sim_between(world, 1, 12);
    }
    start_nodes(world, world->node_count, any_length(world));
}

static void slow_nodes(sim_world *world) {
    world->promises = SIM_FLAWLESS;
    if (world->spec.outer.sync == HS_SYNC_OVERLAP)
        world->promises.steps_end_by = 10 + 1.1 * run_seconds(world);
    any_node(world)->step_seconds *= sim_between(world, 1, 6);
    any_node(world)->job_seconds *= sim_between(world, 1, 10);
    start_all(world);
}

static void slow_links(sim_world *world) {
    world->promises = (sim_promises){.no_resync = true, .every_update_counts = true, .no_warnings = true};
    world->wait_for = (uint32_t)world->node_count - 1;
    const double needed = chunk_message_bytes(world) * (double)(world->node_count - 1) / world->round_seconds;
    const bool all = sim_chance(world, 0.5);
    for (sim_node *node = world->nodes; node < world->nodes + world->node_count; node++)
        if (all || sim_chance(world, 0.4))
            node->upload = needed / sim_between(world, 0.5, 4);
    start_all(world);
}

static void crashes(sim_world *world) {
    world->disks_rot = sim_chance(world, 0.3);
    for (size_t left = 1 + sim_below(world, 8); left; left--)
        sim_plan_crash(any_node(world), any_time(world), any_length(world));
    start_all(world);
}

// The remedy for a damaged ledger.
static void deleted_state(sim_world *world) {
    world->promises.no_warnings = true;
    sim_plan_state_loss(any_node(world), any_time(world), sim_between(world, 0, 4));
    start_all(world);
}

static void blackout(sim_world *world) {
    const double at = any_time(world);
    const sim_node *survivor = sim_chance(world, 0.4) ? any_node(world) : NULL;
    for (sim_node *node = world->nodes; node < world->nodes + world->node_count; node++)
        if (node != survivor)
            sim_plan_crash(node, at, any_length(world));
    start_all(world);
}

static void freezes(sim_world *world) {
    for (size_t left = 1 + sim_below(world, 3); left; left--) {
        sim_plan_freeze(any_node(world), any_time(world), any_length(world));
        sim_plan_clock_jump(any_node(world), any_time(world));
    }
    start_all(world);
}

static void flaky_links(sim_world *world) {
    world->promises.no_resync = world->spec.outer.window >= 8;
    for (size_t left = 1 + sim_below(world, 30); left; left--) {
        sim_plan_link_loss(any_node(world), any_time(world));
        if (sim_chance(world, 0.2))
            sim_plan_clock_jump(any_node(world), any_time(world));
    }
    start_all(world);
}

static void short_partition(sim_world *world) {
    world->promises = (sim_promises){.no_resync = true, .every_update_counts = true};
    sim_plan_partition(world, 4 + any_time(world), world->round_seconds * sim_between(world, 0.5, 4),
                       sim_chance(world, 0.3));
    start_all(world);
}

static void long_partition(sim_world *world) {
    sim_plan_partition(world, any_time(world) / 2,
                       world->round_seconds * world->spec.outer.window * sim_between(world, 1, 4),
                       sim_chance(world, 0.3));
    start_all(world);
}

// Two even sides, of which the second can meet the first only through one node. That one is slow to fetch a history,
// and meanwhile hears of both.
static void bridged_fork(sim_world *world) {
    sim_node *bridge = &world->nodes[world->node_count / 2];
    bridge->listens = true;
    bridge->job_seconds = sim_between(world, 0.5, 1.5) / (double)world->node_count;
    for (sim_node *far = bridge + 1; far <= last_node(world); far++) {
        far->bootstrap = bridge;
        for (sim_node *node = world->nodes; node < bridge; node++)
            *sim_cut_until(node, far) = *sim_cut_until(far, node) = 1e9;
    }
    sim_plan_partition_before(bridge, 8, run_seconds(world) * sim_between(world, 0.5, 2));
    world->calm_at += 30;
    start_all(world);
}

// A slow download, during which the swarm moves on and the joiner's sources die or hang.
static void late_joiner(sim_world *world) {
    const double at = any_time(world);
    const double needed = chunk_message_bytes(world) * (double)world->node_count / world->round_seconds;
    start_nodes(world, world->node_count - 1, 2);
    sim_plan_start(last_node(world), at);
    last_node(world)->job_seconds = sim_between(world, 0.01, 0.1);
    for (sim_node *node = world->nodes; node < last_node(world); node++) {
        if (!world->spec.asset_count)
            node->upload = needed * sim_between(world, 1.2, 4);
        (sim_chance(world, 0.5) ? sim_plan_crash : sim_plan_freeze)(node, at + sim_between(world, 0, 4),
                                                                    any_length(world));
    }
}

// It holds up neither the others, nor a joiner that asks it for the ledger.
static void hung_disk(sim_world *world) {
    const double at = 5 + any_time(world) / 4;
    const bool others_can_meet = world->node_count > 2 && world->spec.outer.sync == HS_SYNC_OVERLAP;
    if (others_can_meet) {
        world->promises.steps_end_by = 70 + run_seconds(world);
        last_node(world)->bootstrap = world->nodes;
        world->nodes[1].listens = true;
    }
    start_nodes(world, world->node_count - 1, 2);
    sim_plan_disk_hang(&world->nodes[others_can_meet], at, others_can_meet ? 80 + run_seconds(world) : 40);
    sim_plan_start(last_node(world), at + any_length(world) / 4);
}

static void copied_folder(sim_world *world) {
    start_nodes(world, world->node_count - 1, 2);
    world->promises.warning = "copied";
    sim_plan_copy(last_node(world), 3 + any_time(world) / 3);
}

static void churn(sim_world *world) {
    for (size_t left = world->node_count; left; left--)
        sim_plan_retirement(any_node(world), any_time(world));
    start_nodes(world, world->node_count, run_seconds(world) / 2);
    world->calm_at += run_seconds(world) / 2;
}

static void revocation(sim_world *world) {
    sim_plan_revocation(any_node(world), any_time(world));
    start_all(world);
}

static void broken_member(sim_world *world) {
    sim_node *broken = last_node(world);
    broken->defect = 1 + sim_below(world, SIM_DEFECTS - 1);
    world->wait_for = (uint32_t)world->node_count - 1;
    world->calm_at = broken->defect == SIM_GARBAGE ? run_seconds(world) : 0;
    // The broken one may have the most tokens if it has one rival, or hears the others over a link that keeps failing.
    world->promises = (sim_promises){.no_resync = world->node_count > 2 && broken->defect != SIM_GARBAGE,
                                     .warning = sim_defect_warning(broken->defect)};
    start_all(world);
}

static void chaos(sim_world *world) {
    for (size_t left = 1 + sim_below(world, 4); left; left--) {
        sim_plan_crash(any_node(world), any_time(world), any_length(world));
        sim_plan_freeze(any_node(world), any_time(world), any_length(world));
        sim_plan_partition(world, any_time(world), any_length(world), sim_chance(world, 0.3));
        sim_plan_link_loss(any_node(world), any_time(world));
        sim_plan_clock_jump(any_node(world), any_time(world));
        any_node(world)->step_seconds *= sim_between(world, 0.5, 2);
        any_node(world)->job_seconds = sim_between(world, 0.001, 0.05);
    }
    sim_plan_retirement(any_node(world), any_time(world));
    start_nodes(world, world->node_count, run_seconds(world) / 2);
}

typedef struct {
    const char *name;
    void (*plan)(sim_world *world);
    uint32_t rounds, least_nodes; // 0 for any number
} scenario;

static const scenario SCENARIOS[] = {
    {"calm", calm},
    {"few hosts", few_hosts, .rounds = 2, .least_nodes = HS_USUAL_MOST_LINKS + 2},
    {"long round", long_round, .rounds = 1},
    {"lockstep", lockstep},
    {"slow nodes", slow_nodes},
    {"slow links", slow_links},
    {"crashes", crashes},
    {"deleted state", deleted_state},
    {"blackout", blackout},
    {"freezes", freezes},
    {"flaky links", flaky_links},
    {"short partition", short_partition},
    {"long partition", long_partition},
    {"bridged fork", bridged_fork, .least_nodes = 4},
    {"late joiner", late_joiner},
    {"hung disk", hung_disk, .rounds = 60},
    {"copied folder", copied_folder},
    {"churn", churn},
    {"revocation", revocation},
    {"broken member", broken_member},
    {"chaos", chaos},
};

// Two attempts at a seed have the same run and number of nodes, and differ in everything else.
static bool attempt(uint64_t seed, uint64_t number, bool verbose, hs_hash *final_hash) {
    const scenario *chosen = &SCENARIOS[seed % HS_COUNT(SCENARIOS)];
    sim_world made, *world = &made;
    hs_random sizes = {hs_random_at(seed, 1)};
    const bool large = hs_random_below(&sizes, 24) == 0 && !chosen->rounds,
               crowded = !large && hs_random_below(&sizes, 24) == 0;
    const size_t spread = large ? 2 : !crowded ? 4 : hs_random_below(&sizes, 8) ? 12 : 24; // the last are no full mesh
    sim_world_open(world, seed, HS_MAX(chosen->least_nodes, 2) + hs_random_below(&sizes, spread), verbose);
    world->scenario = chosen->name;
    world->spec.outer.window = chosen->plan == short_partition ? 8 : 2U << sim_below(world, 3);
    world->spec.outer.sync = chosen->plan == lockstep || sim_chance(world, 0.25) ? HS_SYNC_WAIT : HS_SYNC_OVERLAP;
    set_round_count(world, chosen->rounds ? chosen->rounds : 12 + sim_below(world, large ? 1 : 16));
    sim_found(world, large, chosen->plan != slow_links && sim_chance(world, 0.25));
    const bool began_alone = !chosen->rounds && sim_chance(world, 0.2);
    sim_disk_found(world->nodes, began_alone ? 1 + (uint32_t)sim_below(world, 3) : 0);
    world->random.key += number;
    sim_choose_machines(world, 2);
    chosen->plan(world);
    sim_trace(world->nodes, "%s: %zu nodes, %u rounds, window %u, %s", chosen->name, world->node_count,
              hs_spec_rounds(&world->spec), world->spec.outer.window,
              world->spec.outer.sync == HS_SYNC_WAIT ? "wait" : "overlap");
    sim_run(world);
    if (number && !hs_hash_equal(final_hash, &world->nodes[0].final_hash))
        sim_fail(world, "the same run with other delays ended with another ledger");
    *final_hash = world->nodes[0].final_hash;
    sim_world_close(world);
    return !world->failed;
}

bool sim_try_seed(uint64_t seed, bool verbose) {
    hs_hash final_hash;
    return attempt(seed, 0, verbose, &final_hash) &&
           (SCENARIOS[seed % HS_COUNT(SCENARIOS)].plan != lockstep || attempt(seed, 1, verbose, &final_hash));
}
