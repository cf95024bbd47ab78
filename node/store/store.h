// A node's folder (docs/folder.md): its lock and its plain files. Each file is replaced atomically.
#pragma once

#include "base/file.h"
#include "proto/spec.h"

#include <jansson.h>

#define HS_STORE_LOCK "node.lock"
#define HS_STORE_SPEC "run.spec"
#define HS_STORE_OWNER_KEY "owner.key"
#define HS_STORE_NODE_KEY "node.key"
#define HS_STORE_INVITE "node.invite"
#define HS_STORE_INVITED "invited.txt"
#define HS_STORE_PEERS "peers.txt"
#define HS_STORE_STATUS "status.json"
#define HS_STORE_METRICS "metrics.jsonl"
#define HS_STORE_TENSORBOARD "tensorboard"
#define HS_STORE_TRACE "trace.json"
#define HS_STORE_CHECKPOINT "checkpoint"
#define HS_STORE_ASSETS "assets"
#define HS_STORE_STATE "state"
#define HS_STORE_KEPT "kept"
#define HS_STORE_REVOKED "revoked"

hs_path hs_store_path(const char *folder, const char *name);
bool hs_is_node_folder(const char *path);
hs_path hs_node_assets(const char *folder);

// The right to write a folder, which one process has at a time.
typedef struct {
    const char *folder;
    int lock;
    bool fresh; // it held no run
    bool made;  // it did not exist
} hs_store;

// Makes the folder if need be, and clears away what a crash left half written.
bool hs_store_claim(hs_store *store, const char *folder, hs_error *err);
// With `undo`, a fresh folder is left as it was found.
void hs_store_release(hs_store *store, bool undo);
bool hs_store_is_claimed(const char *folder);
bool hs_store_sweep_drafts(const char *path, hs_error *err);

// `bytes` gets the encoding, whose hash is the run's id.
bool hs_store_read_spec(const char *folder, hs_buffer *bytes, hs_spec *spec, hs_error *err);
// Only the encoding, which must be that of `run`. The error names `whose` run that is.
bool hs_store_read_spec_of(const char *folder, const hs_hash *run, const char *whose, hs_buffer *bytes, hs_error *err);

// The lines of a file, less blank ones. A missing file has none.
bool hs_store_read_lines(const char *folder, const char *name, hs_strings *lines, hs_error *err);
// What the node last said of itself, or NULL.
json_t *hs_store_read_status(const char *folder);
