#include "node/cli/commands.h"
#include "node/cli/launch.h"
#include "node/cli/several.h"
#include "node/config/config.h"
#include "node/store/identity.h"

typedef struct {
    const char *invite_path; // NULL to use the folder's
    hs_buffer spec;
} joining;

static bool prepare(void *context, hs_node_options *options, hs_error *err) {
    joining *self = context;
    const char *folder = options->store->folder;
    if (options->store->fresh)
        return self->invite_path ? hs_store_write_invite(folder, &options->invite, err)
                                 : hs_fail_call(err,
                                                "%s holds no run yet, so --invite FILE is needed; the run's owner "
                                                "makes one with `hearsay invite`",
                                                folder);
    const hs_path stored = hs_store_path(folder, HS_STORE_INVITE);
    if ((!self->invite_path && !hs_read_invite(stored.text, &options->invite, err)) ||
        !hs_store_read_spec_of(folder, &options->invite.run.id, "the invite", &self->spec, err))
        return false;
    options->spec = hs_buffer_slice(&self->spec);
    hs_invite before;
    const bool unchanged =
        hs_read_invite(stored.text, &before, err) && memcmp(&before.key, &options->invite.key, sizeof before.key) == 0;
    return unchanged || hs_store_write_invite(folder, &options->invite, err);
}

static bool load_settings(const hs_call *call, hs_config *config, hs_error *err) {
    return hs_call_has(call, "config")
               ? hs_config_load(hs_call_text(call, "config"), hs_call_all(call, "set"), config, err)
               : hs_settings_load(hs_call_all(call, "set"), &config->settings, err);
}

static bool run(const hs_call *call, json_t *result, hs_error *err) {
    joining self = {.invite_path = hs_call_text(call, "invite")};
    hs_config config = {0};
    hs_strings peers = {0};
    hs_node_options options = {.settings = &config.settings,
                               .peers = &peers,
                               .listen_by_default = !hs_call_has(call, "listen"),
                               .nearby_assets = hs_call_text(call, "assets")};
    bool ok = hs_read_node_options(call, &options, err) && hs_add_addresses(&peers, hs_call_operands(call), err) &&
              (!self.invite_path || hs_read_invite(self.invite_path, &options.invite, err)) &&
              load_settings(call, &config, err);
    if (ok) {
        ok = hs_read_shares(call, &config.settings.compute, err) &&
             (hs_wants_every_gpu(options.settings) ? hs_launch_on_every_gpu(&hs_command_join, call, &config.settings,
                                                                            hs_call_text(call, "config"), result, err)
                                                   : hs_launch(call, &options, prepare, &self, result, err));
        hs_config_free(&config);
    }
    hs_buffer_free(&self.spec);
    hs_strings_free(&peers);
    return ok;
}

const hs_command hs_command_join = {
    .name = "join",
    .operands = "HOST:PORT[,...]",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Join a run through any member, or resume\n"
               "The spec, tokenizer and weights come from the swarm. It keeps trying, and never founds a run.",
    .options =
        (const hs_option[]){
            {"invite", "FILE", "What `hearsay invite` printed; a resumed node has its own copy"},
            {"dir", "D", "This node's folder", true},
            {"listen", "HOST:PORT", "Default: a free port of the interface that reaches the swarm; `none` only dials"},
            {"set", "KEY=VALUE", "This node's own keys: data.*, node.*, eval.* and train.micro_batch"},
            {"config", "FILE", "Take those keys from a config; the rest of it is not used"},
            {"assets", "FOLDER", "A local copy of the pretrained model, to save fetching it"},
            HS_NODE_OPTIONS,
            {0},
        },
    .run = run,
};
