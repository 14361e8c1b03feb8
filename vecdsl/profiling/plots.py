"""Plots. Matplotlib is imported only to make new axes."""

from collections.abc import Mapping
from typing import Any

from vecdsl.display.markup import shortened
from vecdsl.display.tables import figure
from vecdsl.profiling.roofline import Roofline


def roofline(axes: Any, name: str, point: tuple[float, float], limits: Roofline | None) -> Any:
    """`point` is the kernel's operations for each byte, and for each second."""
    axes, (intensity, speed) = _or_new(axes, 3.6), point
    if limits:
        memory, peak = (each / 1e9 for each in limits)
        ridge = peak / memory
        left, right = min(intensity, ridge) / 10, max(intensity, ridge) * 10
        axes.plot([left, ridge], [left * memory, peak], label=f"memory, {figure(memory)} GB/s")
        axes.plot([ridge, right], [peak, peak], label=f"arithmetic, {figure(peak)} GFLOP/s")
        axes.set_ylim(min(left * memory, speed / 2e9), 2 * max(peak, speed / 1e9))
        axes.vlines(intensity, speed / 1e9, min(intensity * memory, peak), "grey", "dotted")
    axes.plot(intensity, speed / 1e9, "o", label=f"{_literal(name)}, {figure(speed / 1e9)} GFLOP/s")
    axes.set(xscale="log", yscale="log", xlabel="operations for each byte", ylabel="GFLOP/s")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    low, high = axes.get_ylim()
    if high < 100 * low:
        axes.yaxis.set_minor_formatter(_if_round)
    axes.legend(loc="best", frameon=False)
    return axes


def _if_round(value: float, position: int | None) -> str:
    """A short logarithmic axis may hold just one power of ten, so 2 and 5 get labels too."""
    return f"{value:g}" if f"{value:e}"[0] in "25" else ""


def bars(axes: Any, lengths: Mapping[str, tuple[float, str]], unit: str) -> Any:
    """`lengths` has each bar's length and what is written after it."""
    axes = _or_new(axes, 0.9 + 0.35 * len(lengths))
    values, texts = zip(*lengths.values(), strict=True)
    drawn = axes.barh(range(len(lengths)), values, tick_label=list(map(_literal, lengths)))
    axes.bar_label(drawn, texts, padding=3)
    axes.margins(x=0.15)
    axes.yaxis.set_inverted(True)
    axes.set_xlabel(unit)
    return axes


def _or_new(axes: Any, height: float) -> Any:
    if axes is not None:
        return axes
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7, height), layout="constrained")[1]


def _literal(name: str) -> str:
    """Matplotlib typesets what lies between dollars, and a legend skips a leading underscore."""
    return " " * name.startswith("_") + shortened(name, 40).replace("$", r"\$")
