// Who gets a link, with real signatures. The simulator, whose signatures are fakes, covers the rest of the swarm.
#include "tests/unit/swarm_rig.h"
#include "tests/unit/unit.h"

enum { OWNER = 1, IMPOSTOR = 2, BINDING = 1 };

static void open_member(rig *node) {
    rig_open(node, (hs_swarm_options){.invite = rig_invite(OWNER, "member"), .instance = 1, .spec = RIG_SPEC});
}

// Leaves its hello in the caller's mailbox.
static void open_caller(rig *node, hs_swarm_options options) {
    options.instance = 2;
    rig_open(node, options);
    hs_swarm_add_address(node->swarm, "host:1", true);
    assert_true(hs_swarm_advance(node->swarm, 0, &node->err));
    assert_int_equal(node->dials, 1);
    rig_link(node, 1, true, BINDING);
}

static hs_revocation revocation_by(uint8_t who, const char *name) {
    const hs_owner_key owner = rig_owner(who);
    hs_revocation revocation;
    hs_error err;
    assert_true(hs_revocation_make(&owner, name, &revocation, &err));
    return revocation;
}

static void meet(rig *member, rig *caller) {
    rig_link(member, 1, false, BINDING);
    rig_talk(caller, member);
}

// The listener admits the caller, whose own end goes no further.
static void greet(rig *caller, rig *listener, uint64_t link) {
    rig_link(caller, link, true, BINDING);
    rig_link(listener, link, false, BINDING);
    hs_swarm_receive(listener->swarm, link, hs_buffer_slice(&caller->letters[0]));
    rig_empty(listener);
}

static void close_both(rig *member, rig *caller) {
    rig_close(member);
    rig_close(caller);
}

TEST(an_invited_node_gets_the_spec) {
    rig member, caller;
    open_member(&member);
    open_caller(&caller, (hs_swarm_options){.invite = rig_invite(OWNER, "joiner")});
    meet(&member, &caller);
    assert_true(member.trusted && caller.trusted);
    assert_int_equal(caller.swarm->spec_bytes.size, RIG_SPEC.size);
    assert_mentions(member.notice, "linked to 'joiner'");
    close_both(&member, &caller);
}

TEST(an_invite_from_another_owner_gets_nothing_and_is_told_why) {
    rig member, caller;
    open_member(&member);
    open_caller(&caller, (hs_swarm_options){.invite = rig_invite(IMPOSTOR, "joiner")});
    rig_link(&member, 1, false, BINDING);
    hs_swarm_receive(member.swarm, 1, hs_buffer_slice(&caller.letters[0]));
    assert_true(member.hung_up && rig_gave_nothing_away(&member, 0));
    rig_talk(&caller, &member);
    assert_false(hs_swarm_advance(caller.swarm, 0, &caller.err));
    assert_mentions(caller.err.message, "host:1 refused this node");
    close_both(&member, &caller);
}

TEST(a_hello_is_good_only_on_its_own_link_and_in_its_own_direction) {
    rig member, caller;
    open_member(&member);
    open_caller(&caller, (hs_swarm_options){.invite = rig_invite(OWNER, "joiner")});
    const hs_slice hello = hs_buffer_slice(&caller.letters[0]);
    rig_link(&member, 1, false, BINDING + 1);
    hs_swarm_receive(member.swarm, 1, hello);
    assert_true(member.hung_up && rig_gave_nothing_away(&member, 0));
    hs_swarm_receive(caller.swarm, 1, hello);
    assert_true(caller.hung_up && rig_gave_nothing_away(&caller, 1));
    close_both(&member, &caller);
}

TEST(a_revoked_node_is_shown_the_proof_and_stops) {
    rig member, caller;
    open_member(&member);
    const hs_revocation revocation = revocation_by(OWNER, "joiner");
    hs_swarm_revoke(member.swarm, &revocation);
    open_caller(&caller, (hs_swarm_options){.invite = rig_invite(OWNER, "joiner")});
    meet(&member, &caller);
    assert_false(member.trusted || caller.swarm->spec_bytes.size);
    assert_false(hs_swarm_advance(caller.swarm, 0, &caller.err));
    assert_mentions(caller.err.message, "'joiner', is revoked");
    close_both(&member, &caller);
}

TEST(a_guest_delivers_a_revocation_and_learns_that_it_was_heard) {
    rig member, guest;
    open_member(&member);
    open_caller(&guest, (hs_swarm_options){.invite = rig_invite(OWNER, "guest"), .guest = true});
    const hs_revocation genuine = revocation_by(OWNER, "gone"), forged = revocation_by(IMPOSTOR, "member");
    hs_swarm_revoke(guest.swarm, &genuine);
    hs_swarm_revoke(member.swarm, &forged);
    assert_false(hs_swarm_view_of(guest.swarm)->revocations_traded);
    meet(&member, &guest);
    assert_true(hs_swarm_is_revoked(member.swarm, "gone") && !hs_swarm_is_revoked(member.swarm, "member"));
    assert_int_equal(member.jobs, 1);
    assert_true(hs_swarm_view_of(guest.swarm)->revocations_traded);
    assert_false(guest.swarm->spec_bytes.size || member.swarm->member_count);
    close_both(&member, &guest);
}

TEST(a_full_node_makes_room_at_last_for_a_caller_whose_only_link_leads_nowhere) {
    rig member, caller, other;
    open_member(&member);
    for (uint64_t link = 2; link < 2 + HS_USUAL_MOST_LINKS; link++) {
        rig_open(&other, (hs_swarm_options){.invite = rig_invite(OWNER, "other"), .instance = 10 + link});
        greet(&other, &member, link);
        rig_close(&other);
    }
    rig_open(&caller, (hs_swarm_options){.invite = rig_invite(OWNER, "joiner"), .instance = 2});
    rig_open(&other, (hs_swarm_options){.invite = rig_invite(OWNER, "sibling"), .instance = 3});
    greet(&other, &caller, 100);
    hs_swarm_add_address(caller.swarm, "host:1", true);
    int tick = 0;
    for (int call = 1; call <= 4; call++) {
        assert_int_equal(member.trusted, HS_USUAL_MOST_LINKS);
        for (caller.dials = 0; !caller.dials && tick * HS_SWARM_TICK < 9; tick++)
            assert_true(hs_swarm_advance(caller.swarm, tick * HS_SWARM_TICK, &caller.err));
        rig_empty(&caller);
        rig_link(&caller, 1, true, BINDING);
        meet(&member, &caller);
    }
    assert_int_equal(member.trusted, HS_USUAL_MOST_LINKS + 1);
    assert_int_equal(hs_peer_count(caller.swarm), 2);
    rig_close(&other);
    close_both(&member, &caller);
}

TEST(idle_strangers_are_bounded_and_time_out) {
    enum { STRANGERS = 1000 };
    rig member;
    open_member(&member);
    for (uint64_t link = 1; link <= STRANGERS; link++)
        rig_link(&member, link, false, BINDING);
    assert_int_equal(member.hung_up, STRANGERS - HS_LINK_SLOTS);
    for (int second = 1; second <= 12; second++) {
        hs_swarm_link_progressed(member.swarm, 1, false); // dribbling bytes buys no time
        assert_true(hs_swarm_advance(member.swarm, second, &member.err));
    }
    assert_int_equal(member.hung_up, STRANGERS);
    assert_true(rig_gave_nothing_away(&member, 0));
    rig_close(&member);
}

TEST(a_clock_jump_drops_no_peer_but_silence_does) {
    rig member, caller;
    open_member(&member);
    open_caller(&caller, (hs_swarm_options){.invite = rig_invite(OWNER, "joiner")});
    meet(&member, &caller);
    assert_true(hs_swarm_advance(member.swarm, 86400, &member.err) && hs_swarm_advance(member.swarm, 0, &member.err));
    assert_int_equal(hs_swarm_view_of(member.swarm)->links, 1);
    for (int second = 1; second <= 11; second++)
        assert_true(hs_swarm_advance(member.swarm, second, &member.err));
    assert_mentions(member.notice, "fallen silent");
    assert_int_equal(hs_swarm_view_of(member.swarm)->peers, 0);
    close_both(&member, &caller);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_invited_node_gets_the_spec),
        cmocka_unit_test(an_invite_from_another_owner_gets_nothing_and_is_told_why),
        cmocka_unit_test(a_hello_is_good_only_on_its_own_link_and_in_its_own_direction),
        cmocka_unit_test(a_revoked_node_is_shown_the_proof_and_stops),
        cmocka_unit_test(a_guest_delivers_a_revocation_and_learns_that_it_was_heard),
        cmocka_unit_test(a_full_node_makes_room_at_last_for_a_caller_whose_only_link_leads_nowhere),
        cmocka_unit_test(idle_strangers_are_bounded_and_time_out),
        cmocka_unit_test(a_clock_jump_drops_no_peer_but_silence_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
