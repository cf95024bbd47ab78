// Takes the turns that hs_next_turn gives. A step uses one part of the data. An update is noise drawn from the node,
// the round and the ledger that it was trained on, so a run repeats itself only if all of those do.
#include "tests/plain_body.h"
#include "tests/sim/world.h"

hs_buffer sim_body(const sim_world *world, uint64_t key, float scale) {
    float *values = sim_need(malloc(world->layout.params * sizeof *values));
    hs_random random = {key};
    for (size_t i = 0; i < world->layout.params; i++)
        values[i] = scale * (float)(world->spec.train.lr * (hs_random_unit(&random) - 0.5));
    hs_buffer body = {0};
    hs_error err;
    if (!write_plain_body(&world->spec, &world->layout, values, NULL, &body, &err))
        abort();
    free(values);
    return body;
}

static void begin_work(sim_node *node) {
    node->process.work = node->world->work_sent.size;
    hs_buffer_append(&node->world->work_sent, "", 1);
}

static void read_ledger(sim_node *node) {
    hs_error err;
    // A ledger that has been given up since the turn was chosen is not read; the next turn is a reset.
    if (node->world->fixed_data && node->process.replica.whole &&
        !hs_ledger_hash(node->process.replica.ledger, NULL, &node->process.base, &err))
        abort();
}

static void resume(sim_node *node) {
    sim_process *process = &node->process;
    const sim_disk *disk = &node->disk;
    if (!process->has_reset && disk->has_checkpoint &&
        hs_may_resume(&process->turn_pace, &disk->checkpoint.author, disk->checkpoint.round)) {
        process->progress.round = disk->checkpoint.round;
        process->progress.steps = disk->checkpoint.steps;
        process->progress.version = 0;
        process->work = disk->checkpoint.work;
    }
    process->has_reset = true;
}

static void checkpoint(sim_node *node) {
    sim_disk *disk = &node->disk;
    disk->has_checkpoint = true;
    disk->checkpoint.author = node->process.pace.author;
    disk->checkpoint.round = node->process.progress.round;
    disk->checkpoint.steps = node->process.progress.steps;
    disk->checkpoint.work = node->process.work;
}

static void close_round(sim_node *node) {
    const sim_world *world = node->world;
    sim_process *process = &node->process;
    const hs_progress *own = &process->progress;
    uint64_t key, tokens = own->steps * hs_spec_step_tokens(&world->spec);
    memcpy(&key, &process->base, sizeof key);
    hs_buffer body = sim_body(world, hs_random_at(key + node->index, own->round), 1);
    sim_spoil_update(node, &body, &tokens);
    sim_trace(node, "closes round %u after %u steps", own->round, own->steps);
    node->last_closed_at = world->now;
    process->work_in[own->round] = process->work;
    hs_swarm_publish(process->swarm, own->history, sim_need(hs_update_draft(own->round, tokens, &body)));
    sim_sign_extra(node, own->round);
    begin_work(node);
}

static void end_turn(sim_world *world, const sim_event *event) {
    sim_node *node = event->node;
    sim_process *process = &node->process;
    if (process->turn == HS_TURN_CLOSE)
        close_round(node);
    hs_turn_taken(process->turn, &process->turn_pace, &process->progress);
    if (process->turn == HS_TURN_RESET) {
        begin_work(node);
        resume(node);
        sim_trace(node, "trains from round %u, step %u", process->progress.round, process->progress.steps);
    }
    if (process->turn == HS_TURN_STEP)
        process->progress.tokens_per_second = (double)hs_spec_step_tokens(&world->spec) / node->step_seconds;
    if (process->turn == HS_TURN_STEP && sim_chance(world, 0.15))
        checkpoint(node);
    process->in_turn = false;
    hs_swarm_report(process->swarm, &process->progress);
    sim_wake(node);
    sim_trainer_wake(node);
}

static bool take_part(sim_node *node) {
    sim_process *process = &node->process;
    hs_progress *own = &process->progress;
    if (!own->claim_parts)
        return true;
    if (!process->parts_left) {
        if (own->claims_taken >= process->pace.claims_ready)
            return false;
        process->part = process->pace.claim_starts[own->claims_taken++ % HS_CLAIMS_AHEAD];
        process->parts_left = own->claim_parts;
        hs_swarm_report(process->swarm, own);
    }
    process->parts_left--;
    sim_check_part(node, process->part++);
    return true;
}

void sim_trainer_wake(sim_node *node) {
    sim_world *world = node->world;
    sim_process *process = &node->process;
    if (process->in_turn)
        return;
    process->progress.claim_parts = world->fixed_data ? 0 : world->spec.outer.every;
    process->progress.first_free_part = node->disk.next_part;
    const hs_turn turn = hs_next_turn(&world->spec, &process->pace, &process->progress);
    if (turn == HS_TURN_WAIT || (turn == HS_TURN_STEP && !take_part(node)))
        return;
    if (!node->disk.has_state)
        sim_fail(world, "%s trains without state", node->host);
    if (turn == HS_TURN_RESET || turn == HS_TURN_REBASE)
        read_ledger(node);
    if (process->has_stepped && process->progress.round < hs_spec_rounds(&world->spec))
        node->idle_seconds += world->now - process->idle_since;
    const double share = turn == HS_TURN_STEP ? 1 : turn == HS_TURN_SKIP ? 0 : 0.1;
    const double seconds = node->step_seconds * share * sim_between(world, 0.95, 1.05);
    process->has_stepped |= turn == HS_TURN_STEP;
    process->idle_since = world->now + seconds;
    process->in_turn = true;
    process->turn = turn;
    process->turn_pace = process->pace;
    sim_process_after(node, seconds, end_turn);
}
