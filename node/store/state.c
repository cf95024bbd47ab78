#include "node/store/state.h"

#include "base/log.h"
#include "base/macros.h"
#include "node/store/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#define LEDGER_FILE "ledger"
#define UPDATE_SUFFIX ".update"
// An update's file is the size of its header, the header, and the body.
typedef uint32_t header_size;
enum { SMALLEST_MAPPED_BODY = 1 << 20 };

static hs_path generation_path(const hs_state *state, uint64_t generation) {
    return hs_path_of("%s/" HS_STORE_STATE "/%" PRIu64, state->folder, generation);
}

static hs_path file_path(const hs_state *state, const char *name) {
    return hs_store_path(generation_path(state, state->generation).text, name);
}

static hs_path ledger_path(const hs_state *state) {
    return file_path(state, LEDGER_FILE);
}

static hs_path kept_path(const char *folder, uint32_t round) {
    return hs_path_of("%s/" HS_STORE_KEPT "/%" PRIu32, folder, round);
}

bool hs_is_kept(const char *folder, uint32_t round) {
    return hs_file_exists(kept_path(folder, round).text);
}

bool hs_state_find(hs_state *state, const char *folder, hs_error *err) {
    *state = (hs_state){.folder = folder};
    hs_strings names = {0};
    const bool ok = hs_folder_list(hs_store_path(folder, HS_STORE_STATE).text, &names, err);
    for (size_t i = 0; i < names.count; i++) {
        state->generation = strtoull(names.items[i], NULL, 10);
        if (state->generation > state->complete && hs_file_exists(ledger_path(state).text))
            state->complete = state->generation;
    }
    state->generation = state->complete;
    hs_strings_free(&names);
    return ok;
}

bool hs_state_begin(hs_state *state, hs_error *err) {
    state->generation = state->complete + 1;
    const hs_path path = generation_path(state, state->generation);
    // Of the states that a node has left, only the last is kept.
    return (state->complete < 2 || hs_remove_tree(generation_path(state, state->complete - 1).text, err)) &&
           hs_remove_tree(path.text, err) && hs_folder_make(path.text, err);
}

bool hs_state_sweep_drafts(const hs_state *state, hs_error *err) {
    return hs_store_sweep_drafts(generation_path(state, state->generation).text, err) &&
           hs_store_sweep_drafts(hs_store_path(state->folder, HS_STORE_KEPT).text, err);
}

static bool begin_ledger(const hs_state *state, const hs_mark *mark, hs_sealed_writer *writer, hs_error *err) {
    hs_buffer heading = {0};
    hs_put_array(&heading, 3);
    hs_put_uint(&heading, mark->round);
    hs_put_bytes(&heading, &mark->digest, sizeof mark->digest);
    hs_put_uint(&heading, mark->tokens);
    const bool ok = hs_sealed_begin(writer, ledger_path(state).text, &heading, err);
    hs_buffer_free(&heading);
    return ok;
}

bool hs_state_found(const char *folder, hs_error *err) {
    hs_state state = {.folder = folder};
    hs_sealed_writer writer = {0};
    const bool ok = hs_state_begin(&state, err) && begin_ledger(&state, &(hs_mark){0}, &writer, err) &&
                    hs_sealed_commit(&writer, err);
    hs_sealed_discard(&writer);
    return ok;
}

static bool open_ledger(hs_sealed_reader *reader, const char *path, const char *remedy, hs_mark *mark, hs_error *err) {
    if (!hs_sealed_open(reader, path, remedy, err))
        return false;
    hs_record record;
    hs_record_open(&record, hs_buffer_slice(&reader->heading));
    mark->round = (uint32_t)hs_get_uint(&record.fields, HS_MOST_ROUNDS);
    hs_get_exact(&record.fields, &mark->digest, sizeof mark->digest);
    mark->tokens = hs_get_uint(&record.fields, INT64_MAX);
    return hs_record_close(&record) || hs_sealed_fail_damaged(reader, err);
}

bool hs_state_open_ledger(const hs_state *state, hs_sealed_reader *reader, hs_mark *mark, hs_error *err) {
    return open_ledger(reader, ledger_path(state).text,
                       "if the run has other nodes, delete the folder " HS_STORE_STATE
                       " to fetch it from them; if not, begin a new run from a kept round, with model.from",
                       mark, err);
}

bool hs_kept_open(const char *folder, uint32_t round, hs_sealed_reader *reader, hs_mark *mark, hs_error *err) {
    return open_ledger(reader, kept_path(folder, round).text,
                       "copy that file from another node that kept it, or use another round", mark, err) &&
           (mark->round == round || hs_sealed_fail_damaged(reader, err));
}

// A ledger without tokens is zero, and has no payload.
static size_t stored_bands(const hs_layout *layout, const hs_mark *mark) {
    return mark->tokens ? layout->band_count : 0;
}

bool hs_ledger_file_load(hs_sealed_reader *reader, const hs_mark *mark, hs_replica *replica, hs_error *err) {
    const hs_layout *layout = replica->layout;
    if (mark->round > hs_spec_rounds(replica->spec))
        return hs_sealed_fail_damaged(reader, err);
    hs_replica_begin(replica, mark);
    int32_t *values = malloc(layout->largest_band * sizeof *values);
    bool ok = values || hs_fail_memory(err);
    for (size_t band = 0; ok && band < stored_bands(layout, mark); band++)
        ok = hs_sealed_read(reader, values, hs_band_size(&layout->bands[band]) * sizeof *values, err) &&
             hs_ledger_write(replica->ledger, band, NULL, 0, values, err);
    free(values);
    replica->whole = ok && hs_sealed_verify(reader, err);
    return replica->whole;
}

typedef struct {
    const hs_replica *replica;
    size_t first_band;
    int32_t *values; // room for the largest band, for each item
    atomic_bool failed;
} band_group;

static void read_settled(void *context, size_t item, int worker) {
    (void)worker;
    band_group *group = context;
    hs_error err;
    if (!hs_replica_read(group->replica, group->replica->settled.round, group->first_band + item,
                         group->values + item * group->replica->layout->largest_band, &err))
        group->failed = true;
}

bool hs_state_draft_ledger(const hs_state *state, const hs_replica *replica, hs_sealed_writer *writer, hs_error *err) {
    const hs_layout *layout = replica->layout;
    const size_t at_once = 2 * (size_t)hs_pool_size(replica->pool), bands = stored_bands(layout, &replica->settled);
    if (!hs_replica_check_memory(replica, err))
        return false;
    band_group group = {replica, 0, malloc(at_once * layout->largest_band * sizeof(int32_t))};
    bool ok = group.values ? begin_ledger(state, &replica->settled, writer, err) : hs_fail_memory(err);
    for (; ok && group.first_band < bands; group.first_band += at_once) {
        const size_t count = HS_MIN(at_once, bands - group.first_band);
        hs_pool_for(replica->pool, count, read_settled, &group);
        ok = !group.failed || hs_fail_memory(err);
        for (size_t item = 0; ok && item < count; item++)
            ok = hs_sealed_write(writer, group.values + item * layout->largest_band,
                                 hs_band_size(&layout->bands[group.first_band + item]) * sizeof(int32_t), err);
    }
    free(group.values);
    return ok;
}

static bool is_update_name(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, UPDATE_SUFFIX) == 0;
}

// The names of the updates of rounds from `first` up to `end`. They begin with the round, so they come in its order.
static bool list_updates(const hs_state *state, uint32_t first, uint32_t end, hs_strings *chosen, hs_error *err) {
    hs_strings names = {0};
    bool ok = hs_folder_list(generation_path(state, state->generation).text, &names, err);
    for (size_t i = 0; ok && i < names.count; i++) {
        const uint64_t round = strtoull(names.items[i], NULL, 10);
        if (is_update_name(names.items[i]) && round >= first && round < end)
            ok = hs_strings_add(chosen, names.items[i], err);
    }
    hs_strings_free(&names);
    return ok;
}

bool hs_state_keep_ledger(const hs_state *state, uint32_t round, hs_error *err) {
    const hs_path kept = kept_path(state->folder, round);
    return hs_folder_make(hs_store_path(state->folder, HS_STORE_KEPT).text, err) && hs_remove_tree(kept.text, err) &&
           hs_file_link_or_copy(ledger_path(state).text, kept.text, err);
}

bool hs_state_commit_ledger(hs_state *state, hs_sealed_writer *writer, uint32_t round, bool keep, hs_error *err) {
    if (!hs_sealed_commit(writer, err))
        return false;
    state->complete = state->generation;
    hs_strings names = {0};
    bool ok = (!keep || hs_state_keep_ledger(state, round, err)) && list_updates(state, 0, round, &names, err);
    for (size_t i = 0; ok && i < names.count; i++)
        ok = hs_remove_tree(file_path(state, names.items[i]).text, err);
    hs_strings_free(&names);
    return ok;
}

static hs_slice mapping_of(const hs_update *update) {
    const size_t before = sizeof(header_size) + update->header.size;
    return (hs_slice){update->body - before, before + update->size};
}

static void unmap_body(hs_update *update) {
    hs_file_unmap(mapping_of(update));
}

// Gives the update the body in `file`, a mapping that it takes over.
static bool take_body(hs_update *update, hs_slice file) {
    const uint8_t *body = file.data + file.size - update->size;
    free(update->body);
    if (update->size >= SMALLEST_MAPPED_BODY) {
        update->body = (uint8_t *)body;
        update->free_body = unmap_body;
        return true;
    }
    update->body = malloc(update->size);
    if (update->body)
        memcpy(update->body, body, update->size);
    hs_file_unmap(file);
    return update->body;
}

bool hs_state_write_update(const hs_state *state, hs_update *update, hs_error *err) {
    const hs_path path = file_path(
        state, hs_path_of("%010" PRIu32 "-%.32s" UPDATE_SUFFIX, update->round, hs_hash_hex(&update->id).text).text);
    const header_size size = (header_size)update->header.size;
    hs_draft draft;
    const bool ok = hs_draft_open(&draft, path.text, HS_MODE_PLAIN, err) &&
                    hs_draft_write(&draft, &size, sizeof size, err) &&
                    hs_draft_write(&draft, update->header.data, size, err) &&
                    hs_draft_write(&draft, update->body, update->size, err) && hs_draft_commit(&draft, err);
    hs_draft_discard(&draft);
    hs_slice file;
    return ok &&
           (update->size < SMALLEST_MAPPED_BODY || (hs_file_map(path.text, &file, err) && take_body(update, file)));
}

static hs_update *parse_update(hs_slice file) {
    header_size size;
    if (file.size < sizeof size)
        return NULL;
    memcpy(&size, file.data, sizeof size);
    hs_update *update =
        size <= file.size - sizeof size ? hs_update_parse((hs_slice){file.data + sizeof size, size}) : NULL;
    if (update && update->size == file.size - sizeof size - size)
        return update;
    hs_update_release(update);
    return NULL;
}

static bool read_update(const char *path, const hs_run *run, hs_update_set *updates, hs_error *err) {
    hs_slice file;
    if (!hs_file_map(path, &file, err))
        return !hs_file_exists(path); // a running node removes those that its ledger holds
    hs_update *update = parse_update(file);
    if (!update || !hs_update_verify(update, run)) {
        hs_warn("%s is damaged, and is left out", path);
        hs_update_release(update);
        hs_file_unmap(file);
        return true;
    }
    const bool ok = (take_body(update, file) && hs_update_set_add(updates, update)) || hs_fail_memory(err);
    hs_update_release(update);
    return ok;
}

bool hs_state_read_updates(const hs_state *state, const hs_run *run, uint32_t first_round, hs_update_set *updates,
                           hs_error *err) {
    hs_strings names = {0};
    bool ok = list_updates(state, first_round, UINT32_MAX, &names, err);
    for (size_t i = 0; ok && i < names.count; i++)
        ok = read_update(file_path(state, names.items[i]).text, run, updates, err);
    hs_strings_free(&names);
    return ok;
}

bool hs_state_has_updates(const hs_state *state) {
    hs_strings names = {0};
    hs_error ignored;
    const bool any = list_updates(state, 0, UINT32_MAX, &names, &ignored) && names.count;
    hs_strings_free(&names);
    return any;
}

void hs_state_rest_body(const hs_update *update) {
    if (update->free_body == unmap_body)
        madvise((void *)mapping_of(update).data, mapping_of(update).size, MADV_DONTNEED);
}
