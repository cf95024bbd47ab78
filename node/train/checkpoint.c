#include "node/train/checkpoint.h"

#include "base/units.h"
#include "node/store/store.h"

// Training goes on for this many times as long as the last checkpoint held it up.
static const double TRAINING_PER_STALL = 150;
// Nothing else holds the work of a node that is alone, so it gives more to keep that from lying unsaved for hours.
static const double LONGEST_UNSAVED = 3600, LEAST_TRAINING_PER_STALL = 20;
// A checkpoint is of use until its round is sent, so one made as a round begins serves longest, and is worth a wait.
static const double WAIT_FOR_ROUND_END = 300;
static const double USUAL_BYTES_PER_SECOND = 2e9; // into the system's cache

static bool read_bookmark(hs_sealed_reader *reader, hs_bookmark *bookmark, hs_error *err) {
    hs_record record;
    hs_record_open(&record, hs_buffer_slice(&reader->heading));
    hs_get_exact(&record.fields, &bookmark->author, sizeof bookmark->author);
    bookmark->round = (uint32_t)hs_get_uint(&record.fields, HS_MOST_ROUNDS);
    bookmark->steps = (uint32_t)hs_get_uint(&record.fields, UINT32_MAX);
    bookmark->moment_steps = hs_get_uint(&record.fields, INT64_MAX);
    bookmark->slot_claims = hs_get_uint(&record.fields, INT64_MAX);
    bookmark->first_free_part = hs_get_uint(&record.fields, INT64_MAX);
    const hs_slice position = hs_get_bytes(&record.fields);
    if (!hs_record_close(&record))
        return hs_sealed_fail_damaged(reader, err);
    return hs_buffer_append(&bookmark->position, position.data, position.size) || hs_fail_memory(err);
}

bool hs_checkpoint_load(const char *folder, hs_model *model, hs_outer *outer, hs_bookmark *bookmark, bool *found,
                        hs_error *err) {
    const hs_path path = hs_store_path(folder, HS_STORE_CHECKPOINT);
    *found = hs_file_exists(path.text);
    if (!*found)
        return true;
    hs_sealed_reader reader;
    const char *remedy = "delete it to go on from the shared weights";
    bool ok = hs_sealed_open(&reader, path.text, remedy, err) && read_bookmark(&reader, bookmark, err);
    if (ok && !(hs_model_load_moments(model, hs_sealed_read, &reader, err) &&
                hs_outer_load(outer, hs_sealed_read, &reader, err)))
        ok = strstr(err->message, path.text) ? false : hs_fail_in(err, "%s cannot be used; %s", path.text, remedy);
    ok = ok && hs_sealed_verify(&reader, err);
    hs_sealed_close(&reader);
    return ok;
}

static bool draft_checkpoint(hs_saver *saver, hs_model *model, hs_outer *outer, const hs_bookmark *bookmark,
                             hs_error *err) {
    hs_buffer heading = {0};
    hs_put_array(&heading, 7);
    hs_put_bytes(&heading, &bookmark->author, sizeof bookmark->author);
    hs_put_uint(&heading, bookmark->round);
    hs_put_uint(&heading, bookmark->steps);
    hs_put_uint(&heading, bookmark->moment_steps);
    hs_put_uint(&heading, bookmark->slot_claims);
    hs_put_uint(&heading, bookmark->first_free_part);
    hs_put_bytes(&heading, bookmark->position.data, bookmark->position.size);
    heading.failed |= bookmark->position.failed;
    const hs_path path = hs_store_path(saver->shared->folder, HS_STORE_CHECKPOINT);
    const bool ok = hs_sealed_begin(&saver->checkpoint, path.text, &heading, err) &&
                    hs_model_save_moments(model, hs_sealed_write, &saver->checkpoint, err) &&
                    hs_outer_save(outer, hs_sealed_write, &saver->checkpoint, err);
    hs_buffer_free(&heading);
    return ok;
}

static bool draft_ledger(hs_saver *saver, hs_error *err) {
    hs_shared *shared = saver->shared;
    uv_rwlock_wrlock(&shared->lock); // for the keeper's pool
    const uint32_t round = shared->replica.settled.round;
    const bool ok =
        round == saver->ledger_round || hs_state_draft_ledger(&shared->state, &shared->replica, &saver->ledger, err);
    saver->ledger_round = round;
    uv_rwlock_wrunlock(&shared->lock);
    return ok;
}

static void discard(hs_saver *saver) {
    hs_sealed_discard(&saver->ledger);
    hs_sealed_discard(&saver->checkpoint);
}

// The ledger goes first: a checkpoint that is older than the ledger is still of use, and a newer one is not.
static void commit(void *context) {
    hs_saver *saver = context;
    hs_shared *shared = saver->shared;
    hs_error err;
    const bool keep = hs_shared_keeps(shared, saver->ledger_round);
    if ((saver->ledger.draft.stream &&
         !hs_state_commit_ledger(&shared->state, &saver->ledger, saver->ledger_round, keep, &err)) ||
        (saver->checkpoint.draft.stream && !hs_sealed_commit(&saver->checkpoint, &err)))
        hs_board_fail(saver->board, &err);
    discard(saver);
    saver->writing = false;
}

static double rest_after(const hs_saver *saver, double stall) {
    const double rest = TRAINING_PER_STALL * stall;
    return saver->shared->alone ? fmin(rest, fmax(LONGEST_UNSAVED, LEAST_TRAINING_PER_STALL * stall)) : rest;
}

void hs_saver_plan_first(hs_saver *saver, const hs_model *model, double began) {
    const double bytes = (double)saver->shared->tensors.layout.params * (hs_model_has_bf16_weights(model) ? 8 : 20);
    saver->next_at = began + rest_after(saver, bytes / USUAL_BYTES_PER_SECOND);
}

bool hs_saver_is_due(const hs_saver *saver) {
    return !saver->writing && hs_now() >= saver->next_at;
}

bool hs_saver_is_overdue(const hs_saver *saver) {
    return !saver->writing && hs_now() >= saver->next_at + WAIT_FOR_ROUND_END;
}

bool hs_saver_save(hs_saver *saver, hs_model *model, hs_outer *outer, const hs_bookmark *bookmark, hs_error *err) {
    hs_saver_finish(saver);
    const double began = hs_now();
    if ((saver->shared->alone && !draft_ledger(saver, err)) ||
        (bookmark && !draft_checkpoint(saver, model, outer, bookmark, err))) {
        discard(saver);
        return false;
    }
    if (bookmark)
        saver->next_at = hs_now() + rest_after(saver, hs_now() - began);
    saver->writing = true;
    saver->has_thread = uv_thread_create(&saver->thread, commit, saver) == 0;
    if (!saver->has_thread)
        commit(saver);
    return true;
}

void hs_saver_finish(hs_saver *saver) {
    if (saver->has_thread)
        uv_thread_join(&saver->thread);
    saver->has_thread = false;
}
