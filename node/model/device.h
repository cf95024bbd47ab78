// From a node's settings to a device in this machine.
#pragma once

#include "node/model/plan.h"

// With none, `err` says why, for the setting `device`.
int hs_gpu_count(const char *device, hs_error *err);

// Leaves NULL in `*gpu` if the settings, or the lack of a GPU under `auto`, say to use the CPU. A GPU that is to train
// must first pass hs_check_device.
bool hs_open_gpu(const hs_model_options *options, hs_device **gpu, hs_error *err);

// Fills in the shares of what is free now, for so many nodes that have yet to start. Under `cuda:all` they take the
// cards in turn.
void hs_share_memory(hs_compute_settings *compute, size_t nodes);

// The budgets are what is free, or if that is less, node.memory or else the node's share. A NULL `gpu` means the CPU.
hs_target hs_target_here(const hs_compute_settings *compute, int threads, const hs_device *gpu);

// Takes a few tiny steps on `device` and on the CPU, and refuses a mismatch. It closes the device, since a device
// records only one model's step.
bool hs_check_device(hs_device *device, const hs_shape *like, hs_error *err);
