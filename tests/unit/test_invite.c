#include "base/macros.h"
#include "proto/invite.h"
#include "tests/unit/unit.h"

#include <sodium.h>

static hs_error err;

static hs_key key_of(uint8_t number) {
    return hs_key_from_seed(&(hs_seed){{number}});
}

static hs_owner_key owner_of(uint8_t run, uint8_t key) {
    return (hs_owner_key){{{run}}, key_of(key)};
}

static hs_invite invite_for(const char *name) {
    const hs_owner_key owner = owner_of(1, 1);
    hs_invite invite;
    assert_true(hs_invite_make(&owner, name, &(hs_seed){{2}}, &invite, &err));
    return invite;
}

TEST(keys_are_those_of_rfc_8032) {
    hs_seed seed;
    sodium_hex2bin(seed.bytes, sizeof seed, "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60", 64,
                   NULL, NULL, NULL);
    const hs_key key = hs_key_from_seed(&seed);
    char digits[65];
    assert_string_equal(sodium_bin2hex(digits, sizeof digits, key.public_key.bytes, sizeof key.public_key),
                        "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
}

TEST(a_signature_holds_for_one_key_purpose_and_message) {
    const hs_key key = key_of(1), other = key_of(2);
    const hs_signature signature = hs_sign(&key, "ab", hs_slice_of("c"));
    assert_true(hs_verify(&key.public_key, "ab", hs_slice_of("c"), &signature));
    assert_false(hs_verify(&other.public_key, "ab", hs_slice_of("c"), &signature));
    assert_false(hs_verify(&key.public_key, "a", hs_slice_of("bc"), &signature));
    assert_false(hs_verify(&key.public_key, "ab", hs_slice_of("d"), &signature));
    const hs_hash statement = hs_hash_of("ab\0c", 4);
    assert_int_equal(crypto_sign_verify_detached(signature.bytes, statement.bytes, HS_HASH_SIZE, key.public_key.bytes),
                     0);
}

TEST(an_invite_survives_mail_and_editors) {
    const hs_invite invite = invite_for("Zo\xc3\xab's <lab>");
    hs_buffer line = {0}, mangled = {0};
    hs_invite_format(&invite, &line);
    assert_int_equal(strcspn((const char *)line.data, " \n"), line.size - 1);
    hs_buffer_append(&mangled, "\xef\xbb\xbf\r\n", 5);
    for (size_t at = 0; at < line.size - 1; at += 7) {
        hs_buffer_append(&mangled, "\r\n\t ", 4);
        hs_buffer_append(&mangled, line.data + at, HS_MIN(7, line.size - 1 - at));
    }
    hs_invite parsed;
    assert_true(hs_invite_parse(hs_buffer_slice(&mangled), &parsed, &err));
    assert_memory_equal(&parsed, &invite, sizeof invite);
    hs_buffer_free(&line);
    hs_buffer_free(&mangled);
}

TEST(every_cut_or_changed_character_is_noticed) {
    char longest[HS_NAME_SIZE] = "";
    hs_invite invite = invite_for(memset(longest, 'n', HS_NAME_SIZE - 1));
    hs_buffer line = {0};
    hs_invite_format(&invite, &line);
    assert_true(hs_invite_parse(hs_buffer_slice(&line), &invite, &err));
    const size_t prefix = strlen("hearsay-invite-1:");
    for (size_t at = 0; at < line.size - 1; at++) {
        assert_false(hs_invite_parse((hs_slice){line.data, at}, &invite, &err));
        assert_mentions(err.message, at < prefix - 2 ? "not an invite" : "cut off or altered");
        const uint8_t kept = line.data[at];
        line.data[at] = kept == 'A' ? 'B' : 'A';
        assert_false(hs_invite_parse(hs_buffer_slice(&line), &invite, &err));
        assert_mentions(err.message, at < prefix - 2 ? "not an invite"
                                     : at < prefix   ? "version"
                                                     : "cut off or altered");
        line.data[at] = kept;
    }
    hs_buffer_free(&line);
}

TEST(a_renamed_invite_is_refused) {
    hs_invite invite = invite_for("a");
    invite.name[0] = 'b';
    hs_buffer line = {0};
    hs_invite_format(&invite, &line);
    assert_false(hs_invite_parse(hs_buffer_slice(&line), &invite, &err));
    hs_buffer_free(&line);
}

TEST(an_owners_key_reads_back_and_is_no_invite) {
    const hs_owner_key owner = owner_of(3, 4);
    hs_buffer line = {0};
    hs_owner_key_format(&owner, &line);
    hs_owner_key parsed;
    assert_true(hs_owner_key_parse(hs_buffer_slice(&line), &parsed, &err));
    assert_memory_equal(&parsed, &owner, sizeof owner);
    assert_false(hs_invite_parse(hs_buffer_slice(&line), &(hs_invite){0}, &err));
    assert_mentions(err.message, "an owner's key, not an invite");
    assert_false(hs_owner_key_parse(hs_slice_of("\xff\xfeh"), &parsed, &err));
    assert_mentions(err.message, "UTF-16");
    hs_buffer_free(&line);
}

TEST(names_are_short_printable_text) {
    char too_long[HS_NAME_SIZE + 1] = "";
    const char *bad[] = {"",     "a\nb",     "\x1b[2J",      "\xc2\x9b",     "\xff",
                         "\xc3", "\xc0\xaf", "\xed\xa0\x80", "\xe2\x80\xa8", memset(too_long, 'n', HS_NAME_SIZE)};
    const hs_owner_key owner = owner_of(1, 1);
    for (size_t i = 0; i < HS_COUNT(bad); i++) {
        assert_false(hs_invite_make(&owner, bad[i], &owner.key.seed, &(hs_invite){0}, &err));
        assert_false(hs_revocation_make(&owner, bad[i], &(hs_revocation){0}, &err));
    }
}

TEST(credentials_and_revocations_hold_for_their_own_run_and_bytes) {
    const hs_owner_key owner = owner_of(1, 1);
    const hs_invite invite = invite_for("lab");
    const hs_key node = key_of(9);
    hs_credential credential = hs_credential_make(&invite, &node.public_key);
    hs_revocation revocation;
    assert_true(hs_revocation_make(&owner, "lab", &revocation, &err));
    hs_buffer wire = {0};
    hs_put_array(&wire, 2);
    hs_put_credential(&wire, &credential);
    hs_put_revocation(&wire, &revocation);

    const hs_run others[] = {{{{2}}, invite.run.owner}, {invite.run.id, node.public_key}};
    for (size_t i = 0; i < HS_COUNT(others); i++)
        assert_false(hs_credential_verify(&credential, &others[i]) || hs_revocation_verify(&revocation, &others[i]));
    // The last pass changes only the buffer's terminator.
    for (size_t at = 0; at <= wire.size; at++) {
        wire.data[at] ^= 1;
        hs_record record;
        hs_record_open(&record, hs_buffer_slice(&wire));
        hs_get_credential(&record.fields, &credential);
        hs_get_revocation(&record.fields, &revocation);
        assert_int_equal(hs_record_close(&record) && hs_credential_verify(&credential, &invite.run) &&
                             hs_revocation_verify(&revocation, &invite.run),
                         at == wire.size);
        wire.data[at] ^= 1;
    }
    hs_buffer_free(&wire);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_those_of_rfc_8032),
        cmocka_unit_test(a_signature_holds_for_one_key_purpose_and_message),
        cmocka_unit_test(an_invite_survives_mail_and_editors),
        cmocka_unit_test(every_cut_or_changed_character_is_noticed),
        cmocka_unit_test(a_renamed_invite_is_refused),
        cmocka_unit_test(an_owners_key_reads_back_and_is_no_invite),
        cmocka_unit_test(names_are_short_printable_text),
        cmocka_unit_test(credentials_and_revocations_hold_for_their_own_run_and_bytes),
    };
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
