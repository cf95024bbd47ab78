#include "node/store/saved.h"

#include "base/macros.h"
#include "node/hf/assets.h"
#include "node/store/state.h"

#include <stdlib.h>

static int compare_numbers(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

// Lists round 0, the kept rounds, and those from `first` to `last`, which the state itself gives.
static bool fail_not_kept(const char *folder, uint32_t round, uint32_t first, uint32_t last, hs_error *err) {
    hs_strings kept = {0};
    hs_buffer list = {0};
    hs_folder_list(hs_store_path(folder, HS_STORE_KEPT).text, &kept, err);
    if (kept.count)
        qsort((void *)kept.items, kept.count, sizeof *kept.items, compare_numbers);
    hs_buffer_append(&list, "0, ", first ? 3 : 0);
    for (size_t i = 0; i < kept.count; i++) {
        char *end;
        const unsigned long number = strtoul(kept.items[i], &end, 10);
        if (!*end && number && number < first) {
            hs_buffer_append(&list, kept.items[i], strlen(kept.items[i]));
            hs_buffer_append(&list, ", ", 2);
        }
    }
    const hs_path latest = first == last ? hs_path_of("%u", last) : hs_path_of("%u to %u", first, last);
    hs_fail_call(err, "%s does not hold round %u; it holds rounds %.600s%s, and node.keep_every keeps more", folder,
                 round, list.failed ? "" : (const char *)list.data, latest.text);
    hs_buffer_free(&list);
    hs_strings_free(&kept);
    return false;
}

// Enters the rounds up to `end`, and settles each at once, since none will change.
static bool replay(hs_replica *replica, const hs_update_set *updates, uint32_t end, hs_error *err) {
    bool ok = true;
    for (size_t next = 0; ok && replica->settled.round < end;) {
        const uint32_t round = replica->settled.round;
        hs_update_set chosen = {0};
        for (; ok && next < updates->count && updates->items[next]->round <= round; next++) {
            hs_update *update = updates->items[next];
            if (update->round == round)
                ok = (hs_replica_check(replica, update, true, err) ||
                      hs_fail_in(err, "run the node to fetch a good copy of the update of '%s' for round %u",
                                 update->author.name, round)) &&
                     (hs_update_set_add(&chosen, update) || hs_fail_memory(err));
        }
        hs_update_set_choose(&chosen);
        ok = ok && hs_replica_enter(replica, round, &chosen, err) &&
             hs_replica_do(replica, &(hs_job){.kind = HS_JOB_SETTLE}, err);
        for (size_t i = 0; i < chosen.count; i++)
            hs_state_rest_body(chosen.items[i]);
        hs_update_set_clear(&chosen);
    }
    return ok;
}

// The updates are read before the ledger, so that a running node cannot remove one that the ledger lacks.
static bool load_from_state(hs_saved *saved, const char *folder, const hs_run *run, int64_t round, uint32_t reported,
                            hs_error *err) {
    hs_state state;
    hs_update_set updates = {0};
    hs_sealed_reader reader = {0};
    hs_mark mark = {0};
    bool ok = hs_state_find(&state, folder, err) &&
              (state.complete || hs_fail(err, "%s has no model yet; let the node finish joining", folder)) &&
              hs_state_read_updates(&state, run, 0, &updates, err) && hs_state_open_ledger(&state, &reader, &mark, err);
    // Peers' updates for the round that the node is still training are on disk, and not yet in its model.
    const uint32_t heard = updates.count ? updates.items[updates.count - 1]->round + 1 : 0;
    const uint32_t last = HS_MAX(mark.round, HS_MIN(heard, reported));
    const uint32_t wanted = round == HS_LATEST_ROUND ? last : (uint32_t)round;
    ok = ok && ((wanted >= mark.round && wanted <= last) || fail_not_kept(folder, wanted, mark.round, last, err)) &&
         hs_ledger_file_load(&reader, &mark, &saved->replica, err) && replay(&saved->replica, &updates, wanted, err);
    hs_sealed_close(&reader);
    hs_update_set_clear(&updates);
    return ok;
}

// This needs nothing of the state, which may be what has been lost.
static bool load_kept(hs_saved *saved, const char *folder, uint32_t round, hs_error *err) {
    hs_sealed_reader reader;
    hs_mark mark;
    const bool ok =
        hs_kept_open(folder, round, &reader, &mark, err) && hs_ledger_file_load(&reader, &mark, &saved->replica, err);
    hs_sealed_close(&reader);
    return ok;
}

static bool check_assets(const hs_saved *saved, hs_error *err) {
    for (size_t i = 0; i < saved->spec.asset_count; i++) {
        const hs_path path = hs_store_path(saved->assets.text, saved->spec.assets[i].name);
        if (!hs_asset_resembles(&saved->spec.assets[i], path.text))
            return hs_fail(err, "%s is missing or has changed; let the node finish joining, or put the original back",
                           path.text);
    }
    return true;
}

bool hs_saved_open(hs_saved *saved, const char *folder, int64_t round, hs_pool *pool, hs_error *err) {
    *saved = (hs_saved){.assets = hs_node_assets(folder)};
    json_t *status = hs_store_read_status(folder);
    // A node that has yet to load its ledger reports round 0.
    const bool has_round = json_is_string(json_object_get(status, "state_hash"));
    const uint32_t reported = has_round ? (uint32_t)json_integer_value(json_object_get(status, "round")) : UINT32_MAX;
    const uint64_t next_part = (uint64_t)json_integer_value(json_object_get(status, "next_part"));
    json_decref(status);

    hs_buffer bytes = {0};
    const bool has_spec = hs_store_read_spec(folder, &bytes, &saved->spec, err);
    const hs_run run = {hs_hash_of(bytes.data, bytes.size), saved->spec.owner};
    hs_buffer_free(&bytes);
    if (!has_spec || !check_assets(saved, err) || !hs_tensors_of(&saved->spec.shape, &saved->tensors, err))
        return false;
    saved->next_part = HS_MAX(next_part, saved->spec.first_part);
    saved->weights.initial = saved->initial =
        hs_initial_open(saved->assets.text, &saved->tensors, saved->spec.train.seed, err);
    if (!saved->initial || round == 0)
        return saved->initial;
    const bool is_kept = round != HS_LATEST_ROUND && hs_is_kept(folder, (uint32_t)round);
    if (!hs_replica_open(&saved->replica, &saved->spec, &saved->tensors.layout, pool, err) ||
        !(is_kept ? load_kept(saved, folder, (uint32_t)round, err)
                  : load_from_state(saved, folder, &run, round, reported, err)))
        return false;
    saved->weights.ledger = saved->replica.ledger;
    saved->round = saved->replica.settled.round;
    saved->tokens = saved->replica.settled.tokens;
    return true;
}

void hs_saved_close(hs_saved *saved) {
    hs_replica_close(&saved->replica);
    hs_initial_close(saved->initial);
    hs_tensors_free(&saved->tensors);
    hs_spec_free(&saved->spec);
    *saved = (hs_saved){0};
}
