// The shared state on disk: state/N/ holds the settled ledger as of some round, and every update since. A node that
// fetches another history fills state/N+1/, which counts only once it has its ledger, so it always has a state to open.
#pragma once

#include "node/store/sealed.h"
#include "proto/replica.h"

typedef struct {
    const char *folder;
    uint64_t generation; // the one being written
    uint64_t complete;   // the newest that has a ledger; 0 if none does
} hs_state;

bool hs_state_find(hs_state *state, const char *folder, hs_error *err);
// Starts the next generation, empty.
bool hs_state_begin(hs_state *state, hs_error *err);
// A new run's first generation: a zero ledger.
bool hs_state_found(const char *folder, hs_error *err);
bool hs_state_sweep_drafts(const hs_state *state, hs_error *err);

// Gives the stored ledger, which holds `round` rounds, a second name under kept/.
bool hs_state_keep_ledger(const hs_state *state, uint32_t round, hs_error *err);
bool hs_is_kept(const char *folder, uint32_t round);

// A ledger file is opened first and loaded later, so that a reader can look at its mark and cannot lose it meanwhile.
bool hs_state_open_ledger(const hs_state *state, hs_sealed_reader *reader, hs_mark *mark, hs_error *err);
bool hs_kept_open(const char *folder, uint32_t round, hs_sealed_reader *reader, hs_mark *mark, hs_error *err);
bool hs_ledger_file_load(hs_sealed_reader *reader, const hs_mark *mark, hs_replica *replica, hs_error *err);
// Writes the replica's settled ledger, which takes its place once committed.
bool hs_state_draft_ledger(const hs_state *state, const hs_replica *replica, hs_sealed_writer *writer, hs_error *err);
// Also removes the updates that the ledger now holds, and with `keep` keeps the ledger.
bool hs_state_commit_ledger(hs_state *state, hs_sealed_writer *writer, uint32_t round, bool keep, hs_error *err);

// Writes an update durably. A large body then moves from the heap to a mapping of that file.
bool hs_state_write_update(const hs_state *state, hs_update *update, hs_error *err);
// The stored updates from `first_round` on, in order of round, with their bodies unchecked.
bool hs_state_read_updates(const hs_state *state, const hs_run *run, uint32_t first_round, hs_update_set *updates,
                           hs_error *err);
bool hs_state_has_updates(const hs_state *state);
// Lets the system take back the memory of a mapped body until it is next read.
void hs_state_rest_body(const hs_update *update);
