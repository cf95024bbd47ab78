"""Bad input is named, and leaves the folder as it was."""

import gzip
import re
import socket

import pytest
from nodes import contents_of, sets


@pytest.fixture
def refused(swarm, hearsay):
    """Runs `start`, checks that it fails without a trace, and returns its log."""

    def run(overrides=None, *words, status=1, folder="node"):
        before = contents_of(swarm.folder)
        command = ("start", swarm.config, "--dir", swarm.folder / folder, *words, *sets(overrides or {}))
        log = hearsay.run(*command, status=status).stderr
        assert contents_of(swarm.folder) == before
        return log

    return run


@pytest.mark.parametrize("key", ["data.train", "data.val"])
def test_a_missing_file(refused, swarm, key):
    assert "absent.jsonl" in refused({key: swarm.folder / "absent.jsonl"})


@pytest.mark.parametrize("key", ["data.train", "data.val"])
def test_a_bad_line(refused, swarm, key):
    path = swarm.folder / "bad.jsonl"
    path.write_text((swarm.folder / "val.jsonl").read_text() + '{"text": "no end\n')
    assert "bad.jsonl:11" in refused({key: path})


def test_a_file_that_is_cut_off(refused, swarm):
    path = swarm.folder / "cut.jsonl.gz"
    path.write_bytes(gzip.compress((swarm.folder / "train.jsonl").read_bytes())[:-999])
    log = refused({"data.train": path})
    assert "cut.jsonl.gz" in log
    assert "cut off" in log


def test_a_corpus_shorter_than_a_window(refused, swarm):
    path = swarm.folder / "short.txt"
    path.write_text("too short")
    assert "window" in refused({"data.train": path})


def test_a_misspelt_key(refused):
    assert "train.warmup" in refused({"train.warmpu": 3}, status=2)


def test_heads_that_do_not_divide_hidden(refused):
    assert "model.heads" in refused({"model.heads": 5}, status=2)


def test_a_model_too_large_for_memory(refused):
    log = refused({"model.layers": 200, "model.hidden": 16384, "model.ffn": 65536, "model.heads": 128})
    assert "needs" in log
    assert " TB" in log


def test_the_nodes_of_a_sim_share_the_free_memory_unless_each_is_given_its_own(swarm, hearsay):
    def budget(nodes, source, **overrides):
        huge = {"model.layers": 1000, "model.hidden": 16384, "model.heads": 128} | overrides
        log = hearsay.run("sim", swarm.config, "--nodes", nodes, "--dir", swarm.folder / "sim", *sets(huge), status=1)
        number, prefix = re.search(source + r" is ([\d.]+) ([MGT])B", log.stderr).groups()
        return float(number) * 1000 ** (2 + "MGT".index(prefix))

    free = budget(1, "the free amount")
    assert budget(16, "share of what is free") == pytest.approx(free / 16, rel=0.5)
    assert budget(16, "node.memory", **{"node.memory": f"{free // 4e6:.0f}MB"}) == pytest.approx(free / 4, rel=0.01)


@pytest.mark.parametrize(
    "wide", [{"model.ffn": 65600}, {"model.heads": 258, "model.head_size": 256, "model.hidden": 258}]
)
def test_a_model_too_wide_to_send(refused, wide):
    log = refused(wide | {"node.memory": "1MB"}, "--listen", "127.0.0.1:0", status=2)
    assert next(iter(wide)) in log and "65536" in log


def test_a_model_too_wide_to_send_trains_alone_and_its_folder_still_opens_to_others(swarm):
    wide = {"model.ffn": 65600, "model.hidden": 4, "model.context": 4, "train.steps": 1, "train.warmup": 0}
    wide |= {"outer.every": 1, "data.val": "[]"}
    alone = swarm.start(overrides=wide).finish()
    opened = swarm.start("--listen", "127.0.0.1:0", overrides=wide)
    assert opened.finish()["state_hash"] == alone["state_hash"]
    assert "warning: others may be unable to join" in opened.log


def test_a_port_in_use(refused):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        log = refused(None, "--listen", address)
    assert address in log
    assert "in use" in log


def test_waiting_for_others_without_a_port(refused):
    assert "--listen" in refused(None, "--wait-for", "1", status=2)


def test_a_folder_with_someone_elses_files(refused, swarm):
    (swarm.folder / "node" / "assets").mkdir(parents=True)
    (swarm.folder / "node" / "assets" / "photo.jpg").write_text("precious")
    assert "'assets'" in refused(status=2)


def test_a_folder_that_holds_a_run(refused, swarm, hearsay):
    node = swarm.start()
    node.finish()
    log = refused({"train.lr": 1e-4}, status=2, folder="founder")
    assert "another run" in log
    assert "train.lr" in log
    assert "absent.jsonl" in refused({"data.train": swarm.folder / "absent.jsonl"}, folder="founder")

    other = swarm.start(name="other")
    other.finish()
    invite, before = swarm.invite(other), contents_of(node.folder)
    assert (
        "another run" in hearsay.run("join", "127.0.0.1:1", "--invite", invite, "--dir", node.folder, status=2).stderr
    )
    assert contents_of(node.folder) == before


def test_a_folder_whose_spec_is_damaged_or_lost(refused, swarm):
    node = swarm.start()
    node.finish()
    spec = node.folder / "run.spec"
    damaged = bytearray(spec.read_bytes())
    damaged[20] ^= 1  # in the owner's key, which no config names
    spec.write_bytes(damaged)
    assert "run.spec is damaged" in refused(status=2, folder="founder")
    spec.unlink()
    (node.folder / "checkpoint").unlink(missing_ok=True)
    assert "has lost its run.spec" in refused(folder="founder")


def test_a_folder_in_use(swarm, hearsay):
    node = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1)
    address = node.address
    assert "in use by another node" in hearsay.run("start", swarm.config, "--dir", node.folder, status=1).stderr
    assert node.stop()["listen"] == address


def test_a_joiner_without_data_or_with_the_runs_keys(swarm, hearsay):
    founder = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1)
    words = ("join", founder.address, "--invite", swarm.invite(founder), "--dir", swarm.folder / "joiner")
    assert "data.train" in hearsay.run(*words, status=2).stderr
    assert "train.lr" in hearsay.run(*words, "--set", "train.lr=1", status=2).stderr
    assert not (swarm.folder / "joiner").exists()


def test_a_failing_sim_names_the_cause(swarm, hearsay):
    words = ("sim", swarm.config, "--nodes", 2, "--dir", swarm.folder / "sim", "--set", "data.train=absent.txt")
    assert "absent.txt" in hearsay.run(*words, status=1).stderr
    assert not (swarm.folder / "sim").exists()


def test_nan_reaches_neither_the_folder_nor_a_peer(swarm, hearsay):
    blowing_up = {"train.lr": 1, "train.weight_decay": 100, "train.warmup": 0}
    founder = swarm.start("--listen", "127.0.0.1:0", overrides=blowing_up)
    result = founder.finish(status=1)
    assert "NaN" in result["error"]
    assert result["updates"] == 0
    assert not (founder.folder / "checkpoint").exists()
    assert hearsay.json("eval", founder.folder, "--data", swarm.folder / "val.jsonl")["loss"] < 6
