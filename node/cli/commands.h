// Every command. Each is defined in the file of its name, and listed in main.c.
#pragma once

#include "node/cli/command.h"

extern const hs_command hs_command_eval;
extern const hs_command hs_command_export;
extern const hs_command hs_command_generate;
extern const hs_command hs_command_tokenize;
extern const hs_command hs_command_bench_train;
extern const hs_command hs_command_plan;
extern const hs_command hs_command_start;
extern const hs_command hs_command_join;
extern const hs_command hs_command_sim;
extern const hs_command hs_command_status;
extern const hs_command hs_command_invite;
extern const hs_command hs_command_revoke;
extern const hs_command hs_command_bench_codec;
extern const hs_command hs_command_report;
