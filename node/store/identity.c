#include "node/store/identity.h"

#include "base/log.h"

#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES = 64 << 10, FORMAT_VERSION = 1 };

static void wipe(hs_buffer *secret) {
    sodium_memzero(secret->data, secret->size);
    hs_buffer_free(secret);
}

static bool write_and_wipe(const char *path, hs_buffer *contents, mode_t mode, hs_error *err) {
    const bool ok =
        contents->failed ? hs_fail_memory(err) : hs_file_replace(path, hs_buffer_slice(contents), mode, err);
    wipe(contents);
    return ok;
}

bool hs_invite_new(const hs_owner_key *owner, const char *name, hs_invite *invite, hs_error *err) {
    char made_up[HS_NAME_SIZE];
    snprintf(made_up, sizeof made_up, "member-%08x", randombytes_random());
    hs_seed seed;
    randombytes_buf(&seed, sizeof seed);
    return hs_invite_make(owner, name ? name : made_up, &seed, invite, err);
}

bool hs_read_invite(const char *path, hs_invite *invite, hs_error *err) {
    hs_buffer text = {0};
    const bool ok = hs_file_read(path, MOST_BYTES, &text, err) &&
                    (hs_invite_parse(hs_buffer_slice(&text), invite, err) || hs_fail_in(err, "%s", path));
    wipe(&text);
    return ok;
}

bool hs_store_write_invite(const char *folder, const hs_invite *invite, hs_error *err) {
    hs_buffer text = {0};
    hs_invite_format(invite, &text);
    return write_and_wipe(hs_store_path(folder, HS_STORE_INVITE).text, &text, HS_MODE_SECRET, err);
}

// What root makes in a service's folder must stay writable for the service. Root may not chown on every file system,
// and the command is good without it.
static void leave_to_folders_owner(const char *folder, const char *name) {
    struct stat about;
    const hs_path path = hs_store_path(folder, name);
    if (geteuid() == 0 && stat(folder, &about) == 0 && about.st_uid != 0 &&
        lchown(path.text, about.st_uid, about.st_gid) != 0)
        hs_warn("%s: cannot give it to the folder's owner: %m", path.text);
}

bool hs_store_note_invited(const char *folder, const char *name, hs_error *err) {
    const hs_path path = hs_store_path(folder, HS_STORE_INVITED);
    FILE *list = fopen(path.text, "ae");
    if (list) {
        leave_to_folders_owner(folder, HS_STORE_INVITED);
        fprintf(list, "%s\n", name);
    }
    return (list && fclose(list) == 0) || hs_fail(err, "%s: cannot write: %m", path.text);
}

bool hs_read_owner_key(const char *path, hs_owner_key *owner, hs_error *err) {
    hs_buffer text = {0};
    const bool ok = hs_file_read(path, MOST_BYTES, &text, err) &&
                    (hs_owner_key_parse(hs_buffer_slice(&text), owner, err) || hs_fail_in(err, "%s", path));
    wipe(&text);
    return ok;
}

bool hs_store_write_owner_key(const char *folder, const hs_owner_key *owner, hs_error *err) {
    hs_buffer text = {0};
    hs_owner_key_format(owner, &text);
    return write_and_wipe(hs_store_path(folder, HS_STORE_OWNER_KEY).text, &text, HS_MODE_SECRET, err);
}

bool hs_store_write_node_key(const char *folder, const hs_seed *seed, hs_error *err) {
    hs_buffer bytes = {0};
    hs_put_array(&bytes, 2);
    hs_put_uint(&bytes, FORMAT_VERSION);
    hs_put_bytes(&bytes, seed, sizeof *seed);
    return write_and_wipe(hs_store_path(folder, HS_STORE_NODE_KEY).text, &bytes, HS_MODE_SECRET, err);
}

// Reads a file that is one record: the version, then what `get` reads.
static bool read_record(const char *path, void (*get)(hs_fields *, void *), void *out, hs_error *err) {
    hs_buffer bytes = {0};
    bool ok = hs_file_read(path, MOST_BYTES, &bytes, err);
    if (ok) {
        hs_record record;
        hs_record_open(&record, hs_buffer_slice(&bytes));
        const uint64_t version = hs_get_uint(&record.fields, UINT64_MAX);
        get(&record.fields, out);
        ok = (hs_record_close(&record) && version == FORMAT_VERSION) ||
             hs_fail(err, "%s is damaged or from a newer Hearsay; delete it and run the command again", path);
    }
    wipe(&bytes);
    return ok;
}

static void get_seed(hs_fields *fields, void *seed) {
    hs_get_exact(fields, seed, sizeof(hs_seed));
}

bool hs_store_node_key(const char *folder, hs_seed *seed, hs_error *err) {
    const hs_path path = hs_store_path(folder, HS_STORE_NODE_KEY);
    if (hs_file_exists(path.text))
        return read_record(path.text, get_seed, seed, err);
    randombytes_buf(seed, sizeof *seed);
    return hs_store_write_node_key(folder, seed, err);
}

static hs_path revocation_path(const char *folder, const char *name) {
    const hs_hash hash = hs_hash_of(name, strlen(name));
    return hs_path_of("%s/" HS_STORE_REVOKED "/%s", folder, hs_hash_hex(&hash).text);
}

bool hs_store_has_revocation(const char *folder, const char *name) {
    return hs_file_exists(revocation_path(folder, name).text);
}

bool hs_store_write_revocation(const char *folder, const hs_revocation *revocation, hs_error *err) {
    if (!hs_folder_make(hs_store_path(folder, HS_STORE_REVOKED).text, err))
        return false;
    leave_to_folders_owner(folder, HS_STORE_REVOKED);
    hs_buffer bytes = {0};
    hs_put_array(&bytes, 2);
    hs_put_uint(&bytes, FORMAT_VERSION);
    hs_put_revocation(&bytes, revocation);
    // It is no secret, and the node must be able to read one that root put there.
    return write_and_wipe(revocation_path(folder, revocation->name).text, &bytes, HS_MODE_PLAIN, err);
}

static void get_revocation(hs_fields *fields, void *revocation) {
    hs_get_revocation(fields, revocation);
}

bool hs_store_read_revocations(const char *folder, hs_buffer *revocations, hs_error *err) {
    const hs_path revoked = hs_store_path(folder, HS_STORE_REVOKED);
    hs_strings names = {0};
    bool ok = hs_folder_list(revoked.text, &names, err);
    for (size_t i = 0; ok && i < names.count; i++) {
        hs_revocation revocation;
        ok = hs_is_draft_name(names.items[i]) ||
             (read_record(hs_store_path(revoked.text, names.items[i]).text, get_revocation, &revocation, err) &&
              (hs_buffer_append(revocations, &revocation, sizeof revocation) || hs_fail_memory(err)));
    }
    hs_strings_free(&names);
    return ok;
}
