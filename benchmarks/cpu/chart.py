"""Each workload's speed over its fastest peer, as bars on a logarithmic scale."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib import pyplot, rc_context, ticker

from benchmarks.cpu.contest import Outcome

_FASTER, _SLOWER = "#2b6cb0", "#dd6b20"
# Text stays text, and the same figures give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "vecdsl", "font.size": 9}


@rc_context(_STYLE)
def draw(outcomes: Sequence[Outcome], machine: str, path: Path) -> None:
    ranked = sorted((each.speed, each.name, each.fastest_peer) for each in outcomes if each.speed)
    speeds, names, _ = zip(*ranked, strict=True)
    figure, axes = pyplot.subplots(figsize=(7.5, 1.2 + 0.24 * len(names)), layout="constrained")
    colours = [_FASTER if speed >= 1 else _SLOWER for speed in speeds]
    axes.barh(names, [speed - 1 for speed in speeds], left=1, color=colours)
    for row, (speed, _, peer) in enumerate(ranked):
        axes.text(1.02 * max(speed, 1), row, f"{speed:.2f}x {peer}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(0.8, 0.9 * speeds[0]), 1.6 * max(1.3, speeds[-1]))
    axes.xaxis.set_major_locator(ticker.LogLocator(2, (1, 1.5)))
    axes.xaxis.set_major_formatter("{x:.2g}x")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    mean = statistics.geometric_mean(speeds)
    axes.set_title(f"vecdsl with no schedule, over the fastest peer: geometric mean {mean:.2f}x")
    axes.set_xlabel(machine)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    pyplot.close(figure)
