// What `start` and `join` share: their options, and running a node.
#pragma once

#include "node/cli/command.h"
#include "node/run/node.h"

// clang-format off
#define HS_NODE_OPTIONS \
    {"announce", "HOST:PORT", "The address that others should dial, if they cannot work it out (NAT, a tunnel)"}, \
    {"wait-for", "N", "Train only once N other nodes are there"}, \
    {"stay", NULL, "Keep serving after the last round"}, \
    {"slot", "I/N"}, \
    {"host-share", "BYTES"}, \
    {"card-share", "BYTES"}, \
    {"child"}
// clang-format on

// Appends each address of some lists with commas, and refuses one that is malformed.
bool hs_add_addresses(hs_strings *addresses, const hs_strings *lists, hs_error *err);
// Reads --listen and HS_NODE_OPTIONS.
bool hs_read_node_options(const hs_call *call, hs_node_options *options, hs_error *err);
// Reads the shares of memory that hs_share_machine gave this node, if any.
bool hs_read_shares(const hs_call *call, hs_compute_settings *compute, hs_error *err);

// Claims --dir, has `prepare` fill in the rest of the options, and runs the node. After a failure before the node has
// begun, a folder that held no run is as it was.
typedef bool hs_prepare(void *context, hs_node_options *options, hs_error *err);
bool hs_launch(const hs_call *call, hs_node_options *options, hs_prepare *prepare, void *context, json_t *result,
               hs_error *err);
