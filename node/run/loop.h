// A libuv loop with what every command that runs one needs.
#pragma once

#include "base/error.h"

#include <uv.h>

typedef struct {
    uv_loop_t uv;
    uv_timer_t tick;
    uv_check_t after_events;
    uv_async_t wake; // for other threads
    uv_signal_t signals[2], hang_up;
    void (*advance)(void *context);
    void *context;
    bool interrupted; // by SIGTERM, Ctrl-C or a closed terminal; then either of the first two ends the process at once
    uint64_t interrupted_at;
    bool ended;
} hs_loop;

// The loop must not be moved.
bool hs_loop_open(hs_loop *loop, hs_error *err);
// Calls `advance` every `tick` seconds and after each batch of events, until it sets `ended`.
void hs_loop_run(hs_loop *loop, double tick, void (*advance)(void *context), void *context);
// Waits for the caller's handles, which it must have closed, and for queued work.
void hs_loop_close(hs_loop *loop);
