// Puts any bytes in place of one file of a good node's folder, and opens the folder. The first byte chooses the file.
// A sealed file gets checksums that match, so that what lies behind them is reached.
#include "base/macros.h"
#include "node/run/status.h"
#include "node/store/identity.h"
#include "node/store/saved.h"
#include "node/train/checkpoint.h"
#include "tests/fuzz/fuzz.h"
#include "tests/plain_body.h"
#include "tests/unit/example_spec.h"

#include <xxhash.h>

#define FOLDER FUZZ_CORPUS "-node"
enum { LEDGER, CHECKPOINT, UPDATE, STATUS, PEERS, NODE_KEY, REVOCATION, FILES };

static hs_shared shared = {.folder = FOLDER};
static hs_pool *pool;
static hs_model *model;
static hs_outer *outer;
static hs_error err;
static hs_path paths[FILES];
static hs_buffer originals[FILES];
static hs_hash good_state;

static void put(int file, hs_slice bytes) {
    remove(paths[file].text); // ext4 waits for the disk when a file is overwritten
    FILE *stream = fopen(paths[file].text, "wb");
    FUZZ_CHECK(stream && fwrite(bytes.data, 1, bytes.size, stream) == bytes.size && fclose(stream) == 0);
}

static hs_path first_in(const char *name) {
    const hs_path folder = hs_store_path(FOLDER, name);
    hs_strings names = {0};
    FUZZ_CHECK(hs_folder_list(folder.text, &names, &err) && names.count);
    const hs_path path = hs_store_path(folder.text, names.items[0]);
    hs_strings_free(&names);
    return path;
}

static void write_spec(const hs_key *owner) {
    hs_spec *spec = &shared.spec;
    *spec = example_spec();
    spec->owner = owner->public_key;
    spec->asset_count = 0;
    spec->hub_name = NULL;
    spec->shape.layers = spec->shape.heads = spec->shape.kv_heads = 1;
    spec->shape.hidden = spec->shape.ffn = spec->shape.head_size = spec->shape.vocab = 8;
    hs_buffer bytes = {0};
    hs_spec_encode(spec, &bytes);
    shared.run = (hs_run){hs_hash_of(bytes.data, bytes.size), spec->owner};
    FUZZ_CHECK(hs_remove_tree(FOLDER, &err) && hs_folder_make(FOLDER, &err) &&
               hs_file_replace(FOLDER "/" HS_STORE_SPEC, hs_buffer_slice(&bytes), HS_MODE_PLAIN, &err) &&
               hs_tensors_of(&spec->shape, &shared.tensors, &err));
    hs_buffer_free(&bytes);
}

// A ledger of one round, and an update for the next.
static void write_state(const hs_owner_key *owner) {
    const hs_layout *layout = &shared.tensors.layout;
    hs_sealed_writer writer = {0};
    FUZZ_CHECK(hs_state_begin(&shared.state, &err) &&
               hs_replica_open(&shared.replica, &shared.spec, layout, pool, &err));
    hs_replica_begin(&shared.replica, &(hs_mark){.round = 1, .tokens = 100});
    FUZZ_CHECK(hs_state_draft_ledger(&shared.state, &shared.replica, &writer, &err) && hs_sealed_commit(&writer, &err));
    hs_sealed_discard(&writer);

    float *values = calloc(layout->params, sizeof *values);
    hs_buffer body = {0};
    hs_invite invite;
    FUZZ_CHECK(values);
    values[0] = 0.01F;
    FUZZ_CHECK(write_plain_body(&shared.spec, layout, values, pool, &body, &err) &&
               hs_invite_make(owner, "author", &(hs_seed){{2}}, &invite, &err));
    const hs_credential author = hs_credential_make(&invite, &owner->key.public_key);
    hs_update *update = hs_update_draft(1, 100, &body);
    FUZZ_CHECK(update && hs_update_sign(update, &shared.run, &owner->key, &author, 1) &&
               hs_state_write_update(&shared.state, update, &err));
    hs_update_release(update);
    free(values);
}

static void write_checkpoint(void) {
    static const hs_compute_settings compute = {.device = "cpu", .threads = 1};
    hs_saver saver = {.shared = &shared};
    hs_bookmark bookmark = {.round = 2};
    shared.initial = hs_initial_open(FOLDER, &shared.tensors, 0, &err);
    model = hs_model_open(&(hs_model_options){&shared.spec.shape, 8, 1, &compute, pool}, &err);
    outer = model ? hs_outer_open(&shared.spec, model, pool, &err) : NULL;
    FUZZ_CHECK(shared.initial && outer && hs_outer_reset(outer, &(hs_weights){shared.initial}, &err) &&
               hs_buffer_append(&bookmark.position, "place", 5) &&
               hs_saver_save(&saver, model, outer, &bookmark, &err));
    hs_saver_finish(&saver);
    hs_buffer_free(&bookmark.position);
}

static void write_small_files(const hs_owner_key *owner) {
    static const char status[] =
        "{\"round\": 2, \"port\": 7000, \"busy\": 0.5, \"confirmed\": true, \"digest\": \"0a\"}";
    static const char peers[] = "127.0.0.1:7000\r\n\n[::1]:7000";
    hs_revocation revocation;
    FUZZ_CHECK(hs_store_write_node_key(FOLDER, &(hs_seed){{3}}, &err) &&
               hs_revocation_make(owner, "gone", &revocation, &err) &&
               hs_store_write_revocation(FOLDER, &revocation, &err));
    paths[STATUS] = hs_store_path(FOLDER, HS_STORE_STATUS);
    paths[PEERS] = hs_store_path(FOLDER, HS_STORE_PEERS);
    put(STATUS, (hs_slice){(const uint8_t *)status, sizeof status - 1});
    put(PEERS, (hs_slice){(const uint8_t *)peers, sizeof peers - 1});
}

// Returns the rounds that opened.
static uint32_t open_model(hs_hash *state) {
    hs_saved saved;
    const bool opened = hs_saved_open(&saved, FOLDER, HS_LATEST_ROUND, pool, &err);
    const uint32_t rounds = opened ? saved.round : 0;
    FUZZ_CHECK(!opened || hs_ledger_hash(saved.replica.ledger, pool, state, &err));
    hs_saved_close(&saved);
    return rounds;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    hs_owner_key owner = {.key = hs_key_from_seed(&(hs_seed){{1}})};
    shared.state.folder = FOLDER;
    FUZZ_CHECK((pool = hs_pool_open(1, &err)));
    write_spec(&owner.key);
    owner.run = shared.run.id;
    write_state(&owner);
    write_checkpoint();
    write_small_files(&owner);
    paths[LEDGER] = hs_store_path(FOLDER, HS_STORE_STATE "/1/ledger");
    paths[CHECKPOINT] = hs_store_path(FOLDER, HS_STORE_CHECKPOINT);
    paths[UPDATE] = first_in(HS_STORE_STATE "/1");
    paths[NODE_KEY] = hs_store_path(FOLDER, HS_STORE_NODE_KEY);
    paths[REVOCATION] = first_in(HS_STORE_REVOKED);
    FUZZ_CHECK(open_model(&good_state) == 2);
    for (int file = 0; file < FILES; file++) {
        FUZZ_CHECK(hs_buffer_append(&originals[file], &(uint8_t){file}, 1) &&
                   hs_file_read(paths[file].text, 1 << 20, &originals[file], &err));
        fuzz_seed(hs_buffer_slice(&originals[file]));
    }
    // A damaged update is warned of each time. The fuzzer and the sanitizers keep their own way out.
    stderr = fopen("/dev/null", "w");
    return 0;
}

static void put_sum(hs_buffer *file, size_t at) {
    const uint64_t sum = XXH3_64bits(file->data, at);
    memcpy(file->data + at, &sum, sizeof sum);
}

static void reseal(hs_buffer *file) {
    enum { SIZE_AT = 8, HEADING_AT = 12, SUM = sizeof(uint64_t) };
    uint32_t heading;
    if (file->size < HEADING_AT + 2 * SUM)
        return;
    memcpy(&heading, file->data + SIZE_AT, sizeof heading);
    if (heading <= file->size - HEADING_AT - SUM)
        put_sum(file, HEADING_AT + heading);
    put_sum(file, file->size - SUM);
}

static void open_what_reads(int file) {
    hs_bookmark bookmark = {0};
    hs_strings lines = {0};
    hs_buffer revocations = {0};
    hs_hash state;
    bool found;
    if (file == CHECKPOINT) {
        FUZZ_CHECK(hs_checkpoint_load(FOLDER, model, outer, &bookmark, &found, &err) ||
                   strstr(err.message, HS_STORE_CHECKPOINT));
    } else if (file <= STATUS) {
        hs_status_carried(FOLDER);
        // Only another ledger can give another model: an update is signed, and the status is only a hint.
        FUZZ_CHECK(open_model(&state) != 2 || file == LEDGER || hs_hash_equal(&state, &good_state));
    } else {
        FUZZ_CHECK(hs_store_read_lines(FOLDER, HS_STORE_PEERS, &lines, &err));
        FUZZ_CHECK(hs_store_node_key(FOLDER, &(hs_seed){0}, &err) || file == NODE_KEY);
        FUZZ_CHECK(hs_store_read_revocations(FOLDER, &revocations, &err) || file == REVOCATION);
    }
    hs_buffer_free(&bookmark.position);
    hs_buffer_free(&revocations);
    hs_strings_free(&lines);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size)
        return 0;
    const int file = data[0] % FILES;
    hs_buffer bytes = {0};
    FUZZ_CHECK(hs_buffer_append(&bytes, data + 1, size - 1));
    if (file <= CHECKPOINT)
        reseal(&bytes);
    put(file, hs_buffer_slice(&bytes));
    open_what_reads(file);
    put(file, (hs_slice){originals[file].data + 1, originals[file].size - 1});
    hs_buffer_free(&bytes);
    return 0;
}
