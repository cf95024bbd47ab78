"""Evaluation during a run, from files that lie on a server."""

import json

from data_rig import Server
from nodes import sets
from rigged import ROUNDS

EXAMPLE = {"ctx": "The node", "endings": ["trains", "hears", "sends", "keeps"], "label": 0}


def test_a_bad_hellaswag_file_is_refused_before_training(swarm, hearsay):
    file, folder = swarm.folder / "hellaswag.jsonl", swarm.folder / "node"
    file.write_text(f"{json.dumps(EXAMPLE)}\n{json.dumps(EXAMPLE | {'label': ''})}\n")
    log = hearsay.run("start", swarm.config, "--dir", folder, *sets({"eval.hellaswag": file}), status=1).stderr
    assert "hellaswag.jsonl:2" in log
    assert not folder.exists()


def test_training_outlives_an_evaluation_that_fails(gated):
    with Server() as server:
        example = json.dumps(EXAMPLE).encode()
        node = gated.start(overrides={"eval.hellaswag": server.add("/set.jsonl", example), "eval.every": 1})
        gated.reach(1, node)
        server.files.clear()
        gated.reach(2, node)
        node.wait_to_log("round 2 was not evaluated")
        server.add("/set.jsonl", example)
        (result,) = gated.finish(node)
    assert node.events("eval")[-1]["round"] == result["rounds"]
    assert node.events("eval")[-1]["hellaswag"] in (0, 1)


def test_a_node_reports_and_can_be_stopped_during_its_last_evaluation(gated):
    with Server() as server:
        node = gated.start(overrides={"data.val": server.add("/val.jsonl", (gated.folder / "val.jsonl").read_bytes())})
        gated.reach(ROUNDS - 1, node)
        server.faults += ["stall"] * 10
        gated.open_to(ROUNDS)
        began = node.reach(ROUNDS)["time"]
        assert node.wait_until(lambda status: status["time"] > began + 1, "a later report")["phase"] == "finishing"
        result = node.stop()
    assert (result["phase"], result["val_loss"]) == ("done", None)
