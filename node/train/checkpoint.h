// What a trainer needs to go on as if it had not stopped: own weights, base, residual, moments and the place in the
// data. The trainer only copies them to the system's cache; a thread of its own waits for the disk.
#pragma once

#include "node/train/board.h"
#include "node/train/outer.h"
#include "node/train/shared.h"

typedef struct {
    hs_public_key author;
    uint32_t round, steps;
    uint64_t moment_steps, slot_claims, first_free_part;
    hs_buffer position;
} hs_bookmark;

// `*found` is false for a folder without a checkpoint. The caller frees `bookmark->position`.
bool hs_checkpoint_load(const char *folder, hs_model *model, hs_outer *outer, hs_bookmark *bookmark, bool *found,
                        hs_error *err);

typedef struct {
    hs_shared *shared;
    hs_board *board; // told if a write fails
    hs_sealed_writer ledger, checkpoint;
    uint32_t ledger_round; // the last that was stored from here
    uv_thread_t thread;
    bool has_thread;
    atomic_bool writing;
    double next_at;
} hs_saver;

// Until one has been timed, its cost is guessed from the model's size.
void hs_saver_plan_first(hs_saver *saver, const hs_model *model, double began);
// Whether a checkpoint now would keep the time lost to them under 1%, or is worth up to 5% to a node that is alone.
bool hs_saver_is_due(const hs_saver *saver);
// Whether one has been due for so long that it should not wait for the round's end.
bool hs_saver_is_overdue(const hs_saver *saver);
// Stores the ledger of a node that is alone and, unless `bookmark` is NULL, a checkpoint.
bool hs_saver_save(hs_saver *saver, hs_model *model, hs_outer *outer, const hs_bookmark *bookmark, hs_error *err);
// Waits for the disk.
void hs_saver_finish(hs_saver *saver);
