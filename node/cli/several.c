#include "node/cli/several.h"

#include "base/macros.h"
#include "node/model/device.h"
#include "node/monitor/server.h"
#include "node/store/store.h"

#include <inttypes.h>
#include <stdarg.h>

bool hs_add_words(hs_strings *words, hs_error *err, ...) {
    va_list list;
    va_start(list, err);
    bool ok = true;
    for (const char *word; ok && (word = va_arg(list, const char *));)
        ok = hs_strings_add(words, word, err);
    va_end(list);
    return ok;
}

// Appends the option as the user gave it, if at all.
static bool pass_on(const hs_call *call, const hs_option *option, hs_strings *words, hs_error *err) {
    const hs_path flag = hs_path_of("--%s", option->name);
    if (!option->value)
        return !hs_call_has(call, option->name) || hs_strings_add(words, flag.text, err);
    const hs_strings *values = hs_call_all(call, option->name);
    for (size_t i = 0; i < values->count; i++)
        if (!hs_add_words(words, err, flag.text, values->items[i], NULL))
            return false;
    return true;
}

bool hs_launch_brood(const hs_brood *brood, const hs_settings *settings, json_t *statuses, hs_error *err) {
    hs_strings folders = {0};
    hs_server *server = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < brood->count; i++)
        ok = hs_strings_add(&folders, brood->folder(brood->context, i).text, err);
    ok = ok && hs_server_open(settings->http, &folders, &server, err) && hs_brood_run(brood, statuses, err);
    hs_server_close(server);
    hs_strings_free(&folders);
    return ok;
}

bool hs_wants_every_gpu(const hs_settings *settings) {
    return settings->compute.device && strcmp(settings->compute.device, "cuda:all") == 0;
}

bool hs_share_machine(const hs_call *call, const hs_settings *settings, size_t index, size_t count, hs_strings *words,
                      hs_error *err) {
    const int threads =
        settings->compute.threads ? settings->compute.threads : HS_MAX(1, hs_processor_count() / (int)count);
    if (!pass_on(call, &(hs_option){"set", "KEY=VALUE"}, words, err) ||
        !hs_add_words(words, err, "--child", "--set", hs_path_of("node.threads=%d", threads).text, NULL) ||
        !hs_add_words(words, err, "--set", "node.http=null", NULL) ||
        !hs_add_words(words, err, "--host-share", hs_path_of("%" PRIu64, settings->compute.host_share).text,
                      "--card-share", hs_path_of("%" PRIu64, settings->compute.card_share).text, NULL))
        return false;
    if (!hs_wants_every_gpu(settings))
        return true;
    const int gpus = hs_gpu_count(settings->compute.device, err);
    return gpus &&
           hs_add_words(words, err, "--set", hs_path_of("node.device=cuda:%zu", index % (size_t)gpus).text, NULL);
}

typedef struct {
    const hs_command *command;
    const hs_call *call;
    const hs_settings *settings;
    const char *config;
    size_t count;
} machine;

static hs_path gpu_folder(void *context, size_t index) {
    const char *folder = hs_call_text(((const machine *)context)->call, "dir");
    return index ? hs_path_of("%s/gpu-%zu", folder, index) : hs_path_of("%s", folder);
}

static bool first_gpu_command(const machine *self, hs_strings *words, hs_error *err) {
    bool ok =
        hs_strings_add(words, self->command->name, err) && hs_strings_add_all(words, hs_call_operands(self->call), err);
    for (const hs_option *option = self->command->options; ok && option->name; option++)
        ok = strcmp(option->name, "set") == 0 || pass_on(self->call, option, words, err);
    const char *listen = hs_call_text(self->call, "listen");
    const bool has_port = listen ? strcmp(listen, "none") != 0 : strcmp(self->command->name, "join") == 0;
    return ok && (has_port || hs_add_words(words, err, "--listen", HS_SIBLINGS_ADDRESS, NULL));
}

static bool gpu_command(void *context, size_t index, const char *first, hs_strings *words, hs_error *err) {
    const machine *self = context;
    const hs_path folder = gpu_folder(context, 0);
    const bool ok = !first ? first_gpu_command(self, words, err)
                           : hs_add_words(words, err, "join", first, "--dir", gpu_folder(context, index).text,
                                          "--invite", hs_store_path(folder.text, HS_STORE_INVITE).text, "--assets",
                                          hs_node_assets(folder.text).text, NULL) &&
                                 (!self->config || hs_add_words(words, err, "--config", self->config, NULL)) &&
                                 pass_on(self->call, &(hs_option){"wait-for", "N"}, words, err);
    return ok && hs_share_machine(self->call, self->settings, index, self->count, words, err);
}

bool hs_launch_on_every_gpu(const hs_command *command, const hs_call *call, hs_settings *settings, const char *config,
                            json_t *result, hs_error *err) {
    machine self = {command, call, settings, config, (size_t)hs_gpu_count(settings->compute.device, err)};
    if (!self.count)
        return false;
    hs_share_memory(&settings->compute, self.count);
    json_t *statuses = json_array();
    const bool ok =
        hs_launch_brood(&(hs_brood){self.count, false, &self, gpu_folder, gpu_command}, settings, statuses, err);
    json_object_update(result, json_array_get(statuses, 0));
    json_object_set_new(result, "nodes", statuses);
    return ok;
}
