// Any header that parses is consistent, and none verifies but the one that was signed.
#include "tests/fuzz/fuzz.h"
#include "tests/unit/swarm_rig.h"

static hs_invite invite;
static hs_update *genuine;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    static const uint8_t zeros[70000];
    invite = rig_invite(1, "author");
    const hs_key key = hs_key_from_seed(&(hs_seed){{2}});
    const hs_credential credential = hs_credential_make(&invite, &key.public_key);
    hs_buffer body = {0};
    hs_buffer_append(&body, zeros, sizeof zeros);
    genuine = hs_update_draft(3, 4000, &body);
    FUZZ_CHECK(genuine && hs_update_sign(genuine, &invite.run, &key, &credential, 5));
    fuzz_seed(hs_buffer_slice(&genuine->header));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hs_update *update = hs_update_parse((hs_slice){data, size});
    const bool is_genuine = hs_slice_equal((hs_slice){data, size}, hs_buffer_slice(&genuine->header));
    FUZZ_CHECK(is_genuine == (update && hs_update_verify(update, &invite.run)));
    if (update) {
        FUZZ_CHECK(update->tokens && update->size && strlen(update->author.name) < HS_NAME_SIZE);
        FUZZ_CHECK(!hs_update_chunk_matches(update, hs_chunk_count(update->size) - 1, (hs_slice){data, 0}));
    }
    hs_update_release(update);
    return 0;
}
