"""Nodes that start late, die, freeze, are cut off or are told to leave."""

import shutil
import signal
import socket
import subprocess
import time

import pytest
from nodes import finish_alike, free_address, until
from rigged import EVERY, ROUNDS, STEP_TOKENS, WINDOW, rig

MISSING = "missing at the end, with no goodbye:"
ROUND_TOKENS = EVERY * STEP_TOKENS


def test_joiners_wait_for_a_founder_that_is_down_and_never_make_a_swarm_of_their_own(gated):
    address, first_address = free_address(), free_address()
    founder = gated.start("--listen", address)
    gated.reach(2, founder)
    invite = gated.invite(founder)
    founder.kill()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        first = gated.join(f"127.0.0.1:{mute.getsockname()[1]},{address}", invite, "--listen", first_address)
        first.wait_to_log(f"cannot reach {address}, and will keep trying")
        second = gated.join(first_address, invite)
        for joiner in (first, second):
            status = joiner.wait_until(lambda status: status["peers"] == 1, "the other joiner")
            assert (status["phase"], status["state_hash"], status["own_tokens"]) == ("connecting", None, 0)
        founder.run()
        gated.reach(4, founder, first, second)
    gated.finish(founder, first, second)


def test_nodes_that_have_the_spec_and_no_state_neither_train_nor_serve(gated):
    founder, *joiners = gated.gather(2)
    gated.reach(2, founder, *joiners)
    for node in (founder, *joiners):
        node.kill()
    for joiner in joiners:
        shutil.rmtree(joiner.folder / "state")
        joiner.run()
    steps = [len(joiner.events("step")) for joiner in joiners]
    for joiner in joiners:
        joiner.wait_until(lambda status: status["phase"] == "fetching state" and status["links"], "the other joiner")
        assert joiner.status["state_hash"] is None
    assert steps == [len(joiner.events("step")) for joiner in joiners]
    founder.run()
    gated.reach(2, founder, *joiners)
    gated.finish(founder, *joiners)


def test_the_last_survivor_trains_on_and_the_others_rejoin_it(gated):
    founder, second, survivor = nodes = gated.gather(2)
    gated.reach(2, *nodes)
    founder.kill()
    second.kill()
    (alone,) = gated.reach(4 + 2 * WINDOW, survivor)
    founder.run()
    second.run()
    assert gated.reach(4 + 2 * WINDOW, *nodes)[0]["state_hash"] == alone["state_hash"]
    gated.finish(*nodes)


def test_all_nodes_die_at_once_and_lose_no_finished_round(gated):
    nodes = gated.gather(3)
    before = gated.reach(WINDOW + 3, *nodes)[0]
    for node in nodes:
        node.process.kill()
    for node in reversed(nodes):
        node.process.wait()
        node.run()
    assert gated.reach(WINDOW + 3, *nodes)[0]["state_hash"] == before["state_hash"]
    assert all(result["confirmed"] for result in gated.finish(*nodes))


def test_a_frozen_node_holds_nobody_up_and_comes_back_a_day_later(gated):
    founder = gated.start("--listen", "127.0.0.1:0")
    second = gated.bring(founder, "hours-ahead", rigging={"clock": 7 * 3600})
    sleeper = gated.bring(founder, "sleeper", rigging={"clock": 3 * 3600})
    gated.reach(2, founder, second, sleeper)
    sleeper.process.send_signal(signal.SIGSTOP)
    without = gated.reach(4 + 2 * WINDOW, founder, second)[0]
    assert "lost 'sleeper' at 127.0.0.1: it has fallen silent" in founder.log
    sleeper.process.send_signal(signal.SIGCONT)
    assert gated.reach(4 + 2 * WINDOW, founder, second, sleeper)[2]["state_hash"] == without["state_hash"]
    gated.finish(founder, second, sleeper)


def test_a_frozen_node_does_not_hold_up_a_run_that_waits(gated):
    founder, second, sleeper = gated.gather(2, overrides={"outer.sync": "wait"})
    sleeper.process.send_signal(signal.SIGSTOP)
    assert gated.finish(founder, second)[0]["tokens"] == 2 * ROUNDS * ROUND_TOKENS


def split_in_two(gated, relay_to):
    """Two nodes whose only link is a relay, each with a gate of its own."""
    address, own_gate = free_address(), gated.folder / "own-gate"
    relay = relay_to(address)
    gated.open_to(0, own_gate)
    founder = gated.start("--listen", address, "--announce", relay.address)
    other = gated.join(relay.address, gated.invite(founder), "--listen", "none", rigging={"gate": own_gate})
    gated.reach(0, founder, other)
    relay.cut()
    return relay, founder, other, own_gate


def test_a_short_partition_heals_with_the_tokens_of_both_sides(gated, relay_to):
    relay, founder, other, own_gate = split_in_two(gated, relay_to)
    gated.reach(WINDOW, founder)
    gated.reach(WINDOW, other, gate=own_gate)
    relay.mend()
    assert gated.reach(WINDOW, founder, other)[0]["tokens"] == 2 * WINDOW * ROUND_TOKENS
    gated.open_to(ROUNDS, own_gate)
    gated.finish(founder, other)


def test_a_partition_that_lasts_to_the_end_is_reported_and_merges_as_the_log_says(gated, relay_to):
    relay, founder, other, own_gate = split_in_two(gated, relay_to)
    gated.open_to(ROUNDS, own_gate)
    gated.open_to(ROUNDS)
    apart = founder.finish(), other.finish()
    assert apart[0]["state_hash"] != apart[1]["state_hash"]
    for node, result, name in zip((founder, other), apart, ("guest", "founder"), strict=True):
        assert f"{MISSING} '{name}' at 127.0.0.1 in round 0" in node.log and "--stay" in node.log
        assert result["missing"] == 1

    relay.mend()
    founder.command.append("--stay")
    founder.run()
    founder.reach_the_end()
    other.run()
    merged = other.finish()
    founder.wait_until(lambda status: status["state_hash"] == merged["state_hash"], "the merged model")
    assert merged["confirmed"] and not merged["missing"]


def test_only_members_that_vanished_for_good_are_missing_at_the_end(gated):
    founder, leaver, restarted, dead = nodes = gated.gather(3)
    gated.reach(2, *nodes)
    leaver.stop()
    restarted.kill()
    dead.kill()
    gated.reach(3, founder)
    restarted.run()
    gated.reach(3, founder, restarted)
    assert gated.finish(founder, restarted)[0]["missing"] == 1
    assert founder.log.count(MISSING) == 1 and f"{MISSING} 'member-3' at 127.0.0.1 in round 2." in founder.log


def test_after_a_long_partition_the_side_with_fewer_tokens_gives_way_and_keeps_its_old_state(gated, relay_to):
    relay, founder, other, own_gate = split_in_two(gated, relay_to)
    gated.reach(WINDOW + 1, founder)
    (winner,) = gated.reach(3 * WINDOW, other, gate=own_gate)
    relay.mend()
    founder.wait_to_log("longer than outer.window")
    founder.reach(3 * WINDOW)
    assert gated.reach(3 * WINDOW, founder, other)[0]["state_hash"] == winner["state_hash"]
    assert "longer than outer.window" not in other.log
    assert len(list(founder.folder.glob("state/*/ledger"))) == 2
    gated.open_to(ROUNDS, own_gate)
    gated.finish(founder, other)


def test_the_last_update_of_a_slow_node_is_waited_for(gated):
    founder = gated.start("--listen", "127.0.0.1:0")
    slow = gated.bring(founder, "slow", overrides={"node.max_upload": "30kbit"}, rigging={"step_seconds": 0.3})
    gated.open_to(ROUNDS - 1)
    founder.reach(ROUNDS - 1)
    before = gated.reach(ROUNDS - 1, founder, slow)[0]["tokens"]
    results = gated.finish(founder, slow)
    assert results[0]["tokens"] > before + ROUND_TOKENS and all(result["confirmed"] for result in results)


def test_a_node_that_missed_the_end_gets_it_from_one_that_stays(gated):
    founder = gated.start("--listen", "127.0.0.1:0", "--stay")
    absent = gated.bring(founder, "absent")
    gated.reach(2, founder, absent)
    absent.kill()
    gated.open_to(ROUNDS)
    final = founder.reach_the_end()
    absent.run()
    newcomer = gated.bring(founder, "newcomer")
    for result in finish_alike(absent, newcomer):
        assert result["state_hash"] == final["state_hash"] and result["confirmed"]
    assert founder.stop()["phase"] == "done"


def test_a_node_that_ends_with_no_peer_says_so_and_merges_when_run_again(gated):
    founder, other = nodes = gated.gather(1)
    gated.reach(ROUNDS - 2, *nodes)  # or `other` might skip that round, and the founder not miss it
    gated.reach(ROUNDS - 1, *nodes)
    other.stop()
    (first,) = gated.finish(founder)
    other.run()
    second = other.finish()
    assert not first["confirmed"] and not second["confirmed"] and "unconfirmed by any peer" in founder.log
    founder.run()
    other.run()
    assert finish_alike(founder, other)[0]["tokens"] == first["tokens"] + ROUND_TOKENS


def test_sigterm_saves_says_goodbye_and_loses_no_step(gated):
    own_gate = gated.folder / "own-gate"
    gated.open_to(0, own_gate)
    founder = gated.start("--listen", "127.0.0.1:0")
    leaver = gated.bring(founder, "leaver", rigging={"gate": own_gate})
    gated.reach(0, founder, leaver)
    assert leaver.stop()["phase"] == "stopped"
    founder.wait_to_log("lost 'leaver' at 127.0.0.1: it left")
    leaver.run()
    gated.open_to(1, own_gate)
    leaver.reach(1)
    assert leaver.stop()["own_tokens"] <= ROUND_TOKENS + STEP_TOKENS
    assert [event["step"] for event in leaver.events("step")][:EVERY] == list(range(1, EVERY + 1))


def test_a_node_whose_data_fails_saves_and_loses_no_step(gated):
    gated.open_to(ROUNDS)
    node = gated.start(rigging={"bad_batch": EVERY + 3})
    assert node.finish(status=1)["error"] == "the data is gone"
    node.options["env"] = rig()
    node.run()
    finish_alike(node, gated.start(name="unbroken"))
    assert [event["step"] for event in node.events("step")] == list(range(1, ROUNDS * EVERY + 1))


def test_a_node_that_then_cannot_save_reports_the_first_failure(gated):
    node = gated.start(rigging={"bad_batch": 3})
    gated.reach(0, node)
    (node.folder / "checkpoint").mkdir()
    gated.open_to(1)
    assert node.finish(status=1)["error"] == "the data is gone"


def test_a_second_signal_ends_a_node_that_is_stuck_in_a_step(gated):
    founder = gated.start("--listen", "127.0.0.1:0", rigging={"step_seconds": 1000})
    founder.wait_until(lambda status: status["phase"] == "training", "training")
    founder.process.send_signal(signal.SIGINT)
    founder.wait_to_log("a second signal exits at once")
    assert until(lambda: founder.process.terminate() or founder.process.poll(), "the exit") == -signal.SIGTERM


def test_one_signal_that_comes_twice_still_saves(gated):
    """As from `timeout`, which signals its child and then its group."""
    founder = gated.start()
    gated.reach(0, founder)
    began = time.monotonic()
    while time.monotonic() - began < 0.12:  # some come while it saves, and some as it exits
        founder.process.terminate()
        time.sleep(0.001)
    if time.monotonic() - began > 0.15:
        pytest.skip("this machine was too busy to send the signals close together")
    assert founder.finish()["phase"] == "stopped" and (founder.folder / "checkpoint").exists()


def test_a_terminal_that_closes_saves_the_run_and_under_nohup_does_not_stop_it(gated):
    plain = gated.start(name="plain", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    detached = gated.start(name="detached", through=["nohup"], stdin=subprocess.DEVNULL)
    for node in (plain, detached):
        gated.reach(0, node)
        node.process.send_signal(signal.SIGHUP)
    assert plain.finish()["phase"] == "stopped" and (plain.folder / "checkpoint").exists()
    gated.finish(detached)


def test_a_joiner_that_has_reached_nobody_leaves_on_sigterm(gated):
    founder = gated.start()
    joiner = gated.join(free_address(), gated.invite(founder))
    joiner.wait_to_log("cannot reach")
    assert joiner.stop()["state_hash"] is None
