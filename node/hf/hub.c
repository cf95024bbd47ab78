// The cache has a folder for each model, models--OWNER--NAME, that holds:
//
//     refs/main               the commit last seen on the main branch
//     blobs/ETAG              a file's contents; ETAG.incomplete while it downloads
//     snapshots/COMMIT/FILE   a link to a blob
//     .no_exist/COMMIT/FILE   an empty mark for a file that the commit lacks
#include "node/hf/hub.h"

#include "base/log.h"
#include "base/units.h"
#include "node/data/http.h"
#include "node/hf/architecture.h"
#include "node/hf/folder.h"
#include "proto/spec.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>
#include <uv.h>

enum { NOT_FOUND = 404, WORTH_A_LINE = 16 << 20, LOCK_POLL_MILLISECONDS = 50 };

typedef struct {
    char text[HS_ASSET_NAME_SIZE];
} label;

typedef struct {
    const char *name;
    hs_path cache, locks, snapshot;
    label commit;
    bool offline;
    hs_cancel cancel;
} repository;

typedef struct {
    hs_path url;
    label commit, etag;
    bool etag_is_sha256;
} remote_file;

static bool wants_offline(void) {
    const char *value = getenv("HF_HUB_OFFLINE");
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 ||
                     strcasecmp(value, "on") == 0);
}

static repository repository_of(const char *name, hs_cancel cancel) {
    const char *chosen = getenv("HF_HUB_CACHE"), *slash = strchr(name, '/');
    const hs_path root = chosen && *chosen ? hs_path_of("%s", chosen) : hs_path_of("%s/hub", hs_hub_home().text);
    const hs_path folder =
        slash ? hs_path_of("models--%.*s--%s", (int)(slash - name), name, slash + 1) : hs_path_of("models--%s", name);
    return (repository){.name = name,
                        .cache = hs_path_of("%s/%s", root.text, folder.text),
                        .locks = hs_path_of("%s/.locks/%s", root.text, folder.text),
                        .offline = wants_offline(),
                        .cancel = cancel};
}

// Labels become file names, so one that is not plain comes out empty.
static label label_of(const char *text) {
    label result = {""};
    if (text) {
        text += strncmp(text, "W/", 2) == 0 ? 2 : 0;
        text += *text == '"';
        snprintf(result.text, sizeof result.text, "%.*s", (int)strcspn(text, "\"\r\n"), text);
    }
    return hs_is_plain_name(result.text) ? result : (label){""};
}

static bool describe(const repository *repo, const char *revision, const char *name, remote_file *file, long *status,
                     hs_error *err) {
    file->url = hs_path_of("%s/%s/resolve/%s/%s", hs_hub_endpoint().text, repo->name, revision, name);
    hs_http *http =
        hs_http_open(&(hs_http_request){.url = file->url.text, .head = true, .cancel = repo->cancel}, status, err);
    if (!http)
        return false;
    file->commit = label_of(hs_http_header(http, "X-Repo-Commit"));
    file->etag = label_of(hs_http_header(http, "X-Linked-Etag"));
    file->etag_is_sha256 = strlen(file->etag.text) == 2 * crypto_hash_sha256_BYTES;
    if (!file->etag.text[0])
        file->etag = label_of(hs_http_header(http, "ETag"));
    hs_http_close(http);
    return (file->commit.text[0] && file->etag.text[0]) ||
           hs_fail(err, "%s: the answer has no usable X-Repo-Commit or ETag; check HF_ENDPOINT",
                   hs_url_shown(file->url.text).text);
}

static bool receive(hs_http *http, const char *name, uint64_t offset, FILE *stream, hs_error *err) {
    const double size = (double)hs_http_size(http);
    if (size >= WORTH_A_LINE)
        hs_log("downloading %s (%s)%s", name, hs_show_bytes(size).text, offset ? ", from where it stopped" : "");
    uint8_t block[1 << 16];
    size_t got = 0;
    double shown_at = hs_now();
    bool ok;
    while ((ok = hs_http_read(http, block, sizeof block, &got, err)) && got && fwrite(block, got, 1, stream) == 1) {
        offset += got;
        if (hs_now() > shown_at + 0.2) {
            shown_at = hs_now();
            hs_log_live("%s: %s", name, hs_show_bytes((double)offset).text);
        }
    }
    hs_log_live("%s", "");
    return ok;
}

static bool append_rest(const repository *repo, const remote_file *file, const char *partial, hs_error *err) {
    FILE *stream = fopen(partial, "abe");
    if (!stream)
        return hs_fail(err, "%s: cannot write: %m", partial);
    const uint64_t offset = (uint64_t)ftello(stream);
    long status;
    const hs_http_request request = {.url = file->url.text, .offset = offset, .cancel = repo->cancel};
    hs_http *http = hs_http_open(&request, &status, err);
    const bool ok = http && receive(http, basename(file->url.text), offset, stream, err) &&
                    ((!ferror(stream) && fflush(stream) == 0 && fsync(fileno(stream)) == 0) ||
                     hs_fail(err, "%s: cannot write: %m; HF_HOME moves the cache", partial));
    hs_http_close(http);
    fclose(stream);
    if (!ok && status == 416) // the part is longer than the whole, so it cannot be resumed
        unlink(partial);
    return ok;
}

static bool check_contents(const remote_file *file, const char *partial, hs_error *err) {
    hs_slice contents;
    if (!file->etag_is_sha256)
        return true;
    if (!hs_file_map(partial, &contents, err))
        return false;
    hs_hash hash;
    crypto_hash_sha256(hash.bytes, contents.data, contents.size);
    hs_file_unmap(contents);
    if (strcmp(hs_hash_hex(&hash).text, file->etag.text) == 0)
        return true;
    unlink(partial);
    return hs_fail(err, "%s: the download does not match its SHA-256; run the command again",
                   hs_url_shown(file->url.text).text);
}

static bool await_lock(const repository *repo, int lock, const char *path, hs_error *err) {
    for (; flock(lock, LOCK_EX | LOCK_NB) != 0; uv_sleep(LOCK_POLL_MILLISECONDS)) {
        if (errno != EWOULDBLOCK)
            return hs_fail(err, "%s: cannot lock: %m", path);
        if (!hs_may_go_on(repo->cancel, err))
            return false;
    }
    return true;
}

// Processes that share a cache take turns, under the lock that the hub's own client takes.
static bool fetch_blob(const repository *repo, const remote_file *file, hs_error *err) {
    const hs_path blobs = hs_path_of("%s/blobs", repo->cache.text);
    const hs_path blob = hs_path_of("%s/%s", blobs.text, file->etag.text);
    const hs_path partial = hs_path_of("%s.incomplete", blob.text);
    const hs_path lock_path = hs_path_of("%s/%s.lock", repo->locks.text, file->etag.text);
    if (!hs_folder_make(blobs.text, err) || !hs_folder_make(repo->locks.text, err))
        return false;
    const int lock = open(lock_path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0)
        return hs_fail(err, "%s: cannot open: %m", lock_path.text);
    const bool ok = await_lock(repo, lock, lock_path.text, err) &&
                    (hs_file_exists(blob.text) ||
                     (append_rest(repo, file, partial.text, err) && check_contents(file, partial.text, err) &&
                      (rename(partial.text, blob.text) == 0 || hs_fail(err, "%s: cannot write: %m", blob.text))));
    close(lock);
    return ok;
}

static bool has_file(const repository *repo, const char *name) {
    return hs_file_exists(hs_path_of("%s/%s", repo->snapshot.text, name).text);
}

// A file that the model lacks is no error here.
static bool fetch_optional(const repository *repo, const char *name, hs_error *err) {
    const hs_path marks = hs_path_of("%s/.no_exist/%s", repo->cache.text, repo->commit.text);
    const hs_path mark = hs_path_of("%s/%s", marks.text, name), link = hs_path_of("%s/%s", repo->snapshot.text, name);
    if (has_file(repo, name) || hs_file_exists(mark.text) || repo->offline)
        return true;
    remote_file file;
    long status;
    if (!describe(repo, repo->commit.text, name, &file, &status, err))
        return status == NOT_FOUND && hs_folder_make(marks.text, err) &&
               hs_file_replace(mark.text, (hs_slice){0}, HS_MODE_PLAIN, err);
    return fetch_blob(repo, &file, err) && hs_folder_make(repo->snapshot.text, err) &&
           (symlink(hs_path_of("../../blobs/%s", file.etag.text).text, link.text) == 0 || errno == EEXIST ||
            hs_fail(err, "%s: cannot write: %m", link.text));
}

static bool fetch_required(const repository *repo, const char *name, hs_error *err) {
    return fetch_optional(repo, name, err) &&
           (has_file(repo, name) ||
            hs_fail(err, repo->offline ? "%s is not in the cache, and the hub is out of reach" : "it has no %s", name));
}

static label cached_commit(const repository *repo) {
    hs_buffer text = {0};
    hs_error absent;
    hs_file_read(hs_path_of("%s/refs/main", repo->cache.text).text, sizeof(label), &text, &absent);
    const label commit = label_of((const char *)text.data);
    hs_buffer_free(&text);
    return commit;
}

// Asking for any file on the main branch tells its commit.
static bool find_commit(repository *repo, const char *name, hs_error *err) {
    repo->commit = cached_commit(repo);
    remote_file file;
    long status;
    if (repo->offline) {
        if (!repo->commit.text[0])
            return hs_fail(err, "it is not in the cache, and HF_HUB_OFFLINE is set");
    } else if (describe(repo, "main", name, &file, &status, err)) {
        repo->commit = file.commit;
    } else if (repo->commit.text[0] && status != NOT_FOUND) {
        hs_warn("%s; using the cached copy", err->message);
        repo->offline = true;
    } else {
        return false;
    }
    repo->snapshot = hs_path_of("%s/snapshots/%s", repo->cache.text, repo->commit.text);
    return true;
}

// Only once the files are in, so that a broken download leaves the last whole snapshot as the one to use offline.
// Nor does a snapshot without weights take its place.
static bool remember_commit(const repository *repo, hs_hub_part part, hs_error *err) {
    const hs_path refs = hs_path_of("%s/refs", repo->cache.text);
    const label cached = cached_commit(repo);
    return strcmp(cached.text, repo->commit.text) == 0 || (cached.text[0] && part != HS_HUB_MODEL) ||
           (hs_folder_make(refs.text, err) &&
            hs_file_replace(hs_path_of("%s/main", refs.text).text, hs_slice_of(repo->commit.text), HS_MODE_PLAIN, err));
}

// A model of another family is refused before its weights are downloaded.
static bool fetch_weights(const repository *repo, hs_error *err) {
    hs_shape shape;
    hs_strings names = {0};
    bool ok = hs_shape_read(repo->snapshot.text, &shape, err) && fetch_optional(repo, HS_WEIGHTS_FILE, err) &&
              (has_file(repo, HS_WEIGHTS_FILE) || fetch_optional(repo, HS_WEIGHTS_INDEX, err)) &&
              hs_weight_files(repo->snapshot.text, &names, err) &&
              (names.count || fetch_required(repo, HS_WEIGHTS_FILE, err));
    for (size_t i = 0; ok && i < names.count; i++)
        ok = fetch_required(repo, names.items[i], err);
    hs_strings_free(&names);
    return ok;
}

bool hs_hub_fetch(const char *name, hs_hub_part part, hs_cancel cancel, hs_path *folder, hs_error *err) {
    if (!hs_is_hub_name(name))
        return hs_fail_call(err, "'%s' is not a hub name, which looks like OWNER/MODEL", name);
    repository repo = repository_of(name, cancel);
    const char *first = part == HS_HUB_TOKENIZER ? HS_TOKENIZER_FILE : HS_CONFIG_FILE;
    bool ok = find_commit(&repo, first, err);
    if (!ok)
        return hs_fail_in(err, "'%s' is not a path that exists, and the hub does not give it", name);
    ok = fetch_required(&repo, first, err) && (part != HS_HUB_MODEL || fetch_weights(&repo, err)) &&
         fetch_optional(&repo, HS_TOKENIZER_FILE, err);
    for (const char *const *companion = hs_tokenizer_companions; ok && *companion; companion++)
        ok = fetch_optional(&repo, *companion, err);
    *folder = repo.snapshot;
    return (ok && remember_commit(&repo, part, err)) || hs_fail_in(err, "hub model %s", name);
}
