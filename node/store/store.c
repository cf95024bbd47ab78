#include "node/store/store.h"

#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { MOST_TEXT_BYTES = 4 << 20 };

static const char *const CONTENTS[] = {
    HS_STORE_SPEC,   HS_STORE_OWNER_KEY, HS_STORE_NODE_KEY, HS_STORE_INVITE,      HS_STORE_INVITED,
    HS_STORE_PEERS,  HS_STORE_STATUS,    HS_STORE_METRICS,  HS_STORE_TENSORBOARD, HS_STORE_CHECKPOINT,
    HS_STORE_ASSETS, HS_STORE_STATE,     HS_STORE_KEPT,     HS_STORE_REVOKED,
};

hs_path hs_store_path(const char *folder, const char *name) {
    return hs_path_of("%s/%s", folder, name);
}

static bool holds(const char *folder, const char *name) {
    return hs_file_exists(hs_store_path(folder, name).text);
}

bool hs_is_node_folder(const char *path) {
    return holds(path, HS_STORE_SPEC);
}

hs_path hs_node_assets(const char *folder) {
    return hs_store_path(folder, HS_STORE_ASSETS);
}

static bool empty_out(const char *folder, hs_error *err) {
    for (size_t i = 0; i < HS_COUNT(CONTENTS); i++)
        if (!hs_remove_tree(hs_store_path(folder, CONTENTS[i]).text, err))
            return false;
    return true;
}

bool hs_store_sweep_drafts(const char *path, hs_error *err) {
    hs_strings names = {0};
    bool ok = hs_folder_list(path, &names, err);
    for (size_t i = 0; ok && i < names.count; i++)
        if (hs_is_draft_name(names.items[i]))
            ok = hs_remove_tree(hs_store_path(path, names.items[i]).text, err);
    hs_strings_free(&names);
    return ok;
}

// What lies in a folder without a run is cleared only if the lock shows that a node put it there.
static bool check_unowned(const char *folder, hs_error *err) {
    if (hs_is_node_folder(folder))
        return true;
    const bool has_trained = holds(folder, HS_STORE_METRICS) || holds(folder, HS_STORE_CHECKPOINT);
    if (has_trained && holds(folder, HS_STORE_LOCK))
        return hs_fail(err, "%s has lost its " HS_STORE_SPEC "; copy that file from any other node of the run", folder);
    for (size_t i = 0; !holds(folder, HS_STORE_LOCK) && i < HS_COUNT(CONTENTS); i++)
        if (holds(folder, CONTENTS[i]))
            return hs_fail_call(err,
                                "%s is not a node's folder, and a node would overwrite its '%s'; choose another --dir",
                                folder, CONTENTS[i]);
    return true;
}

bool hs_store_claim(hs_store *store, const char *folder, hs_error *err) {
    *store = (hs_store){.folder = folder, .lock = -1, .made = !hs_file_exists(folder)};
    if (!check_unowned(folder, err) || !hs_folder_make(folder, err))
        return false;
    const hs_path path = hs_store_path(folder, HS_STORE_LOCK);
    store->lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, HS_MODE_PLAIN);
    if (store->lock < 0)
        return hs_fail(err, "%s: cannot write: %m", path.text);
    if (fcntl(store->lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0) {
        if (errno == EAGAIN || errno == EACCES)
            return hs_fail(err, "%s is in use by another node; stop that one, or choose another --dir", folder);
        return hs_fail(err, "%s: cannot lock: %m", path.text);
    }
    store->fresh = !hs_is_node_folder(folder);
    return hs_store_sweep_drafts(folder, err) && (!store->fresh || empty_out(folder, err));
}

void hs_store_release(hs_store *store, bool undo) {
    hs_error ignored;
    if (undo && store->fresh && empty_out(store->folder, &ignored)) {
        unlink(hs_store_path(store->folder, HS_STORE_LOCK).text);
        if (store->made)
            rmdir(store->folder);
    }
    if (store->folder && store->lock >= 0)
        close(store->lock);
    *store = (hs_store){0};
}

bool hs_store_is_claimed(const char *folder) {
    const int file = open(hs_store_path(folder, HS_STORE_LOCK).text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct flock lock = {.l_type = F_RDLCK};
    const bool claimed = fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(file);
    return claimed;
}

bool hs_store_read_spec(const char *folder, hs_buffer *bytes, hs_spec *spec, hs_error *err) {
    const hs_path path = hs_store_path(folder, HS_STORE_SPEC);
    return hs_file_read(path.text, HS_MOST_SPEC_BYTES, bytes, err) &&
           (hs_spec_decode(hs_buffer_slice(bytes), spec, err) || hs_fail_in(err, "%s", path.text));
}

bool hs_store_read_spec_of(const char *folder, const hs_hash *run, const char *whose, hs_buffer *bytes, hs_error *err) {
    if (!hs_file_read(hs_store_path(folder, HS_STORE_SPEC).text, HS_MOST_SPEC_BYTES, bytes, err))
        return false;
    const hs_hash id = hs_hash_of(bytes->data, bytes->size);
    return hs_hash_equal(&id, run) ||
           hs_fail_call(err,
                        "%s holds another run than %s is for; choose another --dir or, if its " HS_STORE_SPEC
                        " is damaged, copy that from any other node of the run",
                        folder, whose);
}

bool hs_store_read_lines(const char *folder, const char *name, hs_strings *lines, hs_error *err) {
    hs_buffer text = {0};
    bool ok = !holds(folder, name) || hs_file_read(hs_store_path(folder, name).text, MOST_TEXT_BYTES, &text, err);
    char *rest = (char *)text.data;
    for (const char *line; ok && rest && (line = strtok_r(rest, "\r\n", &rest));)
        ok = hs_strings_add(lines, line, err);
    hs_buffer_free(&text);
    return ok;
}

json_t *hs_store_read_status(const char *folder) {
    return json_load_file(hs_store_path(folder, HS_STORE_STATUS).text, 0, NULL);
}
