"""Each workload's speed over its fastest peer, as bars on a logarithmic scale."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cpu.contenders import OURS
from benchmarks.cpu.contest import Outcome

_FASTER, _SLOWER, _FAINT = "#2b6cb0", "#dd6b20", "#5f6b7a"
_NAMES = {"numpy": "NumPy/SciPy", "jax": "JAX", "torch": "PyTorch", "halide": "Halide"}
_TICKS = 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20
# Text stays text, and the same figures give the same file.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vecdsl",
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
}
# In inches. The margins hold the names, the columns of times, the title and the axis.
_WIDTH, _ROW, _LEFT, _RIGHT, _TOP, _BOTTOM = 8.6, 0.27, 1.55, 2.6, 1.0, 0.4


@rc_context(_STYLE)
def draw(outcomes: Sequence[Outcome], machine: str, path: Path) -> None:
    """The format follows `path`'s suffix."""
    ranked = sorted((each for each in outcomes if each.speed), key=lambda each: -each.speed)
    speeds, height = [each.speed for each in ranked], _TOP + _ROW * len(ranked) + _BOTTOM
    figure = Figure((_WIDTH, height))
    figure.subplots_adjust(_LEFT / _WIDTH, _BOTTOM / height, 1 - _RIGHT / _WIDTH, 1 - _TOP / height)
    axes = figure.subplots()
    _draw_bars(axes, [each.name for each in ranked], speeds)
    _write_times(axes, ranked)

    mean, left = statistics.geometric_mean(speeds), 0.15 / _WIDTH
    title = f"With no schedule: {mean:.2f}x the speed of the fastest peer"
    figure.text(left, 1 - 0.33 / height, title, size=13, weight="bold")
    detail = f"Geometric mean of {len(ranked)} workloads. {machine}"
    figure.text(left, 1 - 0.57 / height, detail, color=_FAINT)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _draw_bars(axes: Axes, names: Sequence[str], speeds: Sequence[float]) -> None:
    colours = [_FASTER if speed >= 1 else _SLOWER for speed in speeds]
    bars = axes.barh(names, [speed - 1 for speed in speeds], 0.68, left=1, color=colours)
    for bar, speed in zip(bars, speeds, strict=True):
        place = max(speed, 1), bar.get_center()[1]
        axes.annotate(f"{speed:.2f}x", place, (4, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    least, most = min(0.85, *speeds), max(1.5, *speeds)
    axes.set_xscale("log")
    axes.set_xlim(0.95 * least, most * (most / least) ** 0.18)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(ticker.FixedLocator(_TICKS))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.grid(axis="x", color="#e2e8f0")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, pad=6)
    axes.spines[:].set_visible(False)


def _write_times(axes: Axes, outcomes: Sequence[Outcome]) -> None:
    lines = [("vecdsl, ms", "fastest peer", "ms")]
    for each in outcomes:
        peer = each.fastest_peer
        ours, theirs = (f"{1e3 * each.seconds(who):.2f}" for who in (OURS, peer))
        lines.append((ours, _NAMES.get(peer, peer), theirs))
    for row, line in enumerate(lines, -1):
        style = {"color": _FAINT, "weight": "bold" if row < 0 else "normal", "va": "center"}
        for text, points, side in zip(line, (46, 60, 176), ("right", "left", "right"), strict=True):
            where = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
            axes.annotate(
                text, (1, row), (points, 0), ha=side, annotation_clip=False, **where, **style
            )
