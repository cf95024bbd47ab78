// What each node chooses for itself.
#pragma once

#include "base/pool.h"
#include "proto/spec.h"

typedef enum { HS_PRECISION_AUTO, HS_PRECISION_FP32, HS_PRECISION_BF16 } hs_precision;
typedef enum { HS_PLAN_FASTEST, HS_PLAN_LEANEST } hs_plan_choice;

typedef struct {
    hs_strings train, val; // paths, globs or URLs
    char *field;           // NULL: found from the records
} hs_data_settings;

typedef struct {
    uint32_t every;  // rounds; 0 scores only the end
    uint64_t tokens; // 0 scores all
    char *hellaswag; // a file to score too, or NULL
    char *prompt;    // text to continue as a sample, or NULL
} hs_eval_settings;

typedef struct {
    char *device;    // auto, cpu, cuda, cuda:N or cuda:all
    int threads;     // 0: every processor
    uint64_t memory; // bytes; 0: what is free
    hs_precision precision;
    hs_plan_choice plan;
    uint32_t micro_batch; // 0: what fits
    // Bytes, for one of several nodes that a command starts together; 0 for a node that shares with none.
    uint64_t host_share, card_share;
} hs_compute_settings;

static inline int hs_thread_count(const hs_compute_settings *compute) {
    return compute->threads ? compute->threads : hs_processor_count();
}

typedef struct {
    hs_data_settings data;
    hs_eval_settings eval;
    hs_compute_settings compute;
    uint32_t keep_every; // rounds; 0 keeps none
    double max_upload;   // bytes a second; 0 is no limit
    char *http;          // HOST:PORT or NULL
    char *trace;         // STEP, FIRST-LAST or NULL
} hs_settings;

// A joiner's settings: defaults and overrides. A key that the run fixes is refused.
bool hs_settings_load(const hs_strings *overrides, hs_settings *settings, hs_error *err);
void hs_settings_free(hs_settings *settings);
