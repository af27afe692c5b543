"""Plots the speed-up against M from the output of `microtile bench --json`, a line for each pairing.

python benchmarks/plot_speedup.py docs/speedup.png results.json
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    options = parser.parse_args()

    runs = [json.loads(file.read_text()) for file in options.results]
    results = [result for run in runs for result in run["results"]]
    lines = defaultdict(dict)
    for result in results:
        lines[f"{result['a']} x {result['b']}"][result["m"]] = result["speedup"]
    shapes = ", ".join(sorted({f"N = {result['n']}, K = {result['k']}" for result in results}))
    sizes = sorted({result["m"] for result in results})

    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    axes.axhspan(0, 1, color="0.92")
    axes.text(sizes[0], 0.08, f"slower than {runs[0]['baseline']}", color="0.35")
    for label, points in lines.items():
        axes.plot(*zip(*sorted(points.items()), strict=True), marker="o", markersize=3, label=label)
    axes.set_xscale("log", base=2)
    ticks = [m for m in sizes if m.bit_count() == 1]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="M", ylabel="Speed-up", ylim=(0, None), title=f"{runs[0]['hardware']}; {shapes}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
