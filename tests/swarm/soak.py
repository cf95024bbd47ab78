"""Kills random nodes of a swarm with SIGKILL, starts them again, and measures what that costs (docs/faults.md)."""

import argparse
import contextlib
import math
import random
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from machines import Processor, hurry_this_process
from nodes import Swarm, free_address, until, write_text
from report import HEARSAY, Report

ROUND_STEPS, STEP_TOKENS, CALM_ROUNDS = 50, 16 * 64, 3
RUN = {
    "model": "{arch: llama, layers: 2, hidden: 96, ffn: 256, heads: 3, context: 64}",
    "train.batch": 16,
    "outer.every": ROUND_STEPS,
}
MEAN_SECONDS_DOWN = 5
SECONDS_TO_WARM = 20  # before a process's memory counts


@dataclass
class Life:
    """One process, by the wall clock, as metrics.jsonl is."""

    started: float
    limited: float = math.inf  # when it had taken a step, and got its quota
    ended: float = math.inf
    memory: list = field(default_factory=list)  # (time, bytes)


class Machine:
    """A node and its processor. A start has the whole of a core, as it would on a machine of its own."""

    def __init__(self, node, processor, share):
        self.node, self.processor, self.share = node, processor, share
        self.lives, self.back_at, self.metrics_size = [Life(time.time())], None, 0

    def size_of_metrics(self):
        path = self.node.folder / "metrics.jsonl"
        return path.stat().st_size if path.exists() else 0

    def kill(self, seconds):
        self.lives[-1].ended = time.time()
        self.node.kill()
        self.back_at = time.time() + seconds

    def tend(self):
        now, life = time.time(), self.lives[-1]
        if self.back_at:
            if now >= self.back_at:
                self.processor.limit(None)
                self.back_at, self.metrics_size = None, self.size_of_metrics()
                self.lives.append(Life(time.time()))
                self.node.run()
        elif self.node.process.poll() is not None:
            assert self.node.process.returncode == 0, self.node.log
        elif life.limited > now:
            if self.size_of_metrics() != self.metrics_size:
                self.processor.limit(self.share)
                life.limited = now
        elif now - life.limited > SECONDS_TO_WARM + len(life.memory):
            pages = int(Path(f"/proc/{self.node.process.pid}/statm").read_text().split()[1])
            life.memory += [(now, pages * 4096)] if pages else []


def launch(stack, folder, steps, arguments):
    folder.mkdir()
    processors = [stack.enter_context(contextlib.closing(Processor())) for _ in range(arguments.nodes)]
    swarm = stack.enter_context(contextlib.closing(Swarm(HEARSAY, folder)))
    write_text(folder / "train.jsonl", 20_000, seed=1)
    address = free_address()
    nodes = [swarm.start("--listen", address, overrides=RUN | {"train.steps": steps}, through=processors[0].through)]
    invite = swarm.invite(nodes[0])
    nodes += [swarm.join(address, invite, through=processor.through) for processor in processors[1:]]
    return [Machine(node, processor, arguments.share) for node, processor in zip(nodes, processors, strict=True)]


def tend_until(machines, condition):
    def tended():
        for machine in machines:
            machine.tend()
        return condition()

    until(tended, "the run", patience=math.inf)


def speed_of(machines):
    """Tokens a second of a node that is up, from its first step to its death or last step."""
    steps = seconds = 0
    for machine in machines:
        times = [event["time"] for event in machine.node.events("step")]
        for life in machine.lives:
            end = life.ended if life.ended < math.inf else times[-1]
            steps += sum(life.limited < moment <= end for moment in times)
            seconds += max(0, end - life.limited)
    return STEP_TOKENS * steps / seconds


def restart_times(machine):
    """A process that was killed before its first step counts with the time that it had."""
    times = [event["time"] for event in machine.node.events("step")]
    firsts = (next((moment for moment in times if moment > life.started), math.inf) for life in machine.lives[1:])
    return [min(first, life.ended) - life.started for first, life in zip(firsts, machine.lives[1:], strict=True)]


def measure_undisturbed(folder, arguments):
    with contextlib.ExitStack() as stack:
        machines = launch(stack, folder, 1_000_000, arguments)
        end = time.time() + 3 * arguments.minutes + 10
        tend_until(machines, lambda: time.time() > end)
        for machine in machines:
            machine.node.stop()
        return speed_of(machines)


def kill_at_random(machines, rounds, arguments):
    chance = random.Random(arguments.seed)
    deadline = time.time() + 180 * arguments.minutes + 120
    tend_until(machines, lambda: all(machine.lives[0].limited < math.inf for machine in machines))
    while True:
        moment = time.time() + chance.expovariate(1 / arguments.kill_every)
        tend_until(machines, lambda moment=moment: time.time() > moment)
        up = [machine for machine in machines if not machine.back_at]
        reached = max((machine.node.status.get("round", 0) for machine in machines), default=0)
        if reached >= rounds - CALM_ROUNDS:
            break
        assert time.time() < deadline, f"the run has stalled at round {reached}"
        if up:
            chance.choice(up).kill(chance.expovariate(1 / MEAN_SECONDS_DOWN))
    for machine in machines:
        machine.back_at = machine.back_at and time.time()
    tend_until(machines, lambda: not any(machine.back_at for machine in machines))
    tend_until(machines, lambda: time.time() > deadline or all(m.node.process.poll() is not None for m in machines))


def report_restarts(report, machines):
    restarts = [seconds for machine in machines for seconds in restart_times(machine) if seconds < math.inf]
    what = "From a restart to its first step, median and longest"
    if restarts:
        report.row(what, f"{statistics.median(restarts):.2f} s, {max(restarts):.2f} s", "2 s", max(restarts) <= 2)
    else:
        report.row(what, "unknown: no node restarted; raise --minutes or lower --kill-every", "2 s", False)


def report_memory(report, machines):
    lives = [life for machine in machines for life in machine.lives]
    sizes = [size / 1e6 for _, size in sorted(sample for life in lives for sample in life.memory)]
    what = "Resident memory, median of the first and last third"
    if len(sizes) < 3:
        report.row(what, "unknown: no process lived long enough; raise --minutes or --kill-every", "within 5%", False)
        return
    first, last = statistics.median(sizes[: len(sizes) // 3]), statistics.median(sizes[-len(sizes) // 3 :])
    report.row(what, f"{first:.1f} MB, {last:.1f} MB", "within 5%", last <= 1.05 * first)
    samples = max((life.memory for life in lives), key=len)
    what = f"The same in the longest-lived process, half way and after {len(samples) + SECONDS_TO_WARM} s"
    report.row(what, f"{samples[len(samples) // 2][1] / 1e6:.1f} MB, {samples[-1][1] / 1e6:.1f} MB")


def report_on(report, machines, undisturbed, seconds):
    results = [machine.node.finish(patience=1) for machine in machines]
    kills = [len(machine.lives) - 1 for machine in machines]
    rounds = results[0]["rounds"]
    report.row(f"Kills in {seconds / 60:.1f} minutes and {rounds} rounds", f"{sum(kills)}, {kills[0]} of the founder")
    states = len({result["state_hash"] for result in results})
    finished = all(result["round"] == rounds for result in results)
    report.row("Different `state_hash`es at the end", states, 1, states == 1 and finished)
    speed = speed_of(machines)
    measured = f"{speed / undisturbed:.1%} ({speed:.0f} of {undisturbed:.0f})"
    report.row("Survivors' tokens a second, of undisturbed", measured, "90%", speed >= 0.9 * undisturbed)
    kept = results[0]["tokens"] / (len(machines) * undisturbed * seconds)
    report.row("Tokens in the model, of what an undisturbed swarm trains in that time", f"{kept:.1%}")
    report_restarts(report, machines)
    report_memory(report, machines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30, help="how long the run would take undisturbed")
    parser.add_argument("--kill-every", type=float, default=15, help="seconds, on average")
    parser.add_argument("--nodes", type=int, default=4, help="in the swarm")
    parser.add_argument("--share", type=float, default=0.06, help="of a core, for each node")
    parser.add_argument("--seed", type=int, default=0, help="for the kills")
    arguments = parser.parse_args()
    report = Report()
    hurry_this_process()
    folder = Path(tempfile.mkdtemp(prefix="hearsay-soak-"))
    print(f"The nodes' folders are in {folder}, which stays if a target is missed.", file=sys.stderr)
    undisturbed = measure_undisturbed(folder / "undisturbed", arguments)
    rounds = math.ceil(60 * arguments.minutes * undisturbed / STEP_TOKENS / ROUND_STEPS)
    with contextlib.ExitStack() as stack:
        machines = launch(stack, folder / "soak", rounds * ROUND_STEPS, arguments)
        kill_at_random(machines, rounds, arguments)
        last_step = max(machine.node.events("step")[-1]["time"] for machine in machines)
        report_on(report, machines, undisturbed, last_step - machines[0].lives[0].started)
    if not report.missed:
        shutil.rmtree(folder)
    report.exit()


if __name__ == "__main__":
    main()
