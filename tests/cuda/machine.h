// The machine that the stand-ins pretend to be, for tests to change and to watch.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    SOUND_CUDNN,
    CUDNN_FOR_OLDER_CUDA,
    CUDNN_WITHOUT_ENGINE,
    CUDNN_WITH_WRONG_RESULTS,
    CUDNN_WITH_WRONG_LOG_SUMS,
    CUDNN_THAT_FAULTS,
} stand_in_cudnn;

typedef struct {
    int cards, capability, driver_version; // 90 is compute capability 9.0
    size_t memory_bytes;
    const char *missing_library; // part of its name
    stand_in_cudnn cudnn;
    bool graphs_fail, kernels_fault;

    // Counts. The last two are of work done, in a graph or not.
    long host_waits, graph_launches, kernels_run, cudnn_runs;
} stand_in_machine;

#ifdef __cplusplus
extern "C" stand_in_machine machine;
#else
extern stand_in_machine machine;
#endif
