"""Measures what slow links, partitions, slow nodes and broken members cost a swarm (docs/faults.md)."""

import argparse
import contextlib
import functools
import math
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml
from machines import Internet, Processor
from nodes import Swarm, until
from report import BUILD, HEARSAY, ROOT, Report
from rigged import rig

ROUND_TRIP, NODES = 0.15, 4
PORT = 7000
REFERENCE = ROOT.parent / "shared/configs/novels.yaml"


@dataclass
class Outcome:
    results: list  # each node's --json
    rounds: list  # the founder's round events
    began: float  # at the founder's first step
    logs: str

    @property
    def loss(self):
        return self.results[0]["val_loss"]

    @property
    def seconds(self):
        return self.rounds[-1]["time"] - self.began

    @property
    def states(self):
        return len({result["state_hash"] for result in self.results})

    @property
    def speed(self):
        """Tokens a second that each of the first four nodes trained."""
        return statistics.mean(result["own_tokens"] for result in self.results[:NODES]) / self.seconds


class Laboratory:
    def __init__(self, folder, arguments):
        self.folder, self.config, self.share = folder, arguments.config.resolve(), arguments.share
        self.overrides = dict(item.split("=", 1) for item in arguments.set)
        config = yaml.safe_load(self.config.read_text())
        self.steps = int(self.overrides.get("train.steps", config["train"]["steps"]))
        self.every = int(self.overrides.get("outer.every", config["outer"]["every"]))
        self.data = self.config.parent / config["data"]["train"][0]

    def run(self, name, speeds=(1,) * NODES, round_trip=0, upload=math.inf, overrides=None, defect=None, during=None):
        """One run to its end. Each node has a namespace and a share of a core; the last one has the defect."""
        print(f"Running: {name}", file=sys.stderr)
        (self.folder / name).mkdir()
        with contextlib.ExitStack() as stack:
            internet = stack.enter_context(Internet(len(speeds), round_trip, upload))
            processors = [stack.enter_context(contextlib.closing(Processor(self.share * s))) for s in speeds]
            swarm = stack.enter_context(contextlib.closing(Swarm(HEARSAY, self.folder / name)))
            swarm.config = self.config
            through = [host.through + p.through for host, p in zip(internet.hosts, processors, strict=True)]
            address, together = f"{internet.hosts[0].address}:{PORT}", ("--wait-for", len(speeds) - 1)
            run = {"node.threads": 1, "node.device": "cpu"} | self.overrides | (overrides or {})
            founder = swarm.start("--listen", address, *together, overrides=run, through=through[0])
            join = functools.partial(swarm.join, address, swarm.invite(founder), *together)
            broken = {"binary": BUILD / "tests/swarm/hearsay-rigged", "env": rig(defect=defect)} if defect else {}
            for number in range(1, len(speeds)):
                options = broken if number == len(speeds) - 1 else {}
                join(overrides={"data.train": self.data}, through=through[number], **options)
            if during:
                during(founder, internet)
            good = swarm.nodes[: -1 if defect else None]
            results = [node.finish(patience=100 * self.steps) for node in good]
            logs = "".join(node.log for node in good)
            return Outcome(results, founder.events("round"), founder.events("step")[0]["time"], logs)

    @functools.cached_property
    def four(self):
        return self.run("four")

    def upload_for(self, share_of_round):
        """The uplink on which a node's updates to its three peers take this share of a round's steps."""
        sizes = [event["update_bytes"] for event in self.four.rounds]
        return (NODES - 1) * statistics.mean(sizes) / (share_of_round * self.four.seconds / len(sizes))


def describe_upload(upload):
    return f"{8 * upload / 1000:.0f} kbit/s"


def half_a_round(lab, report):
    upload = lab.upload_for(0.5)
    links = {"round_trip": ROUND_TRIP, "upload": upload}
    overlap = lab.run("half", **links)
    busy = min(result["busy"] for result in overlap.results)
    report.row(f"Traffic of half a round ({describe_upload(upload)}): least `busy`", f"{busy:.3f}", 0.97, busy >= 0.97)
    # A run that waits gets a whole schedule of as many rounds as fit, by its own pace on these links.
    waiting = {"outer.sync": "wait"}
    trial = lab.run("half-trial", overrides=waiting | {"train.steps": 3 * lab.every}, **links)
    round_seconds = (trial.rounds[-1]["time"] - trial.rounds[0]["time"]) / 2
    steps = lab.every * math.ceil(overlap.seconds / round_seconds)
    wait = lab.run("half-wait", overrides=waiting | {"train.steps": steps}, **links)
    target = f"below `wait`'s {wait.loss:.3f} in {wait.seconds:.0f} s ({steps} steps)"
    report.row("The same: loss", f"{overlap.loss:.3f} in {overlap.seconds:.0f} s", target, overlap.loss < wait.loss)


def tenth_of_a_round(lab, report):
    upload = lab.upload_for(0.1)
    loss = lab.run("tenth", round_trip=ROUND_TRIP, upload=upload).loss
    wait = lab.run("wait", overrides={"outer.sync": "wait"}).loss
    what = f"Traffic of a tenth of a round ({describe_upload(upload)}): loss"
    report.row(what, f"{loss:.3f}", f"`wait` on free links, {wait:.3f}, + 0.04", loss <= wait + 0.04)


def cut_in_two(first, last):
    def during(founder, internet):
        for round_number, cut_off in ((first, internet.hosts[NODES // 2 :]), (last, [])):
            until(lambda wanted=round_number: founder.status.get("round", 0) >= wanted, "a round", patience=math.inf)
            internet.cut_off = set(cut_off)

    return during


def short_partition(lab, report):
    first = lab.steps // lab.every // 2 - 2
    healed = lab.run("short-partition", round_trip=ROUND_TRIP, during=cut_in_two(first, first + 4))
    two = lab.run("two", speeds=(1, 1))
    report.row("2 + 2 apart for four rounds: `state_hash`es", healed.states, 1, healed.states == 1)
    kept = healed.results[0]["tokens"] / sum(result["own_tokens"] for result in healed.results)
    both = "outer.window" not in healed.logs and kept > 0.9
    report.row("The same: trained tokens that are in the model", f"{kept:.1%}", "both sides'", both)
    report.row("The same: loss", f"{healed.loss:.3f}", f"two nodes' {two.loss:.3f}", healed.loss <= two.loss)


def long_partition(lab, report):
    rounds = lab.steps // lab.every
    healed = lab.run("long-partition", round_trip=ROUND_TRIP, during=cut_in_two(1, rounds - 4))
    what = f"2 + 2 apart for {rounds - 5} rounds, past the window: `state_hash`es"
    report.row(what, f"{healed.states} (loss {healed.loss:.3f})", 1, healed.states == 1)
    assert "outer.window" in healed.logs, "the partition was not longer than the window"


def slow_node(lab, report):
    four, five = lab.four, lab.run("slow", speeds=(1,) * NODES + (0.25,))
    ratio = five.speed / four.speed
    busy = [f"{min(result['busy'] for result in run.results[:NODES]):.3f}" for run in (five, four)]
    measured = f"{ratio:.1%} (least `busy` {busy[0]}, from {busy[1]})"
    report.row("A fifth node, four times slower: the others' speed", measured, "100%, within 3", ratio >= 0.97)
    report.row("The same: loss", f"{five.loss:.3f}", f"four nodes' {four.loss:.3f}", five.loss <= four.loss)


def broken_member(lab, report):
    three = lab.run("three", speeds=(1, 1, 1)).loss
    for defect in ("nan", "huge", "random"):
        loss = lab.run(defect, defect=defect).loss
        target = f"three good nodes' {three:.3f} + 0.05"
        report.row(f"One of four sends `{defect}` updates: loss", f"{loss:.3f}", target, loss <= three + 0.05)


TOPICS = {
    "half": half_a_round,
    "tenth": tenth_of_a_round,
    "partition": short_partition,
    "fork": long_partition,
    "slow": slow_node,
    "broken": broken_member,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)} (default: all)")
    usual = REFERENCE if REFERENCE.exists() else ROOT / "configs/demo.yaml"
    parser.add_argument(
        "--config", type=Path, default=usual, help="with data.val and outer.every (default: %(default)s)"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `hearsay start`")
    parser.add_argument("--share", type=float, default=0.125, help="of a core, for each node (default: 0.125)")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(TOPICS):
        parser.error(f"there is no topic {unknown.pop()}")
    if not arguments.config.exists():
        parser.error(f"{arguments.config} is missing")
    report = Report()
    folder = Path(tempfile.mkdtemp(prefix="hearsay-links-"))
    print(f"The nodes' folders are in {folder}, which stays if a target is missed.", file=sys.stderr)
    lab = Laboratory(folder, arguments)
    for topic in arguments.topics or TOPICS:
        TOPICS[topic](lab, report)
    if not report.missed:
        shutil.rmtree(folder)
    report.exit()


if __name__ == "__main__":
    main()
