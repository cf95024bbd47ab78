#include "node/run/keeper.h"

#include "base/macros.h"
#include "base/units.h"
#include "node/store/assets.h"
#include "node/store/identity.h"

// Storing the ledger and hashing it each take at most one part in so many of the keeper's time.
static const double REST_AFTER_STORING = 200, REST_AFTER_HASHING = 20;
enum { MOST_THREADS = 16 };

static bool adopt(hs_keeper *keeper, hs_job *job, hs_error *err) {
    hs_shared *shared = keeper->shared;
    const hs_slice bytes = hs_buffer_slice(&job->data);
    if (!hs_spec_decode(bytes, &shared->spec, err) || !hs_tensors_of(&shared->spec.shape, &shared->tensors, err))
        return false;
    if (!hs_is_node_folder(shared->folder) &&
        !hs_file_replace(hs_store_path(shared->folder, HS_STORE_SPEC).text, bytes, HS_MODE_PLAIN, err))
        return false;
    hs_board_reach(keeper->board, HS_STAGE_SPEC);
    job->spec = &shared->spec;
    job->layout = &shared->tensors.layout;
    job->data.size = 0;
    if (!hs_board_await(keeper->board, HS_STAGE_MODEL) ||
        !hs_assets_survey(shared->folder, &shared->spec, keeper->nearby_assets, keeper->pool,
                          hs_board_cancel(keeper->board), &job->data, err)) {
        job->stale = hs_board_is_stopping(keeper->board);
        return job->stale;
    }
    return !shared->alone || !job->data.size || !memchr(job->data.data, 0, job->data.size) ||
           hs_fail(err, "a file is missing from %s; put it back, or name a peer that has it with --peer",
                   hs_node_assets(shared->folder).text);
}

static bool open_replica(hs_keeper *keeper, hs_error *err) {
    hs_shared *shared = keeper->shared;
    if (!hs_assets_finish(shared->folder, &shared->spec, err))
        return false;
    shared->initial =
        hs_initial_open(hs_node_assets(shared->folder).text, &shared->tensors, shared->spec.train.seed, err);
    if (!shared->initial ||
        !hs_replica_open(&shared->replica, &shared->spec, &shared->tensors.layout, keeper->pool, err))
        return false;
    hs_board_reach(keeper->board, HS_STAGE_ASSETS);
    return true;
}

static bool load(hs_keeper *keeper, hs_job *job, hs_error *err) {
    hs_shared *shared = keeper->shared;
    if ((!shared->replica.ledger && !open_replica(keeper, err)) || !hs_state_find(&shared->state, shared->folder, err))
        return false;
    job->refused = !shared->state.complete;
    if (job->refused)
        return !shared->alone ||
               hs_fail(err, "%s has lost its state; name a peer that has it with --peer", shared->folder);
    hs_sealed_reader reader;
    const bool ok = hs_state_open_ledger(&shared->state, &reader, &job->mark, err) &&
                    hs_ledger_file_load(&reader, &job->mark, &shared->replica, err) &&
                    hs_state_sweep_drafts(&shared->state, err) &&
                    hs_state_read_updates(&shared->state, &shared->run, job->mark.round, &job->set, err);
    hs_sealed_close(&reader);
    const uint32_t round = keeper->stored_round = job->mark.round;
    // A crash may have come between storing a ledger and keeping it.
    return ok && (!hs_shared_keeps(shared, round) || hs_is_kept(shared->folder, round) ||
                  hs_state_keep_ledger(&shared->state, round, err));
}

static bool store_ledger(hs_keeper *keeper, hs_error *err) {
    hs_shared *shared = keeper->shared;
    const uint32_t round = keeper->stored_round = shared->replica.settled.round;
    const double began = hs_now();
    hs_sealed_writer writer = {0};
    const bool ok = hs_state_draft_ledger(&shared->state, &shared->replica, &writer, err) &&
                    hs_state_commit_ledger(&shared->state, &writer, round, hs_shared_keeps(shared, round), err);
    hs_sealed_discard(&writer);
    keeper->store_at = hs_now() + REST_AFTER_STORING * (hs_now() - began);
    return ok;
}

static bool store_is_due(const hs_keeper *keeper) {
    const hs_replica *replica = &keeper->shared->replica;
    return replica->whole && (hs_now() >= keeper->store_at || hs_shared_keeps(keeper->shared, replica->settled.round) ||
                              replica->settled.round - keeper->stored_round >= HS_MOST_UNSTORED_ROUNDS);
}

static bool do_in_memory(hs_keeper *keeper, hs_job *job, hs_error *err) {
    hs_shared *shared = keeper->shared;
    // Only this thread changes the ledger, unless the node is alone, and then no job reads it.
    if (!hs_job_writes_ledger(job))
        return hs_replica_do(&shared->replica, job, err);
    uv_rwlock_wrlock(&shared->lock);
    const bool ok = job->kind == HS_JOB_LOAD ? load(keeper, job, err) : hs_replica_do(&shared->replica, job, err);
    uv_rwlock_wrunlock(&shared->lock);
    return ok;
}

static bool do_on_disk(hs_keeper *keeper, hs_job *job, hs_error *err) {
    hs_shared *shared = keeper->shared;
    switch (job->kind) {
    case HS_JOB_ADOPT:
        return adopt(keeper, job, err);
    case HS_JOB_READ_ASSET:
        return hs_asset_read_chunk(shared->folder, &shared->spec.assets[job->asset], job->chunk, &job->data, err);
    case HS_JOB_WRITE_ASSET:
        return hs_asset_write_chunk(shared->folder, &shared->spec.assets[job->asset], job->chunk,
                                    hs_buffer_slice(&job->data), err);
    case HS_JOB_KEEP:
        return job->refused || job->stored || hs_state_write_update(&shared->state, job->update, err);
    case HS_JOB_SETTLE:
        return !store_is_due(keeper) || store_ledger(keeper, err);
    case HS_JOB_BEGIN:
        return hs_state_begin(&shared->state, err);
    case HS_JOB_COMPLETE:
        return store_ledger(keeper, err);
    case HS_JOB_SAVE_KEY:
        return hs_store_write_node_key(shared->folder, &job->seed, err);
    case HS_JOB_SAVE_REVOCATION:
        return hs_store_write_revocation(shared->folder, &job->revocation, err);
    default:
        return true;
    }
}

static void rest_bodies(const hs_replica *replica) {
    for (size_t round = 0; round < replica->open_count; round++)
        for (size_t i = 0; i < replica->open[round].count; i++)
            hs_state_rest_body(replica->open[round].items[i]);
}

// Not the time that passed: a moment's wait for the lock or a processor would leave the status stale for minutes.
static double seconds_worked(void) {
    struct timespec worked = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &worked);
    return (double)worked.tv_sec + 1e-9 * (double)worked.tv_nsec;
}

static bool summarise(hs_keeper *keeper, hs_error *err) {
    hs_shared *shared = keeper->shared;
    const double began = seconds_worked();
    uv_rwlock_rdlock(&shared->lock);
    hs_ledger_summary summary = {.known = shared->replica.whole};
    const bool ok = !summary.known || hs_ledger_hash(shared->replica.ledger, keeper->pool, &summary.hash, err);
    summary.top = hs_replica_top(&shared->replica);
    rest_bodies(&shared->replica);
    uv_rwlock_rdunlock(&shared->lock);
    keeper->summarise_at = hs_now() + (summary.known ? REST_AFTER_HASHING * (seconds_worked() - began) : 0);
    uv_mutex_lock(&keeper->lock);
    if (ok && summary.known)
        keeper->summary = summary;
    uv_mutex_unlock(&keeper->lock);
    return ok;
}

static void push(hs_job_queue *queue, hs_job *job) {
    job->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

// Returns false when it is time to close. `*job` is NULL when it is time for a summary.
static bool await_work(hs_keeper *keeper, hs_job **job) {
    uv_mutex_lock(&keeper->lock);
    for (double rest; !keeper->waiting.first && !keeper->closing &&
                      ((rest = keeper->hurried ? 0 : keeper->summarise_at - hs_now()) > 0 || !keeper->summary_stale);) {
        if (keeper->summary_stale)
            (void)uv_cond_timedwait(&keeper->woken, &keeper->lock, (uint64_t)(rest * 1e9));
        else
            uv_cond_wait(&keeper->woken, &keeper->lock);
    }
    *job = keeper->waiting.first;
    const bool has_work = *job || keeper->summary_stale;
    if (*job)
        keeper->waiting.first = (*job)->next;
    keeper->summary_stale = *job && (keeper->summary_stale || hs_job_writes_ledger(*job));
    uv_mutex_unlock(&keeper->lock);
    return has_work;
}

static void keep(void *context) {
    hs_keeper *keeper = context;
    hs_error err;
    for (hs_job *job; await_work(keeper, &job);) {
        const bool ok =
            job ? do_in_memory(keeper, job, &err) && do_on_disk(keeper, job, &err) : summarise(keeper, &err);
        // A job that failed or was cut short never goes back, so the swarm does not act on it.
        if (!ok || (job && job->kind == HS_JOB_ADOPT && job->stale)) {
            if (!ok)
                hs_board_fail(keeper->board, &err);
            if (job)
                hs_job_free(job);
            return;
        }
        if (!job)
            continue;
        uv_mutex_lock(&keeper->lock);
        push(&keeper->done, job);
        uv_mutex_unlock(&keeper->lock);
        uv_async_send(keeper->board->wake);
    }
}

bool hs_keeper_start(hs_keeper *keeper, int threads, hs_error *err) {
    keeper->pool = hs_pool_open(HS_MIN(threads, MOST_THREADS), err);
    if (!keeper->pool)
        return false;
    if (uv_mutex_init(&keeper->lock) == 0 && uv_cond_init(&keeper->woken) == 0 &&
        uv_thread_create(&keeper->thread, keep, keeper) == 0)
        return true;
    hs_pool_close(keeper->pool);
    return hs_fail(err, "cannot start a thread; check this user's limit on processes");
}

static void set_and_wake(hs_keeper *keeper, bool *flag) {
    uv_mutex_lock(&keeper->lock);
    *flag = true;
    uv_cond_signal(&keeper->woken);
    uv_mutex_unlock(&keeper->lock);
}

void hs_keeper_stop(hs_keeper *keeper) {
    set_and_wake(keeper, &keeper->closing);
    uv_thread_join(&keeper->thread);
}

static void free_jobs(hs_job *job) {
    for (hs_job *next; job; job = next) {
        next = job->next;
        hs_job_free(job);
    }
}

void hs_keeper_close(hs_keeper *keeper) {
    free_jobs(keeper->waiting.first);
    free_jobs(keeper->done.first);
    hs_replica_close(&keeper->shared->replica);
    hs_initial_close(keeper->shared->initial);
    hs_tensors_free(&keeper->shared->tensors);
    hs_spec_free(&keeper->shared->spec);
    hs_pool_close(keeper->pool);
    uv_cond_destroy(&keeper->woken);
    uv_mutex_destroy(&keeper->lock);
}

void hs_keeper_submit(hs_keeper *keeper, hs_job *job) {
    uv_mutex_lock(&keeper->lock);
    push(&keeper->waiting, job);
    uv_cond_signal(&keeper->woken);
    uv_mutex_unlock(&keeper->lock);
}

hs_job *hs_keeper_take_done(hs_keeper *keeper) {
    uv_mutex_lock(&keeper->lock);
    hs_job *first = keeper->done.first;
    keeper->done.first = NULL;
    uv_mutex_unlock(&keeper->lock);
    return first;
}

void hs_keeper_note_change(hs_keeper *keeper) {
    set_and_wake(keeper, &keeper->summary_stale);
}

void hs_keeper_hurry(hs_keeper *keeper) {
    set_and_wake(keeper, &keeper->hurried);
}

hs_ledger_summary hs_keeper_summary(hs_keeper *keeper) {
    uv_mutex_lock(&keeper->lock);
    const hs_ledger_summary summary = keeper->summary;
    uv_mutex_unlock(&keeper->lock);
    return summary;
}
