// What a node says of itself: the object in status.json, which is also its --json result.
#pragma once

#include "net/net.h"
#include "node/run/keeper.h"
#include "proto/swarm.h"

#include <jansson.h>

// What carries over from one process to the next, by way of status.json.
typedef struct {
    uint64_t own_tokens, bytes_sent, bytes_received, updates, update_bytes, next_part;
    double busy, val_loss;
    uint16_t port;
    hs_hash confirmed;
} hs_carried;

hs_carried hs_status_carried(const char *folder);

// When the node last got anywhere.
typedef struct {
    hs_phase phase;
    uint32_t round;
    uint64_t tokens;
    double fetched, at;
} hs_pulse;

typedef struct {
    const hs_swarm *swarm;
    const hs_shared *shared; // NULL before its spec is there
    const char *ending;      // the phase of a node that has left the swarm; else NULL
    const char *listen_host;
    uint32_t peers;
    hs_carried totals; // with this process's own
    hs_tally tally;
    hs_progress progress;
    hs_ledger_summary ledger;
    const char *name;
    uint64_t instance;
    hs_pulse *pulse; // zeroed at first, and kept from one call to the next
} hs_status_sources;

enum { HS_STATUS_FORMAT = 1 };

// Returns NULL if out of memory.
json_t *hs_status_make(const hs_status_sources *sources);
