// The rules that every node must apply alike: which updates count, marks, claims on the data, a trainer's turns, and
// when to leave.
#include "tests/unit/example_spec.h"
#include "tests/unit/swarm_rig.h"
#include "tests/unit/unit.h"

static hs_update *signed_update(uint8_t author, uint64_t tokens, const hs_invite *invite) {
    const hs_key key = hs_key_from_seed(&(hs_seed){{author}});
    const hs_credential credential = hs_credential_make(invite, &key.public_key);
    hs_buffer body = {0};
    hs_buffer_append(&body, "body", 4);
    hs_update *update = hs_update_draft(0, tokens, &body);
    assert_true(hs_update_sign(update, &invite->run, &key, &credential, 1));
    return update;
}

TEST(no_bit_of_a_header_can_be_changed) {
    const hs_invite invite = rig_invite(1, "author"), foreign = rig_invite(2, "author");
    hs_update *update = signed_update(5, 100, &invite), *parsed = hs_update_parse(hs_buffer_slice(&update->header));
    assert_true(hs_update_verify(parsed, &invite.run) && hs_hash_equal(&parsed->id, &update->id));
    assert_false(hs_update_verify(parsed, &foreign.run));
    assert_true(hs_update_chunk_matches(parsed, 0, (hs_slice){(const uint8_t *)"body", 4}));
    assert_false(hs_update_chunk_matches(parsed, 0, (hs_slice){(const uint8_t *)"bodz", 4}));
    for (size_t i = 0; i < update->header.size; i++) {
        hs_update_release(parsed);
        update->header.data[i] ^= 1 << i % 8;
        parsed = hs_update_parse(hs_buffer_slice(&update->header));
        assert_false(parsed && hs_update_verify(parsed, &invite.run));
        update->header.data[i] ^= 1 << i % 8;
    }
    hs_update_release(parsed);
    hs_update_release(update);
}

TEST(an_authors_lowest_id_counts_for_at_most_a_full_round_in_any_order) {
    const hs_spec spec = example_spec();
    const hs_invite invite = rig_invite(1, "author");
    hs_update *updates[] = {signed_update(5, 10, &invite), signed_update(5, 20, &invite),
                            signed_update(6, UINT64_MAX, &invite)};
    const hs_update *lower = updates[hs_hash_compare(&updates[1]->id, &updates[0]->id) < 0];
    hs_round_summary summaries[2];
    for (size_t backwards = 0; backwards < 2; backwards++) {
        hs_update_set set = {0};
        for (size_t i = 0; i < 3; i++)
            assert_true(hs_update_set_add(&set, updates[backwards ? 2 - i : i]));
        hs_update_set_choose(&set);
        assert_int_equal(set.count, 2);
        summaries[backwards] = hs_summarise(&set, &spec);
        hs_update_set_clear(&set);
    }
    assert_int_equal(summaries[0].tokens, lower->tokens + hs_spec_round_tokens(&spec, 0));
    assert_true(hs_hash_equal(&summaries[0].digest, &summaries[1].digest));
    for (size_t i = 0; i < 3; i++)
        hs_update_release(updates[i]);
}

TEST(an_empty_round_leaves_the_digest) {
    const hs_mark before = {4, {{1}}, 100};
    const hs_mark empty = hs_mark_after(&before, &(hs_round_summary){0});
    const hs_mark full = hs_mark_after(&before, &(hs_round_summary){{{2}}, 10});
    assert_true(empty.round == 5 && empty.tokens == 100 && hs_hash_equal(&empty.digest, &before.digest));
    assert_true(full.round == 5 && full.tokens == 110 && !hs_hash_equal(&full.digest, &before.digest));
}

TEST(claims_never_overlap_whatever_their_bases) {
    enum { COUNT = 200 };
    hs_random random = {1};
    hs_claim made[COUNT];
    hs_claims claims = {0};
    for (size_t i = 0; i < COUNT; i++) {
        made[i] = (hs_claim){i % 2, hs_random_below(&random, 40) * 20, hs_random_below(&random, 9), i, 1 + i % 13};
        assert_true(hs_claims_add(&claims, &made[i], COUNT));
        assert_false(hs_claims_add(&claims, &made[i], COUNT));
    }
    bool used[2][4096] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        const uint64_t start = hs_claims_start(&claims, &made[i]);
        assert_in_range(start, made[i].base, hs_claims_end(&claims, i % 2) - made[i].count);
        for (uint64_t part = start; part < start + made[i].count; part++) {
            assert_false(used[i % 2][part]);
            used[i % 2][part] = true;
        }
    }
    hs_claims_free(&claims);
}

TEST(old_claims_are_forgotten_and_do_not_come_back) {
    hs_claims claims = {0};
    for (uint64_t i = 0; i < 10; i++)
        assert_true(hs_claims_add(&claims, &(hs_claim){7, 10 * i, 1, i, 10}, 4));
    assert_false(hs_claims_add(&claims, &(hs_claim){7, 0, 1, 0, 10}, 4));
    assert_int_equal(claims.count, 4);
    assert_int_equal(hs_claims_end(&claims, 7), 100);
    hs_claims_free(&claims);
}

TEST(a_full_table_has_room_for_new_data) {
    hs_claims claims = {0};
    for (uint64_t i = 0; i < HS_MOST_CLAIMS; i++)
        assert_true(hs_claims_add(&claims, &(hs_claim){i % 64, i, 1, i, 1}, HS_MOST_CLAIMS));
    assert_true(hs_claims_add(&claims, &(hs_claim){64, 0, 2, 0, 10}, HS_MOST_CLAIMS));
    assert_int_equal(claims.count, HS_MOST_CLAIMS);
    assert_int_equal(hs_claims_end(&claims, 64), 10);
    hs_claims_free(&claims);
}

TEST(turns_follow_the_pace) {
    static const struct {
        hs_sync sync;
        uint32_t entered, heard, hurry_below, close_below, round, steps;
        hs_turn turn;
    } cases[] = {
        {HS_SYNC_OVERLAP, 2, 3, 3, 3, 3, 0, HS_TURN_STEP},   // the last round is still arriving
        {HS_SYNC_OVERLAP, 2, 3, 3, 3, 3, 10, HS_TURN_STEP},  // so this one stretches
        {HS_SYNC_OVERLAP, 3, 3, 3, 4, 3, 10, HS_TURN_CLOSE}, // until it is in
        {HS_SYNC_OVERLAP, 3, 4, 4, 4, 3, 2, HS_TURN_CLOSE},  // another node has ended the round
        {HS_SYNC_OVERLAP, 3, 4, 4, 4, 3, 0, HS_TURN_SKIP},   // and there is nothing to send
        {HS_SYNC_OVERLAP, 3, 6, 6, 4, 3, 2, HS_TURN_RESET},  // too far behind
        {HS_SYNC_WAIT, 2, 3, 3, 3, 3, 0, HS_TURN_WAIT},
        {HS_SYNC_WAIT, 3, 4, 4, 4, 3, 2, HS_TURN_STEP}, // nobody hurries
    };
    hs_spec spec = example_spec();
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        spec.outer.sync = cases[i].sync;
        const hs_pace pace = {.history = 1,
                              .started = true,
                              .entered = cases[i].entered,
                              .heard = cases[i].heard,
                              .hurry_below = cases[i].hurry_below,
                              .close_below = cases[i].close_below};
        const hs_progress own = {.history = 1, .round = cases[i].round, .steps = cases[i].steps};
        assert_int_equal(hs_next_turn(&spec, &pace, &own), cases[i].turn);
    }
}

// Leaves `node` at the end of a run, long out of patience, and linked to a peer that has just shown another history.
static void meet_a_fork(rig *node, rig *other, const hs_spec *spec, uint64_t own_tokens, uint64_t other_tokens) {
    static const hs_layout layout = {.band_count = 1};
    rig_open(node, (hs_swarm_options){.invite = rig_invite(1, "node"), .instance = 1, .spec = RIG_SPEC});
    rig_open(other, (hs_swarm_options){.invite = rig_invite(1, "other"), .instance = 2, .spec = RIG_SPEC});
    hs_swarm_add_address(other->swarm, "host:1", true);
    assert_true(hs_swarm_advance(other->swarm, 0, &other->err));
    rig_link(other, 1, true, 1);
    rig_link(node, 1, false, 1);
    rig_talk(other, node);

    hs_swarm *swarm = node->swarm;
    const uint32_t rounds = hs_spec_rounds(spec);
    swarm->spec = spec;
    swarm->layout = &layout;
    swarm->ledger = HS_LEDGER_WHOLE;
    hs_rounds_begin(swarm, &(hs_mark){rounds - 1, {{1}}, own_tokens});
    hs_rounds_hear(swarm, rounds - 1);
    swarm->entering = swarm->entered = swarm->progress.round = rounds;
    swarm->has_assets = swarm->caught_up = swarm->started = true;
    swarm->now = 1000;
    swarm->links[0]->status =
        (hs_status){true, true, true, rounds, HS_NO_ROUND, .mark_count = 1, .marks = {{rounds, {{2}}, other_tokens}}};
}

static hs_phase phase_after(rig *node, double seconds) {
    node->swarm->now += seconds;
    hs_agreement_advance(node->swarm);
    hs_ending_advance(node->swarm);
    return node->swarm->view.phase;
}

TEST(a_finished_node_stays_for_a_verdict_against_it) {
    const hs_spec spec = example_spec();
    for (int loses = 0; loses < 2; loses++) {
        rig node, other;
        meet_a_fork(&node, &other, &spec, 200, loses ? 300 : 100);
        assert_int_equal(phase_after(&node, 0), loses ? HS_PHASE_FINISHING : HS_PHASE_DONE);
        assert_int_equal(phase_after(&node, 3), loses ? HS_PHASE_STATE : HS_PHASE_DONE);
        rig_close(&node);
        rig_close(&other);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_bit_of_a_header_can_be_changed),
        cmocka_unit_test(an_authors_lowest_id_counts_for_at_most_a_full_round_in_any_order),
        cmocka_unit_test(an_empty_round_leaves_the_digest),
        cmocka_unit_test(claims_never_overlap_whatever_their_bases),
        cmocka_unit_test(old_claims_are_forgotten_and_do_not_come_back),
        cmocka_unit_test(a_full_table_has_room_for_new_data),
        cmocka_unit_test(turns_follow_the_pace),
        cmocka_unit_test(a_finished_node_stays_for_a_verdict_against_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
