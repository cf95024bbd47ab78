#include "node/train/trainer.h"

#include "base/log.h"
#include "base/macros.h"
#include "base/units.h"
#include "node/monitor/trace.h"
#include "node/train/schedule.h"
#include "node/train/timesheet.h"
#include "node/train/workshop.h"

// Steps over which a joiner's learning rate rises, while its fresh moments find their scale.
static const double JOINER_WARMUP = 20;
static const double SMOOTHING = 0.05; // of the loss and speed that people watch

typedef struct {
    const hs_trainer_options *options;
    hs_shared *shared;
    const hs_spec *spec;
    hs_workshop shop;
    hs_saver saver;
    hs_timesheet time;
    hs_trace trace;
    hs_orders orders;
    hs_progress progress;
    hs_tally tally;
    uint64_t moment_steps;
    double step_ended_at, step_seconds;
    uint32_t assessed_round;
    uint64_t assessed_version;
    bool has_resumed, holds_ledger;
    bool spoilt; // a step, an outer step or a save failed, so nothing more may be saved
} trainer;

static void post(trainer *self, hs_news news, bool urgent) {
    self->tally.busy = hs_timesheet_busy(&self->time);
    news.progress = self->progress;
    news.tally = self->tally;
    hs_board_post_news(self->options->board, &news, urgent);
}

static void book(trainer *self, hs_spent kind) {
    static const char *const names[HS_SPENT_KINDS] = {[HS_SPENT_STEPS] = "step",
                                                      [HS_SPENT_OUTER] = "outer step",
                                                      [HS_SPENT_WAITING] = "waiting",
                                                      [HS_SPENT_SAVING] = "saving",
                                                      [HS_SPENT_EVALUATING] = "evaluating"};
    const double from = self->time.since;
    hs_timesheet_book(&self->time, kind);
    hs_trace_span(&self->trace, names[kind], from, self->time.since);
}

static void wait_for_orders(trainer *self) {
    post(self, (hs_news){0}, true);
    hs_board_await_orders(self->options->board, self->orders.serial);
    book(self, HS_SPENT_WAITING);
}

// A stretched round stays at the schedule's step for its end.
static uint32_t schedule_step(const trainer *self) {
    const uint32_t round = self->progress.round;
    return round * self->spec->outer.every + HS_MIN(self->progress.steps, hs_spec_round_steps(self->spec, round) - 1);
}

static double smooth(double mean, double sample) {
    return mean > 0 ? mean + SMOOTHING * (sample - mean) : sample;
}

static bool record_step(trainer *self, uint32_t step, double lr, const hs_step_result *result, hs_error *err) {
    const double now = hs_now(), tokens = (double)hs_spec_step_tokens(self->spec), seconds = now - self->step_ended_at;
    self->step_ended_at = now;
    self->step_seconds = smooth(self->step_seconds, seconds);
    self->progress.tokens_per_second = tokens / self->step_seconds;
    self->tally.tokens += hs_spec_step_tokens(self->spec);
    self->tally.loss = smooth(self->tally.loss, result->loss);
    self->tally.lr = lr;
    self->tally.gradient_norm = result->gradient_norm;
    const uint64_t own_tokens = self->options->earlier_tokens + self->tally.tokens;
    return hs_metrics_write(&self->shop.metrics, "step",
                            json_pack("{si si sf sf sf so sI}", "step", step + 1, "round", self->progress.round, "loss",
                                      result->loss, "lr", lr, "gradient_norm", result->gradient_norm, "tokens_per_s",
                                      hs_json_number(tokens / seconds), "own_tokens", (json_int_t)own_tokens),
                            err);
}

static bool save(trainer *self, bool with_checkpoint, hs_error *err) {
    hs_bookmark bookmark = {self->orders.pace.author, self->progress.round,           self->progress.steps,
                            self->moment_steps,       self->shop.batches.slot_claims, self->progress.first_free_part};
    hs_loader_save(self->shop.batches.loader, &bookmark.position);
    self->spoilt =
        !hs_saver_save(&self->saver, self->shop.model, self->shop.outer, with_checkpoint ? &bookmark : NULL, err);
    hs_buffer_free(&bookmark.position);
    book(self, HS_SPENT_SAVING);
    return !self->spoilt;
}

static bool take_step(trainer *self, hs_error *err) {
    hs_batches *batches = &self->shop.batches;
    const hs_training *train = &self->spec->train;
    bool filled;
    if (!hs_batches_next(batches, &self->orders.pace, &self->progress, &filled, err))
        return false;
    if (!filled) {
        wait_for_orders(self);
        return true;
    }
    book(self, HS_SPENT_WAITING);
    if (!self->time.running)
        self->step_ended_at = hs_now();
    self->time.running = true;
    const uint32_t step = schedule_step(self);
    if (!hs_trace_step(&self->trace, step + 1, self->shop.model, err))
        return false;
    const bool joined_late = ++self->moment_steps <= step;
    const double lr =
        hs_learning_rate(train, step) * (joined_late ? fmin(1, (double)self->moment_steps / JOINER_WARMUP) : 1);
    const hs_step_options options = {(float)lr,           (float)train->beta1,
                                     (float)train->beta2, (float)train->weight_decay,
                                     (float)train->clip,  self->moment_steps};
    hs_step_result result;
    self->spoilt = !hs_model_step(self->shop.model, batches->tokens, batches->targets, &options, &result, err);
    if (self->spoilt)
        return false;
    self->spoilt = !isfinite(result.loss) || !isfinite(result.gradient_norm);
    if (self->spoilt)
        return hs_fail(
            err,
            "the loss turned NaN or infinite at step %u, and nothing of that step was saved or sent; run the "
            "command again to go on from the last good state, and if it recurs, lower train.lr or check this machine",
            step + 1);
    hs_turn_taken(HS_TURN_STEP, &self->orders.pace, &self->progress);
    const bool ok = record_step(self, step, lr, &result, err);
    book(self, HS_SPENT_STEPS);
    post(self, (hs_news){0}, false);
    return ok && (!hs_saver_is_overdue(&self->saver) || save(self, true, err));
}

static bool make_update(trainer *self, hs_news *news, hs_error *err) {
    const hs_pace *pace = &self->orders.pace;
    const hs_outer_round round = {self->progress.round, self->progress.steps, pace->authors, pace->link_bytes};
    hs_buffer body = {0};
    if (hs_outer_encode(self->shop.outer, &round, &body, err)) {
        news->draft = hs_update_draft(round.round, round.steps * hs_spec_step_tokens(self->spec), &body);
        news->draft_history = self->progress.history;
        return news->draft || hs_fail_memory(err);
    }
    hs_buffer_free(&body);
    return false;
}

static bool enter_alone(trainer *self, hs_news *news, hs_error *err) {
    hs_replica *replica = &self->shared->replica;
    uv_rwlock_wrlock(&self->shared->lock);
    news->settled_alone = hs_outer_enter_dense(self->shop.outer, replica->ledger, err);
    if (news->settled_alone)
        hs_replica_settle_alone(replica, self->progress.steps * hs_spec_step_tokens(self->spec),
                                self->options->instance);
    news->mark = replica->settled;
    uv_rwlock_wrunlock(&self->shared->lock);
    return news->settled_alone;
}

static bool record_round(trainer *self, uint32_t steps, uint64_t update_bytes, hs_error *err) {
    const hs_orders *orders = &self->orders;
    const double *spent = self->time.round;
    const uint64_t dense_bytes = self->shared->tensors.layout.params * sizeof(float);
    const uint64_t step = HS_MIN((uint64_t)self->progress.round * self->spec->outer.every, self->spec->train.steps);
    json_t *line = json_pack(
        "{si si si si sI sI sI sI sI sI s{sf sf sf sf sf}}", "round", self->progress.round, "step", (int)step, "steps",
        steps, "peers", orders->peers, "tokens", (json_int_t)orders->swarm_tokens, "update_bytes",
        (json_int_t)update_bytes, "dense_bytes", (json_int_t)dense_bytes, "bytes_sent", (json_int_t)orders->bytes_sent,
        "bytes_received", (json_int_t)orders->bytes_received, "memory", (json_int_t)self->tally.memory, "seconds",
        "steps", spent[HS_SPENT_STEPS], "outer", spent[HS_SPENT_OUTER], "waiting", spent[HS_SPENT_WAITING], "saving",
        spent[HS_SPENT_SAVING], "evaluating", spent[HS_SPENT_EVALUATING]);
    memset(self->time.round, 0, sizeof self->time.round);
    return hs_metrics_write(&self->shop.metrics, "round", line, err);
}

static bool close_round(trainer *self, hs_error *err) {
    const uint32_t steps = self->progress.steps;
    hs_news news = {0};
    self->spoilt = !(self->shared->alone ? enter_alone : make_update)(self, &news, err);
    if (self->spoilt)
        return hs_fail_in(err, "round %u", self->progress.round);
    const uint64_t update_bytes = news.draft ? news.draft->size : 0;
    hs_turn_taken(HS_TURN_CLOSE, &self->orders.pace, &self->progress);
    book(self, HS_SPENT_OUTER);
    self->tally.memory = hs_model_peak_bytes(self->shop.model);
    post(self, news, true);

    const bool last = self->progress.round == hs_spec_rounds(self->spec);
    const bool checkpoint = !last && hs_saver_is_due(&self->saver);
    const bool ledger = self->shared->alone && (last || hs_shared_keeps(self->shared, self->progress.round));
    return ((!checkpoint && !ledger) || save(self, checkpoint, err)) && record_round(self, steps, update_bytes, err);
}

static void release_ledger(trainer *self) {
    if (self->holds_ledger)
        uv_rwlock_rdunlock(&self->shared->lock);
    self->holds_ledger = false;
}

// Runs with the shared weights in the model, which leaves the ledger free for the keeper.
static bool assess(void *context, hs_error *err) {
    trainer *self = context;
    release_ledger(self);
    const uint32_t round = self->assessed_round = self->orders.pace.entered;
    self->assessed_version = self->orders.pace.version;
    hs_assessment result;
    const bool ok =
        hs_assess(&self->shop.assessor, round, &result, err) &&
        hs_metrics_write(&self->shop.metrics, "eval",
                         json_pack("{si si so so so?}", "round", round, "step",
                                   (int)HS_MIN((uint64_t)round * self->spec->outer.every, self->spec->train.steps),
                                   "val_loss", hs_json_number(result.val_loss), "hellaswag",
                                   hs_json_number(result.hellaswag), "sample",
                                   json_stringn((const char *)result.sample.data, result.sample.size)),
                         err);
    if (ok)
        self->tally.val_loss = result.val_loss;
    hs_buffer_free(&result.sample);
    if (ok || hs_board_is_stopping(self->options->board))
        return true;
    // Every node may read one server for this, and a moment's outage of it must not end them all.
    const bool is_last = round == hs_spec_rounds(self->spec);
    if (!is_last)
        hs_warn("round %u was not evaluated: %s", round, err->message);
    return !is_last;
}

static bool assessment_is_due(const trainer *self) {
    const hs_pace *pace = &self->orders.pace;
    const uint32_t every = self->options->settings->eval.every;
    if (!hs_assessor_has_work(&self->shop.assessor))
        return false;
    if (pace->entered == hs_spec_rounds(self->spec))
        return pace->done && self->assessed_version != pace->version;
    return every && pace->entered / every > self->assessed_round / every;
}

// A reset or a rebase.
static bool move_to_shared(trainer *self, hs_turn turn, hs_error *err) {
    const hs_weights weights = {self->shared->initial, self->shared->replica.ledger};
    const bool assessing = turn == HS_TURN_REBASE && assessment_is_due(self);
    uv_rwlock_rdlock(&self->shared->lock);
    self->holds_ledger = true;
    if (!self->shared->replica.whole) { // it is being replaced, as the next orders will say
        release_ledger(self);
        wait_for_orders(self);
        return true;
    }
    const bool ok = turn == HS_TURN_RESET ? hs_outer_reset(self->shop.outer, &weights, err)
                    : assessing
                        ? hs_outer_with_shared(self->shop.outer, &weights, self->progress.steps, assess, self, err)
                        : hs_outer_rebase(self->shop.outer, &weights, self->progress.steps, err);
    release_ledger(self);
    self->spoilt = !ok;
    hs_turn_taken(turn, &self->orders.pace, &self->progress);
    book(self, assessing ? HS_SPENT_EVALUATING : HS_SPENT_OUTER);
    post(self, (hs_news){0}, true);
    return ok;
}

// Once there is a ledger, it shows whether the checkpoint's progress is still unsent. If it is not, or there is no
// checkpoint, the ledger may hold samples that lie past the saved place in the data.
static void resume(trainer *self) {
    const hs_bookmark *bookmark = &self->shop.bookmark;
    const hs_pace *pace = &self->orders.pace;
    self->has_resumed = true;
    self->moment_steps = bookmark->moment_steps;
    self->assessed_round = self->shop.has_bookmark ? pace->entered : 0;
    if (!self->shop.has_bookmark || !hs_may_resume(pace, &bookmark->author, bookmark->round)) {
        hs_batches_skip(&self->shop.batches, pace->heard - HS_MIN(pace->heard, bookmark->round));
        if (pace->heard)
            self->progress.first_free_part = HS_MAX(self->progress.first_free_part, self->options->next_part);
        return;
    }
    self->progress.history = pace->history;
    self->progress.round = bookmark->round;
    self->progress.steps = bookmark->steps;
}

static hs_turn next_turn(trainer *self) {
    const hs_pace *pace = &self->orders.pace;
    if (!self->has_resumed && pace->history)
        resume(self);
    const hs_turn turn = hs_next_turn(self->spec, pace, &self->progress);
    // Alone, the round is in the ledger already; waiting to hear so keeps the run reproducible.
    if (self->shared->alone && turn == HS_TURN_STEP && pace->entered < self->progress.round)
        return HS_TURN_WAIT;
    const bool at_end = turn == HS_TURN_WAIT && pace->done && pace->history == self->progress.history;
    return at_end && assessment_is_due(self) ? HS_TURN_REBASE : turn;
}

// The life of a round: steps, an update, and a move onto the shared weights once the peers' updates are in.
static bool take_turns(trainer *self, hs_error *err) {
    for (bool ok = true; ok;) {
        self->orders = hs_board_orders(self->options->board);
        if (self->orders.order >= HS_ORDER_STOP)
            return true;
        const hs_turn turn = next_turn(self);
        self->time.running &= self->progress.round < hs_spec_rounds(self->spec);
        switch (turn) {
        case HS_TURN_STEP:
            ok = take_step(self, err);
            break;
        case HS_TURN_CLOSE:
            ok = close_round(self, err);
            break;
        case HS_TURN_RESET:
        case HS_TURN_REBASE:
            ok = move_to_shared(self, turn, err);
            break;
        case HS_TURN_SKIP:
            hs_turn_taken(turn, &self->orders.pace, &self->progress);
            break;
        case HS_TURN_WAIT:
            if (self->orders.order == HS_ORDER_FINISH)
                return true;
            wait_for_orders(self);
            break;
        }
    }
    return false;
}

// After another thread's failure, the ledger or the folder may not be sound.
static bool should_save_on_leaving(trainer *self) {
    self->orders = hs_board_orders(self->options->board);
    return !self->spoilt && self->orders.order != HS_ORDER_ABORT && self->tally.tokens &&
           self->progress.history == self->orders.pace.history && self->progress.round < hs_spec_rounds(self->spec);
}

void hs_train(void *options) {
    trainer self = {.options = options, .tally = HS_EMPTY_TALLY};
    hs_board *board = self.options->board;
    self.shared = self.options->shared;
    self.spec = &self.shared->spec;
    self.saver = (hs_saver){.shared = self.shared, .board = board};
    hs_error err;
    const double began = hs_now();
    self.tally.ready = hs_trace_open(&self.trace, self.options->settings->trace, self.shared->folder, &err) &&
                       hs_workshop_open(&self.shop, self.options, &self.progress, &err);
    if (self.tally.ready)
        hs_saver_plan_first(&self.saver, self.shop.model, began);
    bool ok = self.tally.ready && take_turns(&self, &err);
    // Being told to stop makes slow reads of data fail, which leaves the model as it was.
    ok = ok || (hs_board_is_stopping(board) && !self.spoilt);
    const bool saving = should_save_on_leaving(&self);
    if (!ok) // before saving, since the board keeps the first failure
        hs_board_fail(board, &err);
    if (saving && !save(&self, true, &err))
        hs_board_fail(board, &err);
    if (!hs_trace_finish(&self.trace, &err))
        hs_board_fail(board, &err);
    hs_saver_finish(&self.saver);
    hs_workshop_close(&self.shop);
    post(&self, (hs_news){.ended = true}, true);
}
