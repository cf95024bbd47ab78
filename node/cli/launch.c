#include "node/cli/launch.h"

#include "net/address.h"
#include "node/monitor/server.h"
#include "node/run/brood.h"
#include "proto/combine.h"

static bool check_address(const char *what, const char *text, bool is_dialled, hs_error *err) {
    hs_address address;
    if (!hs_address_parse(text, &address, err))
        return hs_fail_in(err, "%s", what);
    return !is_dialled || (address.port && !hs_address_is_wildcard(&address)) ||
           hs_fail_call(err, "%s: '%s' cannot be dialled; give the machine's own name or address, and its port", what,
                        text);
}

static bool add_list(hs_strings *addresses, const char *list, hs_error *err) {
    char *copy = strdup(list), *rest = copy;
    bool ok = copy || hs_fail_memory(err);
    for (const char *item; ok && (item = strsep(&rest, ","));) {
        item += strspn(item, " ");
        ok = check_address("the address", item, true, err) && hs_strings_add(addresses, item, err);
    }
    free(copy);
    return ok;
}

bool hs_add_addresses(hs_strings *addresses, const hs_strings *lists, hs_error *err) {
    for (size_t i = 0; i < lists->count; i++)
        if (!add_list(addresses, lists->items[i], err))
            return false;
    return true;
}

static bool read_slot(const char *text, hs_slot *slot, hs_error *err) {
    char *end;
    slot->index = (uint32_t)strtoul(text, &end, 10);
    slot->count = *end == '/' ? (uint32_t)strtoul(end + 1, &end, 10) : 0;
    return (!*end && slot->index < slot->count) || hs_fail_call(err, "--slot takes I/N, with I below N");
}

bool hs_read_node_options(const hs_call *call, hs_node_options *options, hs_error *err) {
    const char *listen = hs_call_text(call, "listen");
    int64_t wait_for = 0;
    options->listen = listen && strcmp(listen, "none") != 0 ? listen : NULL;
    options->announce = hs_call_text(call, "announce");
    options->stay = hs_call_has(call, "stay");
    if (hs_call_has(call, "child"))
        hs_brood_follow_parent();
    if (!hs_call_integer(call, "wait-for", 0, HS_MOST_AUTHORS - 1, &wait_for, err))
        return false;
    options->wait_for = (uint32_t)wait_for;
    if (options->announce && !options->listen)
        return hs_fail_call(err, "--announce needs --listen HOST:PORT, the port that the announced address leads to");
    return (!options->listen || check_address("--listen", options->listen, false, err)) &&
           (!options->announce || check_address("--announce", options->announce, true, err)) &&
           (!hs_call_has(call, "slot") || read_slot(hs_call_text(call, "slot"), &options->slot, err));
}

bool hs_read_shares(const hs_call *call, hs_compute_settings *compute, hs_error *err) {
    int64_t host = 0, card = 0;
    const bool ok = hs_call_integer(call, "host-share", 0, INT64_MAX, &host, err) &&
                    hs_call_integer(call, "card-share", 0, INT64_MAX, &card, err);
    compute->host_share = (uint64_t)host;
    compute->card_share = (uint64_t)card;
    return ok;
}

bool hs_launch(const hs_call *call, hs_node_options *options, hs_prepare *prepare, void *context, json_t *result,
               hs_error *err) {
    hs_store store;
    bool began = false;
    hs_server *server = NULL;
    const hs_strings folders = {(char *[]){(char *)hs_call_text(call, "dir")}, 1};
    options->store = &store;
    const bool ok = hs_store_claim(&store, hs_call_text(call, "dir"), err) &&
                    hs_server_open(options->settings->http, &folders, &server, err) && prepare(context, options, err) &&
                    hs_node_run(options, result, &began, err);
    hs_server_close(server);
    hs_store_release(&store, !ok && !began);
    options->store = NULL;
    return ok;
}
