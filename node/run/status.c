#include "node/run/status.h"

#include "base/macros.h"
#include "base/units.h"
#include "node/monitor/metrics.h"
#include "node/store/store.h"

#include <inttypes.h>
#include <sodium.h>
#include <unistd.h>

static const char *const PHASES[] = {
    [HS_PHASE_CONNECTING] = "connecting",
    [HS_PHASE_ASSETS] = "fetching files",
    [HS_PHASE_STATE] = "fetching state",
    [HS_PHASE_WAITING] = "waiting",
    [HS_PHASE_TRAINING] = "training",
    [HS_PHASE_FINISHING] = "finishing",
    [HS_PHASE_DONE] = "done",
};

static const char *const AGREEMENTS[] = {
    [HS_PEER_JOINING] = "joining",
    [HS_PEER_AGREES] = "agrees",
    [HS_PEER_CATCHING_UP] = "catching up",
    [HS_PEER_FORKED] = "forked",
};

static uint64_t count_in(const json_t *status, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(status, key));
}

hs_carried hs_status_carried(const char *folder) {
    json_t *status = hs_store_read_status(folder);
    hs_carried carried = {
        count_in(status, "own_tokens"),    count_in(status, "bytes_sent"),        count_in(status, "bytes_received"),
        count_in(status, "updates"),       count_in(status, "update_bytes"),      count_in(status, "next_part"),
        hs_json_number_in(status, "busy"), hs_json_number_in(status, "val_loss"), (uint16_t)count_in(status, "port")};
    const char *digest = json_string_value(json_object_get(status, "digest"));
    if (digest && json_is_true(json_object_get(status, "confirmed")))
        sodium_hex2bin(carried.confirmed.bytes, HS_HASH_SIZE, digest, strlen(digest), NULL, NULL, NULL);
    json_decref(status);
    return carried;
}

static json_t *id_of(uint64_t instance) {
    return json_sprintf("%016" PRIx64, instance);
}

// Others' text that is not UTF-8 comes out as null.
static json_t *links_of(const hs_swarm *swarm) {
    hs_peer_view *peers = calloc(HS_MOST_LINKS, sizeof *peers);
    json_t *list = json_array();
    for (size_t i = 0, count = peers ? hs_swarm_peers(swarm, peers, HS_MOST_LINKS) : 0; i < count; i++) {
        const hs_peer_view *peer = &peers[i];
        json_array_append_new(
            list, json_pack("{so so? so? si so so ss}", "id", id_of(peer->instance), "name", json_string(peer->name),
                            "address", json_string(peer->address), "round", (int)HS_MIN(peer->round, HS_MOST_ROUNDS),
                            "tokens_per_s", hs_json_number(peer->tokens_per_second), "round_trip",
                            hs_json_number(peer->round_trip), "agreement", AGREEMENTS[peer->agreement]));
    }
    free(peers);
    return list;
}

static double seconds_left(const hs_status_sources *sources) {
    const hs_spec *spec = &sources->shared->spec;
    const hs_progress *own = &sources->progress;
    const double round_seconds = hs_swarm_view_of(sources->swarm)->round_seconds;
    const double steps =
        fmax(0, spec->train.steps - (double)own->round * spec->outer.every - HS_MIN(own->steps, spec->outer.every));
    return steps * (round_seconds > 0 ? round_seconds / spec->outer.every
                                      : (double)hs_spec_step_tokens(spec) / own->tokens_per_second);
}

static json_t *about_the_run(const hs_status_sources *sources) {
    const hs_shared *shared = sources->shared;
    const hs_spec *spec = &shared->spec;
    const uint64_t step =
        (uint64_t)sources->progress.round * spec->outer.every + HS_MIN(sources->progress.steps, spec->outer.every);
    return json_pack("{ss si si si sI so}", "run", hs_hash_hex(&shared->run.id).text, "rounds", hs_spec_rounds(spec),
                     "step", (int)HS_MIN(step, spec->train.steps), "steps", spec->train.steps, "params",
                     (json_int_t)shared->tensors.layout.params, "seconds_left",
                     hs_json_number(sources->ending ? NAN : seconds_left(sources)));
}

// Peers' work does not count, since it goes on while this node's trainer hangs.
static double idle_seconds(const hs_status_sources *sources) {
    const hs_swarm_view *view = hs_swarm_view_of(sources->swarm);
    const hs_pulse now = {view->phase, sources->progress.round, sources->tally.tokens, view->fetched, hs_now()};
    hs_pulse *last = sources->pulse;
    if (!last->at || now.phase != last->phase || now.round != last->round || now.tokens != last->tokens ||
        now.fetched != last->fetched)
        *last = now;
    return now.at - last->at;
}

json_t *hs_status_make(const hs_status_sources *sources) {
    const hs_swarm_view *view = hs_swarm_view_of(sources->swarm);
    const hs_carried *totals = &sources->totals;
    const hs_ledger_summary *ledger = &sources->ledger;
    json_t *status = json_pack(
        "{ss si ss? sI sI si so sI sI so}", "phase", sources->ending ? sources->ending : PHASES[view->phase], "round",
        ledger->top.round, "state_hash", ledger->known ? hs_hash_hex(&ledger->hash).text : NULL, "tokens",
        (json_int_t)ledger->top.tokens, "own_tokens", (json_int_t)totals->own_tokens, "peers", sources->peers,
        "val_loss", hs_json_number(totals->val_loss), "bytes_sent", (json_int_t)totals->bytes_sent, "bytes_received",
        (json_int_t)totals->bytes_received, "busy", hs_json_number(isnan(totals->busy) ? 0 : totals->busy));
    const hs_tally *tally = &sources->tally;
    json_t *more = json_pack("{sb ss so so so so sI sI sI sI sf so? so? si si si so}", "confirmed", view->confirmed,
                             "digest", hs_hash_hex(&ledger->top.digest).text, "loss", hs_json_number(tally->loss), "lr",
                             hs_json_number(tally->lr), "gradient_norm", hs_json_number(tally->gradient_norm),
                             "tokens_per_s", hs_json_number(sources->progress.tokens_per_second), "memory",
                             (json_int_t)tally->memory, "updates", (json_int_t)totals->updates, "update_bytes",
                             (json_int_t)totals->update_bytes, "next_part", (json_int_t)totals->next_part, "fetched",
                             view->fetched, "address", view->address[0] ? json_string(view->address) : NULL, "listen",
                             totals->port ? json_sprintf("%s:%u", sources->listen_host, totals->port) : NULL, "port",
                             totals->port, "pid", getpid(), "format", HS_STATUS_FORMAT, "links",
                             sources->ending ? json_array() : links_of(sources->swarm));
    json_t *self = json_pack("{so? so sf sf si}", "name", json_string(sources->name), "id", id_of(sources->instance),
                             "time", hs_wall_time(), "idle", idle_seconds(sources), "missing", view->missing);
    const int failures = json_object_update_new(status, more) + json_object_update_new(status, self);
    if (!failures && (!sources->shared || json_object_update_new(status, about_the_run(sources)) == 0))
        return status;
    json_decref(status);
    return NULL;
}
