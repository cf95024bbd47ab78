#include "base/log.h"
#include "node/cli/commands.h"
#include "node/cli/launch.h"
#include "node/cli/several.h"
#include "node/config/found.h"
#include "node/store/identity.h"
#include "node/store/state.h"
#include "node/train/workshop.h"

#include <sodium.h>

typedef struct {
    hs_config config;
    hs_buffer spec;
} founding;

// The trainer refuses a model that does not fit too, but only after any weights have been fetched and copied.
static bool can_run_here(void *context, const hs_config *config, hs_error *err) {
    const hs_node_options *options = context;
    return (!options->listen || hs_shape_check_joinable(&config->spec.shape, err)) &&
           (!config->model_from ||
            hs_workshop_check_fit(&config->spec, &config->settings.compute, !options->listen, err));
}

// The spec is written last, since it is what makes the folder a run's.
static bool found(founding *self, hs_node_options *options, hs_error *err) {
    const char *folder = options->store->folder;
    hs_invite *invite = &options->invite;
    hs_seed seed;
    randombytes_buf(&seed, sizeof seed);
    hs_owner_key owner = {.key = hs_key_from_seed(&seed)};
    if (!hs_config_resolve_if(&self->config, hs_node_assets(folder).text, can_run_here, options, err))
        return false;
    self->config.spec.owner = owner.key.public_key;
    hs_spec_encode(&self->config.spec, &self->spec);
    if (self->spec.failed)
        return hs_fail_memory(err);
    owner.run = hs_hash_of(self->spec.data, self->spec.size);
    return hs_invite_new(&owner, HS_FOUNDER_NAME, invite, err) && hs_store_write_owner_key(folder, &owner, err) &&
           hs_store_write_invite(folder, invite, err) && hs_state_found(folder, err) &&
           hs_file_replace(hs_store_path(folder, HS_STORE_SPEC).text, hs_buffer_slice(&self->spec), HS_MODE_PLAIN, err);
}

static bool resume(founding *self, hs_node_options *options, hs_error *err) {
    const char *folder = options->store->folder;
    hs_invite *invite = &options->invite;
    hs_spec stored = {0};
    const bool ok = hs_read_invite(hs_store_path(folder, HS_STORE_INVITE).text, invite, err) &&
                    hs_store_read_spec_of(folder, &invite->run.id, "its " HS_STORE_INVITE, &self->spec, err) &&
                    (hs_spec_decode(hs_buffer_slice(&self->spec), &stored, err) || hs_fail_in(err, "%s", folder)) &&
                    (hs_config_matches(&self->config, &stored, err) || hs_fail_in(err, "%s holds another run", folder));
    if (ok && options->listen && !hs_shape_check_joinable(&stored.shape, err))
        hs_warn("others may be unable to join: %s", err->message);
    hs_spec_free(&stored);
    return ok;
}

static bool prepare(void *context, hs_node_options *options, hs_error *err) {
    founding *self = context;
    const hs_store *store = options->store;
    if (store->fresh && options->peers->count)
        return hs_fail_call(
            err, "--peer is for resuming, and %s holds no run; to take part in one that exists, use `hearsay join`",
            store->folder);
    if (!(store->fresh ? found : resume)(self, options, err))
        return false;
    options->spec = hs_buffer_slice(&self->spec);
    return true;
}

static hs_path shell_word(const char *text) {
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@";
    if (!text[strspn(text, PLAIN)])
        return hs_path_of("%s", text);
    hs_path word = hs_path_of("'");
    for (const char *c = text; *c && word.text[0]; c++)
        word = *c == '\'' ? hs_path_of("%s'\\''", word.text) : hs_path_of("%s%c", word.text, *c);
    return hs_path_of("%s'", word.text);
}

static void show_how_to_join(const char *folder, const hs_spec *spec, const char *address) {
    if (!hs_file_exists(hs_store_path(folder, HS_STORE_OWNER_KEY).text))
        return;
    hs_log("to bring in another machine, make an invite here, copy it there, and join:");
    hs_log("    hearsay invite --dir %s > invite.txt", shell_word(folder).text);
    hs_log("    hearsay join %s --invite invite.txt --dir node%s", shell_word(address).text,
           spec->shared_train.count ? "" : " --set data.train=FILE");
}

// The first node of `sim`, or of `cuda:all` without --listen, has a port only for its siblings.
static bool is_private(const hs_call *call) {
    const char *listen = hs_call_text(call, "listen");
    return hs_call_has(call, "child") && listen && strcmp(listen, HS_SIBLINGS_ADDRESS) == 0;
}

static bool run(const hs_call *call, json_t *result, hs_error *err) {
    const char *path = hs_call_operands(call)->items[0];
    founding self = {0};
    hs_strings peers = {0};
    hs_node_options options = {
        .settings = &self.config.settings, .peers = &peers, .on_ready = is_private(call) ? NULL : show_how_to_join};
    bool ok = hs_read_node_options(call, &options, err) && hs_add_addresses(&peers, hs_call_all(call, "peer"), err) &&
              hs_config_load(path, hs_call_all(call, "set"), &self.config, err);
    if (ok) {
        ok = hs_read_shares(call, &self.config.settings.compute, err) &&
             (hs_wants_every_gpu(options.settings)
                  ? hs_launch_on_every_gpu(&hs_command_start, call, &self.config.settings, path, result, err)
                  : hs_launch(call, &options, prepare, &self, result, err));
        hs_config_free(&self.config);
    }
    hs_buffer_free(&self.spec);
    hs_strings_free(&peers);
    return ok;
}

const hs_command hs_command_start = {
    .name = "start",
    .operands = "CONFIG",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Found a run, or resume the one in D\n"
               "Without --listen it trains alone and opens no port; the same folder can be opened to others later.",
    .options =
        (const hs_option[]){
            {"dir", "D", "This node's folder", true},
            {"listen", "HOST:PORT", "Let others join here; 0.0.0.0:PORT is every interface"},
            {"peer", "HOST:PORT", "When resuming: a member to call, besides those that the folder remembers"},
            {"set", "KEY=VALUE", "Override a config key; VALUE is YAML"},
            HS_NODE_OPTIONS,
            {0},
        },
    .run = run,
};
