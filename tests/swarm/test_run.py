"""Runs that go well: alone, resumed, and as a swarm."""

import json
import os
import signal
import socket

import pytest
from nodes import PATIENCE, finish_alike, free_address, sets, until

STEP_TOKENS = 4 * 32
LONG = {"train.steps": 6000, "outer.every": 250}
NODE_FIELDS = {
    "round",
    "state_hash",
    "tokens",
    "own_tokens",
    "peers",
    "val_loss",
    "bytes_sent",
    "bytes_received",
    "busy",
}


def test_a_node_alone_learns_and_reports(swarm, hearsay):
    node = swarm.start(overrides={"eval.every": 2, "eval.prompt": "the"})
    result = node.finish()
    assert result.keys() >= NODE_FIELDS
    assert (result["round"], result["peers"], result["bytes_sent"]) == (8, 0, 0)
    assert result["tokens"] == result["own_tokens"] == 400 * STEP_TOKENS
    assert [step["step"] for step in node.events("step")] == list(range(1, 401))
    assert [line["round"] for line in node.events("round")] == list(range(1, 9))
    evaluations = node.events("eval")
    assert [line["round"] for line in evaluations] == [2, 4, 6, 8]
    assert result["val_loss"] < evaluations[0]["val_loss"] < node.events("step")[0]["loss"]
    assert evaluations[-1]["sample"].startswith("the")
    scored = hearsay.json("eval", node.folder, "--data", swarm.folder / "val.jsonl")
    assert scored["loss"] == pytest.approx(result["val_loss"], abs=0.01)
    status = hearsay.json("status", "--dir", node.folder)
    assert {field: status[field] for field in NODE_FIELDS} == {field: result[field] for field in NODE_FIELDS}


def test_stopping_and_resuming_changes_no_bit(swarm):
    unbroken = swarm.start(name="unbroken", overrides=LONG)
    node = swarm.start(overrides=LONG)
    node.reach(2)
    stopped = node.stop()
    assert stopped["phase"] == "stopped"
    node.run()
    resumed, whole = node.finish(), unbroken.finish()
    assert (resumed["state_hash"], resumed["own_tokens"]) == (whole["state_hash"], whole["own_tokens"])


def test_a_finished_run_stays_as_it_is(swarm):
    node = swarm.start()
    first = node.finish()
    node.run()
    again = node.finish()
    assert {field: again[field] for field in NODE_FIELDS} == {field: first[field] for field in NODE_FIELDS}


def test_kept_rounds_can_be_exported_and_branched_from(swarm, hearsay):
    node = swarm.start(overrides={"node.keep_every": 3, "eval.every": 1})
    node.finish()
    assert hearsay.json("export", "--dir", node.folder, swarm.folder / "out", "--round", 3)["round"] == 3
    scored = hearsay.json("eval", swarm.folder / "out", "--data", swarm.folder / "val.jsonl", "--context", 32)
    assert scored["loss"] == pytest.approx(node.events("eval")[2]["val_loss"], abs=0.01)
    refused = hearsay.run("export", "--dir", node.folder, swarm.folder / "no", "--round", 4, status=2)
    assert "rounds 0, 3, 6, 8, and" in refused.stderr


def test_a_swarm_that_waits_is_reproducible(swarm, hearsay):
    words = ("sim", swarm.config, "--nodes", 3, *sets({"outer.sync": "wait", "outer.window": 2}))
    first, second = (hearsay.json(*words, "--dir", swarm.folder / name) for name in ("first", "second"))
    assert first["agreed"]
    assert {node["state_hash"] for node in first["nodes"] + second["nodes"]} == {first["nodes"][0]["state_hash"]}
    assert [node["tokens"] for node in first["nodes"]] == [3 * 400 * STEP_TOKENS] * 3
    exports = [swarm.folder / f"out-{index}" for index in range(2)]
    for index, out in enumerate(exports):
        hearsay.run("export", "--dir", swarm.folder / "first" / f"node-{index}", out)
    assert len({(out / "model.safetensors").read_bytes() for out in exports}) == 1
    assert (
        hearsay.json(*words, "--dir", swarm.folder / "first")["nodes"][2]["state_hash"]
        == first["nodes"][0]["state_hash"]
    )


def test_a_sim_that_is_stopped_before_it_trains_has_not_failed(swarm):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(PATIENCE)
        slow = {"data.train": f"http://127.0.0.1:{mute.getsockname()[1]}/train.jsonl"}
        sim = swarm.add("sim", "sim", swarm.config, "--nodes", 2, *sets(slow))
        with mute.accept()[0]:
            assert not sim.stop()["agreed"]


def test_a_node_that_is_killed_is_named_at_once_by_the_command_that_started_it(swarm):
    sim = swarm.add("sim", "sim", swarm.config, "--nodes", 2, "--set", "train.steps=10000000")
    status = sim.folder / "node-1/status.json"
    until(status.exists, "the second node")
    os.kill(json.loads(status.read_text())["pid"], signal.SIGKILL)
    assert "node-1 was ended by signal 9" in sim.finish(status=1)["error"]
    assert sim.log.index("node-1 was ended by signal 9") < sim.log.index("saving and leaving")


def test_a_node_joins_half_way_through_another_joiner(swarm):
    founder = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1, "--stay", overrides=LONG)
    invite = swarm.invite(founder)
    early = swarm.join(founder.address, invite, "--stay")
    early.reach(12)
    late = swarm.join(early.address, invite)
    result = late.finish()
    assert result["round"] == 24
    assert result["confirmed"]
    for node in (founder, early):
        node.wait_until(lambda status: status["state_hash"] == result["state_hash"], "the same model")
        assert node.stop()["phase"] == "done"


def test_a_run_that_began_alone_is_opened_to_others(swarm):
    alone = swarm.start(overrides=LONG)
    alone.reach(2)
    before = alone.stop()
    founder = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1, overrides=LONG)
    joiner = swarm.join(founder.address, swarm.invite(founder))
    results = finish_alike(founder, joiner)
    assert results[1]["own_tokens"] > 0
    assert results[0]["own_tokens"] > before["own_tokens"]
    assert "hearsay join 127.0.0.1:" in founder.log


def test_a_joiner_gets_the_tokenizer_and_weights_from_the_swarm(swarm, hearsay):
    earlier = swarm.start(name="earlier")
    learnt = earlier.finish()["val_loss"]
    hearsay.run("export", "--dir", earlier.folder, swarm.folder / "model")
    swarm.config.write_text(swarm.config.read_text().replace("tokenizer: bytes\n", ""))
    shape = {f"model.{key}": "null" for key in ("arch", "layers", "hidden", "ffn", "heads")}
    tuning = shape | {"model.from": swarm.folder / "model", "train.steps": 100, "train.lr": 1e-4}
    founder = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1, overrides=tuning)
    joiner = swarm.join(founder.address, swarm.invite(founder), overrides={"data.val": swarm.folder / "val.jsonl"})
    results = finish_alike(founder, joiner)
    assert results[1]["val_loss"] == results[0]["val_loss"] == pytest.approx(learnt, abs=0.1)


def test_an_invite_to_another_run_gets_nothing(swarm):
    other = swarm.start(name="other")
    other.finish()
    founder = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1)
    stranger = swarm.join(founder.address, swarm.invite(other))
    assert "another run" in stranger.finish(status=1)["error"]
    assert not stranger.folder.exists()
    result = founder.stop()
    assert result["peers"] == 0
    assert result["bytes_sent"] < 200  # its half of one handshake


def test_a_joiner_waits_for_a_swarm_and_founds_none(swarm, hearsay):
    address = free_address()
    founder = swarm.start("--listen", address, "--wait-for", 1)
    assert founder.address == address
    invite = swarm.invite(founder)
    founder.stop()
    joiner = swarm.join(address, invite)
    assert joiner.wait_until(lambda _: "will keep trying" in joiner.log, "a complaint")["phase"] == "connecting"
    founder.run()
    finish_alike(founder, joiner)


def test_status_tells_a_killed_node_from_a_running_one(swarm, hearsay):
    node = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1)
    node.wait_until(lambda status: status["phase"] == "waiting", "waiting")
    assert hearsay.json("status", "--dir", node.folder)["running"]
    node.process.send_signal(signal.SIGKILL)
    node.process.wait()
    assert hearsay.run("status", "--dir", node.folder).stdout.startswith("stopped: round 0/8")


def test_status_says_when_a_running_node_has_long_been_silent(swarm, hearsay):
    node = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1)
    status = node.wait_until(lambda status: status["phase"] == "waiting", "waiting")
    assert not hearsay.run("status", "--dir", node.folder).stderr
    node.process.send_signal(signal.SIGSTOP)
    os.waitpid(node.process.pid, os.WUNTRACED)
    (node.folder / "status.json").write_text(json.dumps(status | {"time": status["time"] - 3600}))
    assert "not reporting" in hearsay.run("status", "--dir", node.folder).stderr


def test_secrets_are_private(swarm):
    node = swarm.start()
    node.finish()
    for name in ("owner.key", "node.key", "node.invite"):
        assert (node.folder / name).stat().st_mode & 0o777 == 0o600
    assert (node.folder / "node.invite").read_text().strip()[-40:] not in node.log
