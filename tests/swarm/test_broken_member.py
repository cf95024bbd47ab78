"""One member whose machine is broken, or whose folder runs twice."""

import shutil

import pytest
from rigged import EVERY, ROUNDS, STEP_TOKENS

WARNINGS = {
    "huge": "the update of 'broken' for round 0 is far too large",
    "garbage": "lost 'broken' at 127.0.0.1: it sent a malformed message",
}


@pytest.mark.parametrize("defect", [*WARNINGS, "nan", "false-tokens"])
def test_the_others_still_learn_one_model(gated, hearsay, defect):
    founder, second = good = gated.gather(1)
    broken = gated.bring(founder, "broken", rigging={"defect": defect})
    gated.reach(0, *good, broken)
    gated.open_to(4)
    for node in good:
        node.wait_to_log(WARNINGS.get(defect, ""))
        node.reach(4)
    broken.wait_to_log("dropped the update of 'broken'" if defect == "nan" else "")
    broken.kill()
    assert gated.finish(founder, second)[0]["tokens"] <= (2 * ROUNDS + 4) * EVERY * STEP_TOKENS
    assert hearsay.json("eval", founder.folder, "--data", gated.folder / "val.jsonl")["loss"] < 3


def test_a_sound_node_is_not_blamed_for_outdoing_a_joiner_that_is_warming_up(gated):
    founder = gated.start("--listen", "127.0.0.1:0", overrides={"outer.sync": "wait"})
    gated.reach(4, founder)
    joiner = gated.bring(founder, "joiner")
    gated.reach(4, founder, joiner)
    gated.finish(founder, joiner)
    for node in (founder, joiner):
        assert "the update of 'founder' for round 4 is" in node.log, "it was not scaled down"
        assert "check that machine" not in node.log


def test_a_node_whose_weights_turn_nan_stops_and_sends_nothing(gated):
    (founder,) = gated.gather(0)
    broken = gated.bring(founder, "broken", rigging={"defect": "nan-weights"})
    gated.reach(0, founder, broken)
    gated.open_to(1)
    error = broken.finish(status=1)["error"]
    assert "NaN" in error or "no longer finite" in error
    assert not (broken.folder / "checkpoint").exists()
    assert gated.finish(founder)[0]["tokens"] == ROUNDS * EVERY * STEP_TOKENS


def test_a_copied_folder_does_no_harm_and_the_log_says_what_to_do(gated):
    founder, original = gated.gather(1)
    gated.reach(2, founder, original)
    original.stop()
    shutil.copytree(original.folder, gated.folder / "copy")
    original.run()
    copy = gated.bring(founder, "copy")
    nodes = founder, original, copy
    gated.reach(2, *nodes)
    before = gated.reach(4, *nodes)[0]["tokens"]
    assert "its folder must have been copied" in original.log + copy.log
    assert "`hearsay join` and an empty folder" in original.log + copy.log
    assert (original.folder / "node.key").read_bytes() != (copy.folder / "node.key").read_bytes()
    assert gated.reach(5, *nodes)[0]["tokens"] >= before + (EVERY + 2) * STEP_TOKENS
    gated.finish(*nodes)
