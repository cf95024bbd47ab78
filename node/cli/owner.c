#include "node/cli/owner.h"

#include "node/cli/launch.h"
#include "node/store/identity.h"

#include <sodium.h>
#include <uv.h>

static bool check_folder(const hs_owner *owner, hs_error *err) {
    hs_buffer spec = {0};
    const bool ok = hs_store_read_spec_of(owner->folder, &owner->key.run, "this key", &spec, err);
    hs_buffer_free(&spec);
    return ok;
}

// A script may ask for an invite right after it starts the founder, which takes a while if it fetches a model.
static bool await_run(const char *folder) {
    enum { PAUSE_MS = 20, PAUSES_FOR_A_START = 50 };
    for (int pauses = 0; !hs_is_node_folder(folder); pauses++) {
        const bool founding =
            hs_store_is_claimed(folder) && !hs_file_exists(hs_store_path(folder, HS_STORE_NODE_KEY).text);
        if (!founding && pauses >= PAUSES_FOR_A_START)
            return hs_is_node_folder(folder);
        uv_sleep(PAUSE_MS);
    }
    return true;
}

bool hs_owner_open(hs_owner *owner, const hs_call *call, hs_error *err) {
    *owner = (hs_owner){.folder = hs_call_text(call, "dir")};
    const char *copy = hs_call_text(call, "owner-key");
    if (!copy && !owner->folder)
        return hs_fail_call(err, "give the founder's folder with --dir D, or a copy of its key with --owner-key FILE");
    if (owner->folder && !await_run(owner->folder))
        return hs_fail(err, "%s holds no run; found one with `hearsay start`", owner->folder);
    const hs_path path = copy ? hs_path_of("%s", copy) : hs_store_path(owner->folder, HS_STORE_OWNER_KEY);
    if (!copy && !hs_file_exists(path.text))
        return hs_fail(err,
                       "%s is not the founder's folder; use that one, or a copy of its " HS_STORE_OWNER_KEY
                       " with --owner-key FILE",
                       owner->folder);
    return hs_read_owner_key(path.text, &owner->key, err) && (!owner->folder || check_folder(owner, err)) &&
           hs_add_addresses(&owner->via, hs_call_all(call, "via"), err);
}

void hs_owner_close(hs_owner *owner) {
    hs_strings_free(&owner->via);
    sodium_memzero(&owner->key, sizeof owner->key);
}
