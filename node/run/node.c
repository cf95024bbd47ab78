#include "node/run/node.h"

#include "base/log.h"
#include "base/macros.h"
#include "base/units.h"
#include "node/monitor/progress.h"
#include "node/run/clerk.h"
#include "node/run/loop.h"
#include "node/run/port.h"
#include "node/run/status.h"
#include "node/run/wiring.h"
#include "node/store/identity.h"
#include "node/train/trainer.h"

static const double SHOW_EVERY = 0.25, WRITE_AT_LEAST_EVERY = 1;
// Assets that took this long to fetch are kept, even if the node then fails before it trains.
static const double FETCHING_WORTH_KEEPING = 30;

typedef struct {
    const hs_node_options *options;
    hs_loop loop;
    hs_wiring wiring;
    hs_port port;
    hs_board board;
    hs_shared shared;
    hs_keeper keeper;
    hs_clerk clerk;
    hs_trainer_options trainer;
    uv_thread_t trainer_thread;

    hs_carried earlier;
    hs_news news; // the trainer's latest
    hs_net_totals traffic;
    uint64_t updates, update_bytes;
    uint32_t peers; // frozen at the end of the run, when they begin to leave
    bool began, introduced, stopping;
    double opened_at, shown_at, written_at;
    hs_phase written_phase;
    uint32_t written_round;
    hs_progress_log log;
    hs_pulse pulse;
} node;

static const hs_swarm_view *view_of(const node *self) {
    return hs_swarm_view_of(self->wiring.swarm);
}

static hs_carried totals_of(const node *self) {
    const hs_tally *tally = &self->news.tally;
    hs_carried totals = self->earlier;
    totals.own_tokens += tally->tokens;
    totals.bytes_sent += self->traffic.sent;
    totals.bytes_received += self->traffic.received;
    totals.updates += self->updates;
    totals.update_bytes += self->update_bytes;
    const uint64_t claimed = self->shared.alone ? 0 : view_of(self)->next_part;
    totals.next_part = HS_MAX(totals.next_part, HS_MAX(claimed, self->news.progress.first_free_part));
    totals.busy = isnan(tally->busy) ? totals.busy : tally->busy;
    totals.val_loss = isnan(tally->val_loss) ? totals.val_loss : tally->val_loss;
    totals.port = self->port.number;
    return totals;
}

static json_t *status_of(node *self, const char *ending) {
    return hs_status_make(&(hs_status_sources){
        self->wiring.swarm, view_of(self)->phase > HS_PHASE_CONNECTING ? &self->shared : NULL, ending, self->port.host,
        self->peers, totals_of(self), self->news.tally, self->news.progress, hs_keeper_summary(&self->keeper),
        self->options->invite.name, self->trainer.instance, &self->pulse});
}

static void take_news(node *self) {
    hs_swarm *swarm = self->wiring.swarm;
    for (hs_job *job = hs_keeper_take_done(&self->keeper), *next; job; job = next) {
        next = job->next;
        hs_swarm_job_done(swarm, job);
    }
    self->news = hs_board_take_news(&self->board);
    hs_update *draft = self->news.draft;
    if (draft) {
        hs_swarm_publish(swarm, self->news.draft_history, hs_update_hold(draft));
        self->updates++;
        self->update_bytes += draft->header.size + draft->size;
        hs_update_release(draft);
    }
    if (self->news.settled_alone) {
        hs_swarm_settle_alone(swarm, &self->news.mark);
        hs_keeper_note_change(&self->keeper);
    }
    hs_swarm_report(swarm, &self->news.progress);
}

static void give_orders(node *self) {
    const hs_swarm_view *view = view_of(self);
    self->traffic = hs_net_totals_of(self->wiring.net);
    if (view->phase < HS_PHASE_FINISHING || view->peers > self->peers || self->options->stay)
        self->peers = view->peers;
    const hs_carried totals = totals_of(self);
    hs_board_post_orders(&self->board, &(hs_orders){.pace = view->pace,
                                                    .bytes_sent = totals.bytes_sent,
                                                    .bytes_received = totals.bytes_received,
                                                    .swarm_tokens = view->top.tokens,
                                                    .peers = view->peers});
    if (view->phase >= HS_PHASE_FINISHING)
        hs_keeper_hurry(&self->keeper);
    // From here on the ledger must not change, so the links go first.
    if (view->phase == HS_PHASE_DONE && !self->options->stay) {
        hs_wiring_hang_up(&self->wiring);
        hs_board_order(&self->board, HS_ORDER_FINISH);
    }
}

static void introduce(node *self) {
    char address[HS_ADDRESS_SIZE];
    self->introduced = true;
    if (!self->port.number || !self->options->on_ready ||
        view_of(self)->pace.heard == hs_spec_rounds(&self->shared.spec))
        return;
    if (view_of(self)->address[0])
        memcpy(address, view_of(self)->address, sizeof address);
    else
        hs_port_guess_address(&self->port, address, sizeof address);
    self->options->on_ready(self->shared.folder, &self->shared.spec, address);
}

// Only a joiner that has yet to get its files reports before it is known to work, so that bad input leaves a folder as
// it was.
static bool may_write_status(node *self) {
    const hs_phase phase = view_of(self)->phase;
    return self->news.tally.ready ? hs_keeper_summary(&self->keeper).known || phase == HS_PHASE_STATE
                                  : !self->options->spec.size || phase == HS_PHASE_ASSETS;
}

static void report(node *self) {
    const double now = hs_now();
    const hs_phase phase = view_of(self)->phase;
    self->began |=
        self->news.tally.ready || (phase == HS_PHASE_ASSETS && now - self->opened_at > FETCHING_WORTH_KEEPING);
    if (!self->introduced && self->news.tally.ready && view_of(self)->pace.history)
        introduce(self);
    const uint32_t round = hs_keeper_summary(&self->keeper).top.round;
    const bool due =
        phase != self->written_phase || round != self->written_round || now - self->written_at >= WRITE_AT_LEAST_EVERY;
    const bool write = due && !self->clerk.working && may_write_status(self);
    if (!write && now - self->shown_at < SHOW_EVERY)
        return;
    json_t *status = status_of(self, self->wiring.net ? NULL : "finishing");
    self->shown_at = now;
    hs_progress_show(&self->log, status);
    if (write && hs_clerk_post(&self->clerk, &self->loop.uv, status)) {
        self->written_at = now;
        self->written_phase = phase;
        self->written_round = round;
    }
    json_decref(status);
}

static void advance(void *context) {
    node *self = context;
    if (self->wiring.net) {
        hs_error err;
        take_news(self);
        if (!hs_swarm_advance(self->wiring.swarm, hs_now(), &err))
            hs_board_fail(&self->board, &err);
        give_orders(self);
    } else { // the trainer may have a long last evaluation to finish
        self->news = hs_board_take_news(&self->board);
    }
    if (self->loop.interrupted && !self->stopping) {
        self->stopping = true;
        hs_log("saving and leaving; a second signal exits at once");
        hs_board_order(&self->board, HS_ORDER_STOP);
    }
    report(self);
    self->loop.ended = self->news.ended;
}

static void submit(void *keeper, hs_job *job) {
    hs_keeper_submit(keeper, job);
}

static bool find_whether_alone(node *self, hs_error *err) {
    const hs_node_options *options = self->options;
    hs_state state;
    if (!hs_state_find(&state, self->shared.folder, err))
        return false;
    self->shared.alone = !self->port.number && !options->peers->count && !options->listen_by_default &&
                         !hs_state_has_updates(&state) &&
                         !hs_file_exists(hs_store_path(self->shared.folder, HS_STORE_PEERS).text);
    return !self->shared.alone || !options->wait_for ||
           hs_fail_call(err,
                        "--wait-for would wait for ever, as others cannot reach this node; add --listen HOST:PORT");
}

static bool start_swarm(node *self, hs_error *err) {
    const hs_node_options *options = self->options;
    hs_swarm_options swarm = {.invite = options->invite,
                              .spec = options->spec,
                              .announce = options->announce,
                              .listen_host = self->port.host_chosen ? self->port.host : NULL,
                              .listen_port = self->port.number,
                              .wait_for = options->wait_for,
                              .confirmed = self->earlier.confirmed};
    if (!hs_store_node_key(self->shared.folder, &swarm.seed, err) || !hs_wiring_start(&self->wiring, &swarm, err))
        return false;
    for (size_t i = 0; i < options->peers->count; i++)
        hs_swarm_add_address(self->wiring.swarm, options->peers->items[i], true);
    self->trainer = (hs_trainer_options){&self->board,           &self->shared,  options->settings,
                                         options->slot,          swarm.instance, self->earlier.own_tokens,
                                         self->earlier.next_part};
    return hs_clerk_open(&self->clerk, self->shared.folder, self->wiring.swarm, &self->board, err);
}

// Failures go to the board.
static void run_threads(node *self) {
    hs_error err;
    const bool ran =
        start_swarm(self, &err) && (uv_thread_create(&self->trainer_thread, hs_train, &self->trainer) == 0 ||
                                    hs_fail(&err, "cannot start a thread; check this user's limit on processes"));
    if (ran) {
        hs_loop_run(&self->loop, HS_SWARM_TICK, advance, self);
        uv_thread_join(&self->trainer_thread);
    } else {
        hs_board_fail(&self->board, &err);
    }
}

static bool conclude(node *self, json_t *result, hs_error *err) {
    const bool failed = self->board.orders.order == HS_ORDER_ABORT;
    if (failed)
        *err = self->board.failure;
    if (!self->wiring.swarm)
        return false;
    json_t *status = status_of(self, failed ? "failed" : view_of(self)->pace.done ? "done" : "stopped");
    hs_error cause;
    const bool written = !may_write_status(self) || hs_clerk_write(&self->clerk, status, failed ? &cause : err);
    hs_log_live("%s", "");
    if (!failed && status)
        hs_progress_describe(stderr, status);
    json_object_update_new(result, status);
    return written && !failed;
}

static bool run_with_board(node *self, json_t *result, hs_error *err) {
    const hs_node_options *options = self->options;
    self->keeper = (hs_keeper){&self->shared, &self->board, options->nearby_assets};
    self->wiring = (hs_wiring){.submit = submit, .host = &self->keeper};
    const bool started = hs_wiring_open(&self->wiring, &self->loop.uv, options->settings->max_upload, err) &&
                         hs_port_take(&self->port, self->wiring.net, options, self->earlier.port, err) &&
                         find_whether_alone(self, err) &&
                         hs_keeper_start(&self->keeper, hs_thread_count(&options->settings->compute), err);
    if (started) {
        run_threads(self);
        hs_keeper_stop(&self->keeper);
    }
    hs_wiring_hang_up(&self->wiring);
    hs_loop_close(&self->loop);
    if (!started)
        return false;
    const bool ok = conclude(self, result, err);
    hs_clerk_close(&self->clerk);
    hs_swarm_close(self->wiring.swarm);
    hs_keeper_close(&self->keeper);
    return ok;
}

bool hs_node_run(const hs_node_options *options, json_t *result, bool *began, hs_error *err) {
    node *self = calloc(1, sizeof *self);
    if (!self)
        return hs_fail_memory(err);
    const char *folder = options->store->folder;
    self->options = options;
    self->opened_at = hs_now();
    self->earlier = hs_status_carried(folder);
    self->news.tally = (hs_tally)HS_EMPTY_TALLY;
    self->shared =
        (hs_shared){.folder = folder, .run = options->invite.run, .keep_every = options->settings->keep_every};
    bool ok = (uv_rwlock_init(&self->shared.lock) == 0 || hs_fail_memory(err)) &&
              hs_board_open(&self->board, &self->loop.wake, err);
    if (ok) {
        ok = hs_loop_open(&self->loop, err) && run_with_board(self, result, err);
        hs_board_close(&self->board);
        uv_rwlock_destroy(&self->shared.lock);
    }
    *began = self->began || self->news.tally.ready;
    free(self);
    return ok;
}
