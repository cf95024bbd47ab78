#include "base/units.h"
#include "node/cli/commands.h"
#include "node/cli/several.h"
#include "node/config/config.h"
#include "node/model/device.h"
#include "node/monitor/metrics.h"
#include "node/store/identity.h"

#include <unistd.h>

enum { MOST_NODES = 256 };

typedef struct {
    const hs_call *call;
    const char *folder;
    hs_config config;
    size_t count;
} simulation;

static hs_path node_folder(void *context, size_t index) {
    return hs_path_of("%s/node-%zu", ((const simulation *)context)->folder, index);
}

// Each joiner has an invite of its own name, so that logs tell them apart.
static bool add_invite(simulation *self, size_t index, hs_strings *words, hs_error *err) {
    const hs_path name = hs_path_of("node-%zu", index), folder = hs_path_of("%s/invites/%s", self->folder, name.text);
    const hs_path path = hs_store_path(folder.text, HS_STORE_INVITE);
    hs_owner_key owner;
    hs_invite invite;
    return hs_read_owner_key(hs_store_path(node_folder(self, 0).text, HS_STORE_OWNER_KEY).text, &owner, err) &&
           hs_invite_new(&owner, name.text, &invite, err) && hs_folder_make(folder.text, err) &&
           hs_store_write_invite(folder.text, &invite, err) && hs_add_words(words, err, "--invite", path.text, NULL);
}

static bool node_command(void *context, size_t index, const char *first, hs_strings *words, hs_error *err) {
    simulation *self = context;
    const char *config = hs_call_operands(self->call)->items[0];
    const bool ok = first ? hs_add_words(words, err, "join", first, "--config", config, "--assets",
                                         hs_node_assets(node_folder(self, 0).text).text, NULL) &&
                                add_invite(self, index, words, err)
                          : hs_add_words(words, err, "start", config, "--listen",
                                         self->count > 1 ? HS_SIBLINGS_ADDRESS : "none", NULL);
    return ok &&
           hs_add_words(words, err, "--dir", node_folder(self, index).text, "--wait-for",
                        hs_path_of("%zu", self->count - 1).text, "--slot",
                        hs_path_of("%zu/%zu", index, self->count).text, NULL) &&
           hs_share_machine(self->call, &self->config.settings, index, self->count, words, err);
}

static bool sum_up(const simulation *self, json_t *nodes, json_t *result, hs_error *err) {
    const json_t *first = json_array_get(nodes, 0), *hash = json_object_get(first, "state_hash");
    bool finished = json_array_size(nodes) == self->count, agreed = finished && json_is_string(hash);
    double updates = 0, update_bytes = 0, sent = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        agreed &= json_equal(json_object_get(node, "state_hash"), hash);
        finished &= hs_json_number_in(node, "round") == hs_json_number_in(node, "rounds");
        updates += hs_json_number_in(node, "updates");
        update_bytes += hs_json_number_in(node, "update_bytes");
        sent += hs_json_number_in(node, "bytes_sent");
    }
    const double params = hs_json_number_in(first, "params"),
                 bits = updates > 0 ? 8 * update_bytes / updates / params : 0;
    json_object_update_new(result, json_pack("{sO sb so sO? so}", "nodes", nodes, "agreed", agreed, "val_loss",
                                             hs_json_number(hs_json_number_in(first, "val_loss")), "params",
                                             json_object_get(first, "params"), "bits_per_param", hs_json_number(bits)));
    if (!agreed)
        return !finished || hs_fail(err, "the nodes ended with different models; run the command again to merge them");
    printf("all %zu nodes hold the same model, state %.16s, after %.0f rounds\n", self->count, json_string_value(hash),
           hs_json_number_in(first, "round"));
    printf("they sent %s in all, at %.2f bits a parameter for each update\n", hs_show_bytes(sent).text, bits);
    return true;
}

static bool run(const hs_call *call, json_t *result, hs_error *err) {
    simulation self = {.call = call, .folder = hs_call_text(call, "dir")};
    int64_t count = 0;
    if (!hs_call_integer(call, "nodes", 1, MOST_NODES, &count, err) ||
        !hs_config_load(hs_call_operands(call)->items[0], hs_call_all(call, "set"), &self.config, err))
        return false;
    self.count = (size_t)count;
    hs_share_memory(&self.config.settings.compute, self.count);
    const bool existed = hs_file_exists(self.folder);
    json_t *nodes = json_array();
    const bool ok = hs_launch_brood(&(hs_brood){self.count, true, &self, node_folder, node_command},
                                    &self.config.settings, nodes, err) &&
                    sum_up(&self, nodes, result, err);
    if (!ok && !existed)
        rmdir(self.folder); // only if the first node left nothing in it
    json_decref(nodes);
    hs_config_free(&self.config);
    return ok;
}

const hs_command hs_command_sim = {
    .name = "sim",
    .operands = "CONFIG",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Run a swarm of real node processes on this machine\n"
               "They talk over loopback TCP, and live in D/node-0 and so on. The same command resumes them.",
    .options =
        (const hs_option[]){
            {"nodes", "N", "How many nodes", true},
            {"dir", "D", "The folder for their folders", true},
            {"set", "KEY=VALUE", "Override a config key; VALUE is YAML"},
            {0},
        },
    .run = run,
};
