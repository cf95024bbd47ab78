"""Trains a config with each outer recipe, prints a table, and draws loss against tokens, bytes and wall time.

Each run's curve is kept under --keep, so a second call trains only what is missing. Wall time is worked out, not
measured: nodes wait for each round's traffic, on a link that carries one bit a parameter in a tenth of a round.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEARSAY_BUILD", ROOT / "build"))
FOUR = ["--nodes", "4"]
DRAWN = {
    "alone": [],
    "default": FOUR,
    **{name: [*FOUR, "--set", f"outer.preset={name}"] for name in ("thrifty", "diloco", "demo")},
}
OTHERS = {
    **{f"{count}-nodes": ["--nodes", str(count)] for count in (1, 2, 3, 8, 16)},
    "a-tenth-late": [*FOUR, "--delay", "0.1"],
    "half-late": [*FOUR, "--delay", "0.5"],
    "half-late-auto": [*FOUR, "--delay", "0.5", "--set", "outer.topk=auto"],
    "whole-late": [*FOUR, "--delay", "1"],
    "whole-late-auto": [*FOUR, "--delay", "1", "--set", "outer.topk=auto"],
    "with-slow": ["--nodes", "5", "--slow", "4"],
    "with-noise": ["--nodes", "3", "--broken", "1"],
    "with-huge": ["--nodes", "3", "--broken", "1000"],
}
COLOURS = ["#777777", "#0072b2", "#009e73", "#d55e00", "#cc79a7"]
PANEL, LEFT, TOP, WIDTH, HEIGHT = 320, 50, 40, 250, 220

Point = dict[str, float]
AXES: dict[str, Callable[[Point], float]] = {
    "Tokens, whole swarm": lambda point: point["tokens"],
    "Bytes of one node's updates": lambda point: point["bytes"],
    "Wall time, in steps": lambda point: point["steps"] * (1 + point["bits_per_param"] / 10),
}


def curve_of(config: Path, words: list[str], kept: Path) -> list[Point]:
    if not kept.exists():
        with tempfile.TemporaryDirectory() as assets:
            command = [BUILD / "tests/bench/recipe_run", config, "--assets", assets, "--set", "eval.every=2", *words]
            kept.write_text(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
    return [json.loads(line) for line in kept.read_text().splitlines()]


def label(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}" stroke="#dddddd"/>'


def short(number: float) -> str:
    thousands = int(math.log10(number)) // 3
    return f"{number / 1000**thousands:g}{' kMGTP'[thousands].strip()}"


def panel(title: str, curves: list[list[tuple[float, float]]]) -> list[str]:
    """Loss against a logarithmic axis."""
    xs, losses = zip(*(point for curve in curves for point in curve), strict=True)
    low, high = math.floor(4 * min(losses)) / 4, math.floor(4 * max(losses) + 1) / 4
    least, most = min(xs) / 1.1, max(xs) * 1.1

    def across(x: float) -> float:
        return LEFT + WIDTH * math.log(x / least) / math.log(most / least)

    def down(loss: float) -> float:
        return TOP + HEIGHT * (high - loss) / (high - low)

    parts = [label(LEFT + WIDTH / 2, TOP + HEIGHT + 36, title)]
    for loss in (quarter / 4 for quarter in range(round(4 * low), round(4 * high) + 1)):
        parts += [
            rule(LEFT, down(loss), LEFT + WIDTH, down(loss)),
            label(LEFT - 6, down(loss) + 4, f"{loss:.2f}", "end"),
        ]
    for x in (digit * 10**power for power in range(16) for digit in (1, 3) if least <= digit * 10**power <= most):
        parts += [rule(across(x), TOP, across(x), TOP + HEIGHT), label(across(x), TOP + HEIGHT + 16, short(x))]
    for curve, colour in zip(curves, COLOURS, strict=False):
        points = " ".join(f"{across(x):.1f},{down(loss):.1f}" for x, loss in curve)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return parts


def draw(curves: dict[str, list[Point]]) -> str:
    size = f'width="{PANEL * len(AXES)}" height="{TOP + HEIGHT + 50}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts += [f'<rect {size} fill="white"/>', label(12, 20, "Held-out loss", "start")]
    parts += [label(160 + 80 * index, 20, name, colour=COLOURS[index]) for index, name in enumerate(curves)]
    for index, (title, x_of) in enumerate(AXES.items()):
        lines = [[(x_of(point), point["loss"]) for point in curve if x_of(point)] for curve in curves.values()]
        parts += [f'<g transform="translate({PANEL * index})">', *panel(title, lines), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--all", action="store_true", help="also other swarm sizes, delays, and slow or broken members")
    parser.add_argument("--keep", type=Path, help="where curves are kept (default: build/recipes/CONFIG)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=BUILD / "recipes.svg")
    options = parser.parse_args()
    keep = options.keep or BUILD / "recipes" / options.config.stem
    keep.mkdir(parents=True, exist_ok=True)
    curves = {}
    for name, words in (DRAWN | OTHERS if options.all else DRAWN).items():
        seeded = [*words, "--set", f"train.seed={options.seed}"]
        curves[name] = curve_of(options.config, seeded, keep / f"{name}-{options.seed}.jsonl")
        print(f"| {name} | {curves[name][-1]['bits_per_param']:.2f} | {curves[name][-1]['loss']:.3f} |", flush=True)
    options.out.write_text(draw({name: curves[name] for name in DRAWN}))


if __name__ == "__main__":
    main()
