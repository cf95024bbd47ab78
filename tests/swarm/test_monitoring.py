"""Watching a run: the dashboard in a real browser, the report, metrics, health, event files and traces."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest
from browser import Browser
from nodes import free_address, sets, until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ENDLESS = {"train.steps": 10_000_000, "outer.every": 100, "eval.every": 2, "eval.tokens": 256}
SCRIPT = '<script>alert(1)</script>"\\<!--'
ROWS = "[...document.querySelectorAll('#peers tr')].map(row => [...row.cells].map(cell => cell.textContent))"
CHARTS = "Object.values(Chart.instances)"
# For each chart, the last x of each of its lines.
ENDS = f"{CHARTS}.map(chart => chart.data.datasets.map(line => line.data.at(-1)?.x ?? 0))"
STATE = "document.getElementById('state').textContent"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium-headless-shell")
    if not program:
        pytest.skip("needs chromium-headless-shell")
    made = Browser(program, tmp_path_factory.mktemp("profile"))
    yield made
    made.close()


@pytest.fixture
def tab(browser):
    browser.problems.clear()
    yield browser
    browser.call("Page.navigate", url="about:blank")


def dashboard_of(node):
    return until(lambda: re.search(r"dashboard is at http://(.*?)/", node.log), "the dashboard")[1]


def get(address, path, method="GET", **headers):
    connection = HTTPConnection(address, timeout=60)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as reply:
        reply.text = reply.read().decode()
    connection.close()
    return reply


def watched_pair(swarm):
    """A founder with a dashboard, and a peer with a hostile name."""
    founder = swarm.start("--listen", "127.0.0.1:0", overrides=ENDLESS | {"node.http": 0})
    peer = swarm.join(founder.address, swarm.invite(founder, SCRIPT))
    founder.wait_until(lambda status: status["links"] and status["links"][0]["tokens_per_s"], "a peer")
    return founder, peer


def test_the_dashboard_follows_a_live_swarm(swarm, hearsay, tab, tmp_path):
    founder, peer = watched_pair(swarm)
    tab.view(1280, "light")
    tab.open(f"http://{dashboard_of(founder)}/")
    before = tab.wait_until(f"{ENDS}.every(ends => ends.length && ends.every(Boolean)) && {ENDS}")
    assert [len(ends) for ends in before] == [2, 2, 3, 5, 1, 1, 1]
    tab.wait_until(f"{ENDS}.flat().every((end, i) => end > {before}.flat()[i])")
    assert [row[0] for row in tab.evaluate(ROWS)] == ["founder", SCRIPT]
    tab.wait_until(f"{ROWS}[1][4] == 'agrees' && {STATE} == 'training'")
    assert tab.evaluate("document.scripts.length") == 2

    # The same name, in the terminal and in a report.
    assert f"'{SCRIPT}'" in founder.log and f"'{SCRIPT}'" in hearsay.run("status", "--dir", founder.folder).stdout
    report = Path(hearsay.json("report", "--dir", founder.folder)["report"])

    for width, scheme in [(1280, "light"), (360, "dark")]:
        tab.view(width, scheme)
        tab.wait_until(f"innerWidth == {width} && document.documentElement.scrollWidth <= {width}")
        tab.screenshot(tmp_path / f"{width}-{scheme}.png")
    peer.kill()
    tab.wait_until(f"{ROWS}.length == 1")

    tab.open(report.as_uri())
    assert [row[0] for row in tab.wait_until(ROWS)] == ["founder", SCRIPT]
    assert tab.evaluate("document.scripts.length") == 3
    # The policy stops a script that did get into the page.
    tab.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert tab.evaluate("window.ran") is None


def test_promtool_accepts_the_metrics(swarm):
    promtool = shutil.which("promtool", path=f"{os.environ['PATH']}:{Path(sys.prefix).parent}")
    if not promtool:
        pytest.skip("needs promtool, which ./run test unpacks")
    founder, _ = watched_pair(swarm)
    founder.wait_until(lambda status: status["val_loss"], "an evaluation")
    text = get(dashboard_of(founder), "/metrics").text
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert set(re.findall(r"^# TYPE (\w+)", text, re.M)) == set(re.findall(r"^(\w+){", text, re.M))
    assert f'hearsay_peer_round{{node="founder",peer={json.dumps(SCRIPT)},' in text
    assert 'hearsay_peers{node="founder"} 1\n' in text


def test_a_sim_shows_all_its_nodes_and_health_fails_when_one_freezes(swarm, tab):
    sim = swarm.add("sim", "sim", swarm.config, "--nodes", 2, *sets(ENDLESS | {"node.http": ":0"}))
    address = dashboard_of(sim)
    until(lambda: get(address, "/health").status == 200, "health")
    tab.open(f"http://{address}/")
    tab.wait_until(f"{ROWS}.map(row => row[0] + ' ' + row[4]).join() == 'node-0 agrees,node-1 agrees'")
    # Each node is in its own folder and among the other's links, and counts once.
    shown, speeds = tab.wait_until(
        "latest.statuses.every(status => status.tokens_per_s && status.phase == 'training' && status.links.length) &&"
        "[document.querySelectorAll('dd')[2].firstChild.data, latest.statuses.map(status => status.tokens_per_s)]"
    )
    assert float(shown.replace("k", "e3").replace("M", "e6")) == pytest.approx(sum(speeds), rel=0.01)

    frozen = json.loads((sim.folder / "node-1/status.json").read_text())["pid"]
    os.kill(frozen, signal.SIGSTOP)
    try:
        until(lambda: "node-1: not reporting" in get(address, "/health?patience=2").text, "the freeze to show")
        assert get(address, "/health?patience=2").status == 503
    finally:
        os.kill(frozen, signal.SIGCONT)
    until(lambda: get(address, "/health?patience=2").status == 200, "health again")
    sim.stop()


def test_health_fails_for_a_node_that_gets_nowhere(swarm, tab):
    node = swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1, overrides={"node.http": 0})
    address = dashboard_of(node)
    tab.open(f"http://{address}/")
    tab.wait_until(f"{STATE} == 'waiting'")  # with charts that have nothing to show
    until(lambda: get(address, "/health?patience=2").text == "founder: stuck\n", "the node to count as stuck")
    assert [get(address, f"/health{query}").status for query in ("?patience=2", "", "?patience=x")] == [503, 200, 400]


def test_the_server_is_for_this_machine_and_only_reads(swarm):
    address = dashboard_of(swarm.start("--listen", "127.0.0.1:0", "--wait-for", 1, overrides={"node.http": 0}))
    assert address.startswith("127.0.0.1:")
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:80", "[::1]"):
        assert get(address, "/", Host=host).status == 200
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", ""):
        assert get(address, "/data.json", Host=host).status == 403
    assert get(address, "/", "POST").status == 405
    assert {get(address, path).status for path in ("/owner.key", "/../founder/owner.key", "/status.json")} == {404}
    assert "default-src 'none'" in get(address, "/").headers["Content-Security-Policy"]


def test_a_stalled_viewer_holds_nobody_up(swarm):
    node = swarm.start(overrides=ENDLESS | {"node.http": 0})
    address = dashboard_of(node)
    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as silent, socket.create_connection((host, int(port))) as deaf:
        silent.sendall(b"GET / HT")
        deaf.sendall(b"GET / HTTP/1.0\r\n\r\n")
        node.reach(node.reach(1)["round"] + 2)
        assert get(address, "/health").status == 200
        node.stop()


@pytest.mark.parametrize("command", [["start"], ["sim", "--nodes", 2]])
def test_a_port_in_use_is_refused_before_training(swarm, hearsay, tmp_path, command):
    address = free_address()
    with socket.create_server(("127.0.0.1", int(address.split(":")[1]))):
        words = [*command, swarm.config, "--dir", tmp_path / "run", "--set", f"node.http={address}"]
        assert f"node.http: cannot listen on {address}: Address already in use" in hearsay.run(*words, status=1).stderr
    assert not (tmp_path / "run").exists()


def scalars_in(folder):
    events = EventAccumulator(str(folder / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_tensorboard_reads_what_the_metrics_say(swarm):
    node = swarm.start(overrides={"train.steps": 200, "eval.every": 2})
    node.finish()
    scalars = scalars_in(node.folder)
    for tag, event, value_of in [
        ("train/loss", "step", lambda line: line["loss"]),
        ("train/lr", "step", lambda line: line["lr"]),
        ("eval/val_loss", "eval", lambda line: line["val_loss"]),
        ("seconds/steps", "round", lambda line: line["seconds"]["steps"]),
    ]:
        expected = [(line["step"], pytest.approx(value_of(line), rel=1e-5)) for line in node.events(event)]
        assert expected and scalars[tag] == expected
    assert [step for step, _ in scalars["train/loss"]] == list(range(1, 201))


def test_tensorboard_drops_the_steps_that_a_crash_lost(swarm):
    node = swarm.start(overrides=ENDLESS)
    node.reach(3)
    node.kill()
    node.run()
    node.wait_until(lambda status: status["loss"], "a step")
    node.stop()
    steps = [step for step, _ in scalars_in(node.folder)["train/loss"]]
    assert len(list((node.folder / "tensorboard").iterdir())) == 2
    assert steps == list(range(1, node.events("step")[-1]["step"] + 1))


def test_a_trace_holds_the_chosen_steps_and_changes_nothing(swarm, hearsay):
    plain = swarm.start(name="plain", overrides={"train.steps": 100})
    traced = swarm.start(name="traced", overrides={"train.steps": 100, "node.trace": "49-52"})
    assert traced.finish()["state_hash"] == plain.finish()["state_hash"]
    assert not (plain.folder / "trace.json").exists()
    spans = [span for span in json.loads((traced.folder / "trace.json").read_text()) if span["ph"] == "X"]
    names = [span["name"] for span in spans]
    assert names.count("step") == names.count("attention") == names.count("attention_backward") == 4
    assert {"outer step", "linear", "adamw"} <= set(names)
    edges = sorted(((span["ts"], span["ts"] + span["dur"]) for span in spans), key=lambda edge: (edge[0], -edge[1]))
    for (_, end), (later_start, later_end) in itertools.combinations(edges, 2):
        assert later_start >= end or later_end <= end, "Perfetto needs spans to nest"
    for wrong in ("0", "5-4", "1-1001", "3-", "-3", "x"):
        words = ["start", swarm.config, "--dir", swarm.folder / "none", "--set", f"node.trace={wrong}"]
        assert "such as 100-105" in hearsay.run(*words, status=2).stderr


def test_a_million_steps_make_a_small_report_with_the_right_means(swarm, hearsay, tab):
    node = swarm.start(overrides={"train.steps": 50})
    node.finish()
    with (node.folder / "metrics.jsonl").open("w") as out:
        out.write('\n[]\n{"event":"step","step":\n{"event":"step","step":1e99}\n' + "x" * 200_000 + "\n")
        out.writelines(
            f'{{"event":"step","step":{step},"loss":{step},"lr":null,"gradient_norm":{9 if step == 777_777 else 1},'
            f'"tokens_per_s":{100 if step % 2 else 300}}}\n'
            for step in range(1, 1_000_001)
        )
        out.write('{"event":"step","step":5,"loss":1e')
    report = Path(hearsay.json("report", "--dir", node.folder, "--out", swarm.folder / "out.html")["report"])
    (node.folder / "metrics.jsonl").unlink()
    assert report.stat().st_size < 300_000
    tab.open(report.as_uri())
    steps = tab.wait_until("latest.histories[0].step")
    assert 128 <= len(steps["step"]) <= 256 and steps["step"][-1] > 995_000
    assert steps["loss"] == pytest.approx(steps["step"], rel=1e-4)
    assert set(steps["tokens_per_s"]) == {150} and set(steps["lr"]) == {None}
    assert steps["gradient_norm"].count(9) == 1


def test_a_report_of_a_sim_shows_a_stopped_node(swarm, hearsay, tab, tmp_path):
    assert "holds no run" in hearsay.run("report", "--dir", tmp_path, status=1).stderr
    hearsay.run("sim", swarm.config, "--nodes", 2, "--dir", tmp_path / "sim", "--set", "train.steps=200")
    killed = tmp_path / "sim/node-1/status.json"
    killed.write_text(json.dumps(json.loads(killed.read_text()) | {"phase": "training"}))
    assert hearsay.json("report", "--dir", tmp_path / "sim")["nodes"] == 2
    tab.open((tmp_path / "sim/report.html").as_uri())
    assert [(row[0], row[4]) for row in tab.wait_until(ROWS)] == [("node-0", "done"), ("node-1", "stopped")]
    assert tab.evaluate(STATE) == "node-1: stopped"
    assert all(all(ends) for ends in tab.evaluate(ENDS))


def test_a_report_does_not_take_the_place_of_a_pipe_or_device(swarm, hearsay, tmp_path):
    node = swarm.start(overrides={"train.steps": 50})
    node.finish()
    os.mkfifo(tmp_path / "pipe")
    hearsay.run("report", "--dir", node.folder, "--out", tmp_path / "pipe", status=2)
    assert (tmp_path / "pipe").is_fifo()
