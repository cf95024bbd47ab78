// What `sim` and `node.device: cuda:all` share: the command lines of several nodes on this machine, and running them.
#pragma once

#include "node/cli/command.h"
#include "node/config/settings.h"
#include "node/run/brood.h"

// Where the first node listens if the user opens no port.
#define HS_SIBLINGS_ADDRESS "127.0.0.1:0"

// Appends words, up to a NULL.
bool hs_add_words(hs_strings *words, hs_error *err, ...) __attribute__((sentinel));
// Appends the user's --set options, then those that give node `index` of `count` its share of this machine.
// The settings have been through hs_share_memory.
bool hs_share_machine(const hs_call *call, const hs_settings *settings, size_t index, size_t count, hs_strings *words,
                      hs_error *err);
// Runs the nodes, with one dashboard for them all if node.http asks for it.
bool hs_launch_brood(const hs_brood *brood, const hs_settings *settings, json_t *statuses, hs_error *err);

bool hs_wants_every_gpu(const hs_settings *settings);
// Runs `command` again for the first GPU, and a joiner for each other. `config` may be NULL.
bool hs_launch_on_every_gpu(const hs_command *command, const hs_call *call, hs_settings *settings, const char *config,
                            json_t *result, hs_error *err);
