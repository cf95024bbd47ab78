"""SIGKILL or a full disk at each of a node's changes to its folder: the last good state opens."""

import itertools
import json
import shutil
import signal
import subprocess

import pytest
from nodes import PATIENCE, finish_alike, free_address, until
from rigged import EVERY, LARGER, STEP_TOKENS, rig

ROUNDS = 4
RUN = {"train.steps": ROUNDS * EVERY, "outer.window": 2, "node.keep_every": 1}
FAULTS = pytest.mark.parametrize("fault", ["kill_at", "full_at"])


@pytest.fixture
def tokenizer(tmp_path):
    """A small one, so that a run has a file to fetch."""
    path = tmp_path / "tokenizer.json"
    vocabulary = {chr(code): number for number, code in enumerate([*range(ord("a"), ord("z") + 1), ord("Ġ")])}
    spaces = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    end = {"id": len(vocabulary), "content": "<|endoftext|>", "special": True}
    path.write_text(json.dumps({"model": model, "pre_tokenizer": spaces, "added_tokens": [end]}))
    return path


def was_struck(node):
    """Waits for the node to end, and says whether the fault came first. If so, it is run again without one."""
    status = node.process.wait(PATIENCE)
    if status == 0:
        return False
    assert status == -signal.SIGKILL or "No space left on device" in node.finish(status=1)["error"], node.log
    node.options["env"] = rig()
    node.run()
    return True


def check_folder(node):
    assert not list(node.folder.rglob("*.draft")), node.folder
    assert "damaged" not in node.log
    assert all(json.loads(line) for line in (node.folder / "metrics.jsonl").read_text().splitlines())


@FAULTS
@pytest.mark.parametrize("listen", ["none", "127.0.0.1:0"])
def test_a_founder_goes_on_and_counts_each_round_once(gated, fault, listen):
    gated.open_to(ROUNDS)
    for change in itertools.count(1):
        rigging = {fault: change, "step_seconds": 0}
        node = gated.start("--listen", listen, name=f"at-{change}", overrides=RUN, rigging=rigging)
        if not was_struck(node):
            break
        (result,) = finish_alike(node)
        # A round that the node closes while its last update is still being stored is stretched, and counts as full.
        assert result["tokens"] == ROUNDS * EVERY * STEP_TOKENS, node.log
        kept = ROUNDS if listen == "none" else ROUNDS - RUN["outer.window"]
        assert {int(path.name) for path in node.folder.glob("kept/*")} == set(range(1, kept + 1))
        check_folder(node)
    assert change > 20


@FAULTS
def test_a_joiner_goes_on_to_the_founders_model(gated, tokenizer, fault):
    gated.open_to(ROUNDS)
    founder = gated.start("--listen", "127.0.0.1:0", "--stay", overrides=RUN | {"tokenizer": tokenizer})
    final = founder.reach_the_end()["state_hash"]
    invite = gated.invite(founder)
    for change in itertools.count(1):
        node = gated.join(founder.address, invite, name=f"at-{change}", rigging={fault: change})
        if not was_struck(node):
            break
        assert node.finish()["state_hash"] == final
        check_folder(node)
    assert change > 20


def test_a_lone_node_with_a_slow_disk_does_not_go_a_day_unsaved(gated):
    node = gated.start(rigging={"clock": 1, "save_seconds": 1000, "step_seconds": 0.02})
    checkpoint = node.folder / "checkpoint"
    gated.reach(2, node)
    until(checkpoint.exists, "a checkpoint")
    first = checkpoint.read_bytes()
    node.process.send_signal(signal.SIGCONT)  # its clock leaps a day
    gated.reach(5, node)
    until(lambda: checkpoint.read_bytes() != first, "another checkpoint")


@pytest.mark.parametrize(("listen", "next_step"), [("none", 3), ("127.0.0.1:0", EVERY + 1)])
def test_a_long_round_is_saved_between_steps_and_resumed_unless_it_was_sent(gated, listen, next_step):
    node = gated.start("--listen", listen, rigging={"clock": 1, "save_seconds": 1000})
    gated.reach(0, node)
    node.process.send_signal(signal.SIGCONT)
    node.wait_until(lambda status: status["idle"] > 3600, "a day to pass")
    gated.reach(1, node)  # its second step is saved, and no other checkpoint is due for hours
    until((node.folder / "checkpoint").exists, "a checkpoint")
    node.kill()
    taken = len(node.events("step"))
    node.run()
    (result,) = gated.finish(node)
    assert result["tokens"] == result["steps"] * STEP_TOKENS
    assert node.events("step")[taken]["step"] == next_step


def test_the_plan_allows_for_the_updates_that_a_folder_holds(swarm, hearsay):
    words = (swarm.config, "--nodes", 3, "--set", "outer.preset=diloco", "--set", "outer.window=8")
    hearsay.run("sim", *words, "--dir", swarm.folder / "sim")
    held = sum(path.stat().st_size for path in swarm.folder.glob("sim/node-0/state/1/*.update"))
    assert hearsay.json("plan", *words)["stored_update_bytes"] == pytest.approx(held, rel=0.2)


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_member_whose_disk_really_fills_says_so_and_goes_on_once_there_is_room(small_disk, gated, hearsay):
    founder = gated.start("--listen", "127.0.0.1:0", overrides=LARGER)
    member = gated.join(founder.address, gated.invite(founder), name="disk/member")
    member.errors, member.output = gated.folder / "member.log", gated.folder / "member.out"
    member.kill()
    member.run()
    gated.reach(5, founder, member)
    with pytest.raises(OSError, match="No space"), (small_disk / "filler").open("wb", buffering=0) as filler:
        for _ in range(1000):
            filler.write(bytes(1 << 16))
    gated.open_to(7)
    error = member.finish(status=1)["error"]
    assert str(member.folder) in error and "No space left on device" in error
    assert hearsay.json("export", "--dir", member.folder, gated.folder / "out")["round"] >= 5
    (small_disk / "filler").unlink()
    member.run()
    gated.reach(7, founder, member)


@pytest.mark.parametrize("name", ["checkpoint", "state/1/ledger", "node.key"])
def test_a_damaged_file_is_named_with_a_remedy_that_works(gated, name):
    _, member = nodes = gated.gather(1)
    gated.reach(2, *nodes)
    member.stop()
    path = member.folder / name
    path.write_bytes(path.read_bytes()[:-1])
    member.run()
    error = member.finish(status=1)["error"]
    assert f"{path} is damaged" in error and "delete" in error
    shutil.rmtree(member.folder / "state") if "folder state" in error else path.unlink()
    member.run()
    gated.reach(3, *nodes)
    gated.finish(*nodes)


@pytest.mark.parametrize("is_stale", [False, True], ids=["lost", "stale"])
@pytest.mark.parametrize("words", ["--listen none", "--listen 127.0.0.1:0", "--slot 0/1"])
def test_a_node_without_peers_or_its_last_checkpoint_does_not_repeat_its_data(gated, words, is_stale):
    node = gated.start(*words.split())
    checkpoint = node.folder / "checkpoint"
    gated.reach(1, node)
    node.stop()
    early = checkpoint.read_bytes()
    node.run()
    gated.reach(8, node)
    half_way = node.stop()["next_part"]
    checkpoint.write_bytes(early) if is_stale else checkpoint.unlink()
    node.run()
    assert gated.finish(node)[0]["next_part"] > 1.5 * half_way


def test_a_lone_node_that_dies_with_nothing_saved_skips_no_data(gated):
    node = gated.start()
    gated.reach(0, node)
    node.kill()
    node.run()
    gated.finish(node, gated.start(name="unbroken"))


def test_a_kept_round_and_the_state_each_outlive_damage_to_the_other(swarm, hearsay):
    node = swarm.start(overrides={"node.keep_every": 3})
    node.finish()
    export = ("export", "--dir", node.folder, swarm.folder / "out")
    (node.folder / "kept/3").write_bytes(b"")
    error = hearsay.json(*export, "--round", 3, status=1)["error"]
    assert "kept/3 is damaged" in error and "delete" not in error
    (node.folder / "state/1/ledger").write_bytes(b"")
    assert "from a kept round" in hearsay.json(*export, status=1)["error"]
    assert hearsay.json(*export, "--round", 6)["round"] == 6


def test_damaged_updates_are_fetched_again(gated):
    nodes = gated.gather(1)
    good = gated.reach(2, *nodes)[0]["state_hash"]
    member = nodes[1]
    member.kill()
    cut, flipped = sorted(member.folder.glob("state/1/*.update"))[:2]
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-200] + bytes(200))
    member.run()
    assert gated.reach(2, *nodes)[1]["state_hash"] == good
    assert f"{cut} is damaged" in member.log and "dropped the update" in member.log


def test_a_restarted_joiner_reports_while_it_fetches_files(gated, hearsay, tokenizer):
    founder = gated.start("--listen", free_address(), overrides={"tokenizer": tokenizer})
    member = gated.bring(founder, "member", "--assets", gated.folder / "mistyped")
    gated.reach(1, founder, member)
    assert "mistyped lacks" in member.log
    founder.kill()
    member.kill()
    (member.folder / "assets/tokenizer.json").unlink()
    member.run()
    member.wait_until(lambda status: status["phase"] == "fetching files", "fetching")
    member.stop()
    shutil.copy(tokenizer, member.folder / "assets")
    assert hearsay.json("export", "--dir", member.folder, gated.folder / "out")["round"] == 1
    founder.run()
    member.run()
    gated.reach(2, founder, member)
