"""The greatest element or the mean of each window. Padding counts towards neither."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import pinned, require_rank
from vecdsl.ops.calling import op
from vecdsl.ops.convolution import Padding, Steps
from vecdsl.ops.options import as_type, refuse, require_floats, widened
from vecdsl.ops.windows import Layout, Windows


@op
def max_pool2d(
    input: Tensor, *, ksize: Steps, strides: Steps, padding: Padding, data_format: str = "NHWC"
) -> Tensor:
    """The greatest element of each window. The gradient goes to the first that is."""
    layout = Layout.named(data_format, 2)
    x, geometry = _pooled(input, layout, ksize, strides, padding)
    return layout.restored(_greatest(x, geometry=geometry))


@op
def avg_pool2d(
    input: Tensor, *, ksize: Steps, strides: Steps, padding: Padding, data_format: str = "NHWC"
) -> Tensor:
    """The mean of the part of each window that lies in `input`."""
    require_floats(input=input)
    layout = Layout.named(data_format, 2)
    x, geometry = _pooled(input, layout, ksize, strides, padding)
    windows = Windows(x, *geometry)
    wide, (rows, columns) = windows.padded(widened(x)), windows.slides

    @vd.func((*windows.shape, pinned(x.shape[-1])))
    def avg_pool(b: Any, i: Any, j: Any, c: Any) -> Tensor:
        total = vd.sum(windows.taps, lambda u, v: wide[(*windows.pixel((b, i, j), (u, v)), c)])
        return as_type(total * (1 / (rows.taps_inside(i) * columns.taps_inside(j))), x.dtype)

    return layout.restored(avg_pool)


def _pooled(
    input: Tensor, layout: Layout, ksize: Steps, strides: Steps, padding: Padding
) -> tuple[Tensor, tuple[Any, ...]]:
    """`input` with its channels last, and the rest of the arguments of its `Windows`."""
    require_rank("input", input, 4)
    if ksize is None:
        refuse("ksize", "the size of the window", ksize)
    taps, sides = layout.steps("ksize", ksize), layout.padding(padding)
    if not isinstance(sides, str) and any(max(s) >= n for s, n in zip(sides, taps, strict=True)):
        refuse("padding", "less than `ksize`, so that no window is empty", padding)
    return layout.channels_last(input), (taps, layout.steps("strides", strides), sides)


@vd.kernel
def _greatest(x: Tensor, *, geometry: Sequence[Any]) -> Tensor:
    windows = Windows(x, *geometry)
    # The nearest element to any padding is in the same window, so repeating it changes nothing.
    wide = windows.padded(x, "edge")

    @vd.func((*windows.shape, pinned(x.shape[-1])))
    def max_pool(b: Any, i: Any, j: Any, c: Any) -> Tensor:
        return vd.max(windows.taps, lambda u, v: wide[(*windows.pixel((b, i, j), (u, v)), c)])

    return max_pool


@_greatest.gradient
def _(x: Tensor, dy: Tensor, *, geometry: Sequence[Any]) -> Tensor:
    """The derived gradient would share ties, which are common after a `relu`."""
    windows = Windows(x, *geometry)
    wide, peaks = windows.padded(x, fill=-math.inf), _greatest(x, geometry=geometry)
    rows, columns = windows.taps

    @vd.func(peaks.shape)
    def winners(b: Any, i: Any, j: Any, c: Any) -> Tensor:
        def rank(u: Any, v: Any) -> Tensor:
            loses = wide[(*windows.pixel((b, i, j), (u, v)), c)] < peaks[b, i, j, c]
            return vd.where(loses, np.int32(rows * columns), (u * columns + v).astype(np.int32))

        return vd.min(windows.taps, rank)

    return vd.vjp(_picked, wrt=0)(x, winners, dy, geometry=geometry)


@vd.kernel
def _picked(x: Tensor, winners: Tensor, *, geometry: Sequence[Any]) -> Tensor:
    """One tap of each window. Written as a sum, it has a gather for its gradient."""
    windows = Windows(x, *geometry)
    wide, columns = windows.padded(x), windows.taps[1]

    @vd.func((*windows.shape, x.shape[-1]))
    def picked(b: Any, i: Any, j: Any, c: Any) -> Tensor:
        def term(u: Any, v: Any) -> Tensor:
            wins = winners[b, i, j, c] == (u * columns + v).astype(np.int32)
            return vd.where(wins, wide[(*windows.pixel((b, i, j), (u, v)), c)], 0)

        return vd.sum(windows.taps, term)

    return picked
