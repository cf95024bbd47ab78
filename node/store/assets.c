#include "node/store/assets.h"

#include "base/log.h"
#include "base/units.h"
#include "node/hf/hub.h"
#include "node/store/store.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

// Below this, peers are quicker than finding out whether the hub can be reached.
enum { WORTH_ASKING_THE_HUB = 64 << 20 };

static hs_path whole_path(const char *folder, const hs_asset *asset) {
    return hs_store_path(hs_node_assets(folder).text, asset->name);
}

static hs_path part_path(const char *folder, const hs_asset *asset) {
    return hs_path_of("%s.part", whole_path(folder, asset).text);
}

// Sets a byte for each chunk of the file that is the asset's, and `*all` if every one is.
static bool compare(const char *path, const hs_asset *asset, hs_pool *pool, uint8_t *good, bool *all, hs_error *err) {
    const size_t count = hs_chunk_count(asset->size);
    hs_slice contents = {0};
    hs_hash *hashes = calloc(count + 1, sizeof *hashes);
    if (!hashes)
        return hs_fail_memory(err);
    const bool exists = hs_file_exists(path), ok = !exists || hs_file_map(path, &contents, err);
    *all = exists && ok && contents.size == asset->size;
    if (*all)
        hs_hash_chunks(contents, hashes, pool);
    for (size_t chunk = 0; chunk < count; chunk++) {
        good[chunk] = hs_hash_equal(&hashes[chunk], &asset->chunks[chunk]);
        *all &= good[chunk];
    }
    hs_file_unmap(contents);
    free(hashes);
    return ok;
}

static bool take_from(const char *source, const char *folder, const hs_spec *spec, hs_pool *pool, hs_error *err) {
    for (const hs_asset *asset = spec->assets; asset < spec->assets + spec->asset_count; asset++) {
        if (hs_file_exists(whole_path(folder, asset).text))
            continue;
        const hs_path path = hs_store_path(source, asset->name), part = part_path(folder, asset);
        uint8_t *good = malloc(hs_chunk_count(asset->size) + 1);
        bool all = false;
        const bool ok = good ? compare(path.text, asset, pool, good, &all, err) : hs_fail_memory(err);
        free(good);
        if (!ok ||
            (all && !(hs_remove_tree(part.text, err) && hs_file_copy(path.text, whole_path(folder, asset).text, err))))
            return false;
    }
    return true;
}

static uint64_t missing_bytes(const char *folder, const hs_spec *spec) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < spec->asset_count; i++)
        bytes += hs_file_exists(whole_path(folder, &spec->assets[i]).text) ? 0 : spec->assets[i].size;
    return bytes;
}

static bool take_from_nearby(const char *nearby, const char *folder, const hs_spec *spec, hs_pool *pool,
                             hs_error *err) {
    if (!take_from(nearby, folder, spec, pool, err))
        return false;
    const uint64_t missing = missing_bytes(folder, spec);
    if (missing)
        hs_warn("%s lacks %s of the run's files, or holds other versions of them, so they are fetched", nearby,
                hs_show_bytes((double)missing).text);
    return true;
}

static bool take_from_hub(const char *folder, const hs_spec *spec, hs_pool *pool, hs_cancel cancel, hs_error *err) {
    hs_path cached;
    hs_error why;
    if (!spec->hub_name || missing_bytes(folder, spec) < WORTH_ASKING_THE_HUB)
        return true;
    if (hs_hub_fetch(spec->hub_name, HS_HUB_MODEL, cancel, &cached, &why))
        return take_from(cached.text, folder, spec, pool, err);
    if (!hs_may_go_on(cancel, err))
        return false;
    hs_log("fetching the initial weights from peers instead of the hub: %s", why.message);
    return true;
}

bool hs_assets_survey(const char *folder, const hs_spec *spec, const char *nearby, hs_pool *pool, hs_cancel cancel,
                      hs_buffer *at_hand, hs_error *err) {
    const hs_path assets = hs_node_assets(folder);
    if (!hs_folder_make(assets.text, err) || !hs_store_sweep_drafts(assets.text, err) ||
        (nearby && !take_from_nearby(nearby, folder, spec, pool, err)) ||
        !take_from_hub(folder, spec, pool, cancel, err))
        return false;
    for (const hs_asset *asset = spec->assets; asset < spec->assets + spec->asset_count; asset++) {
        const hs_path whole = whole_path(folder, asset);
        const bool is_whole = hs_file_exists(whole.text);
        uint8_t *good = hs_buffer_reserve(at_hand, hs_chunk_count(asset->size));
        bool all;
        if (!good)
            return hs_fail_memory(err);
        if (!compare(is_whole ? whole.text : part_path(folder, asset).text, asset, pool, good, &all, err))
            return false;
        if (is_whole && !all)
            return hs_fail(
                err, "%s has changed since the run began; put the original back, or delete it to fetch it from peers",
                whole.text);
        at_hand->size += hs_chunk_count(asset->size);
    }
    return true;
}

bool hs_asset_read_chunk(const char *folder, const hs_asset *asset, size_t chunk, hs_buffer *data, hs_error *err) {
    const hs_path path = whole_path(folder, asset);
    hs_slice contents;
    if (!hs_file_map(path.text, &contents, err))
        return false;
    const bool ok = contents.size != asset->size
                        ? hs_fail(err, "%s has changed since the run began; put the original back", path.text)
                        : hs_buffer_append(data, contents.data + hs_chunk_offset(asset->size, chunk),
                                           hs_chunk_size(asset->size, chunk)) ||
                              hs_fail_memory(err);
    hs_file_unmap(contents);
    return ok;
}

// Writes into the part, which has the asset's size from the first, and syncs it if it is then `whole`.
static bool write_part(const char *folder, const hs_asset *asset, uint64_t offset, hs_slice data, bool whole,
                       hs_error *err) {
    const hs_path path = part_path(folder, asset);
    const int file = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, HS_MODE_PLAIN);
    bool ok = file >= 0 && ftruncate(file, (off_t)asset->size) == 0;
    for (size_t done = 0; ok && done < data.size;) {
        const ssize_t written = pwrite(file, data.data + done, data.size - done, (off_t)(offset + done));
        ok = written > 0;
        done += (size_t)written;
    }
    ok = (ok && (!whole || fsync(file) == 0)) ||
         hs_fail(err, "%s: cannot write: %m; check that the disk has room", path.text);
    if (file >= 0)
        close(file);
    return ok;
}

bool hs_asset_write_chunk(const char *folder, const hs_asset *asset, size_t chunk, hs_slice data, hs_error *err) {
    return write_part(folder, asset, hs_chunk_offset(asset->size, chunk), data, false, err);
}

bool hs_assets_finish(const char *folder, const hs_spec *spec, hs_error *err) {
    for (const hs_asset *asset = spec->assets; asset < spec->assets + spec->asset_count; asset++) {
        const hs_path whole = whole_path(folder, asset);
        if (!hs_file_exists(whole.text) && !(write_part(folder, asset, 0, (hs_slice){0}, true, err) &&
                                             hs_file_rename(part_path(folder, asset).text, whole.text, err)))
            return false;
    }
    return true;
}
