"""Convolutions, which as in TensorFlow do not flip their filters.

A filter's sizes are pinned where they are known, so each layer of a network gets its own code.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import is_one, pinned, require_rank
from vecdsl.ops.calling import op
from vecdsl.ops.options import Size, product_type
from vecdsl.ops.windows import Layout, Windows

Steps: TypeAlias = int | Sequence[int] | None
Padding: TypeAlias = str | Sequence[Sequence[int]]
Geometry: TypeAlias = tuple[Sequence[int], Padding, Sequence[int]]
"""The strides, the padding and the dilations, each for the spatial axes."""


@op
def conv1d(
    input: Tensor,
    filters: Tensor,
    *,
    stride: Steps,
    padding: Padding,
    data_format: str = "NWC",
    dilations: Steps = None,
) -> Tensor:
    """`conv2d` along one axis, with `filters` of [width, channels of a group, outputs]."""
    layout = Layout.named(data_format, 1)
    return _convolved(input, filters, layout, layout.steps("stride", stride), padding, dilations)


@op
def conv2d(
    input: Tensor,
    filters: Tensor,
    *,
    strides: Steps,
    padding: Padding,
    data_format: str = "NHWC",
    dilations: Steps = None,
) -> Tensor:
    """`input` correlated with `filters` of [height, width, channels of a group, outputs].

    If `input` has several times the channels of `filters`, there are that many groups.
    """
    layout = Layout.named(data_format, 2)
    return _convolved(input, filters, layout, layout.steps("strides", strides), padding, dilations)


def _convolved(
    input: Tensor,
    filters: Tensor,
    layout: Layout,
    strides: Sequence[int],
    padding: Padding,
    dilations: Steps,
) -> Tensor:
    require_rank("input", input, layout.rank + 2, or_more=True)
    require_rank("filters", filters, layout.rank + 2)
    x, (*taps, depth, outputs) = layout.channels_last(input), map(pinned, filters.shape)
    sides, gaps = layout.padding(padding), layout.steps("dilations", dilations)
    groups, is_pointwise = _groups(pinned(x.shape[-1]), depth, outputs), all(map(is_one, taps))
    if is_pointwise and isinstance(sides, str) and set(strides) != {1}:
        # With the pixels picked first, the gradient multiplies nothing for those that are skipped.
        x = x[(..., *[slice(None, None, stride) for stride in strides], slice(None))]
        strides = (1,) * layout.rank
    is_unstrided = set(strides) == {1} and is_one(groups) and not is_pointwise
    kernel = _unstrided if is_unstrided else _correlated
    return layout.restored(kernel(x, filters, geometry=(strides, sides, gaps)))


def _correlate(x: Tensor, filters: Tensor, *, geometry: Geometry) -> Tensor:
    *taps, depth, outputs = map(pinned, filters.shape)
    windows = Windows(x, taps, *geometry, owner="filters")
    wide, groups = windows.padded(x), _groups(pinned(x.shape[-1]), depth, outputs)
    each = outputs // groups
    # An axis of one tap gets no loop, so the gradient of a 1x1 filter is a plain matrix product.
    moving = [axis for axis, n in enumerate(taps) if not is_one(n)]
    weights = filters[tuple(slice(None) if axis in moving else 0 for axis in range(len(taps)))]

    def total(window: Sequence[Any], group: Any, output: Any) -> Tensor:
        def term(*k: Any) -> Tensor:
            tap = [k[moving.index(axis)] if axis in moving else 0 for axis in range(len(taps))]
            element = wide[(*windows.pixel(window, tap), group * depth + k[-1])]
            return element * weights[(*k, group * each + output)]

        domain = (*[taps[axis] for axis in moving], depth)
        return vd.sum(domain, term, dtype=product_type(x, filters))

    if is_one(groups):
        return vd.func((*windows.shape, outputs), lambda *i: total(i[:-1], 0, i[-1]), name="conv")
    # With an axis for the group, a vector of outputs shares one element of the input.
    y = vd.func((*windows.shape, groups, each), lambda *i: total(i[:-2], *i[-2:]), name="conv")
    return y.reshape(*windows.shape, outputs)


_correlated, _unstrided = vd.kernel(_correlate), vd.kernel(_correlate)


@_unstrided.gradient
def _(x: Tensor, filters: Tensor, dy: Tensor, *, geometry: Geometry) -> tuple[Tensor, Tensor]:
    """With zeros around `dy` the innermost loop tests no bounds, as the derived one's would."""
    *taps, depth, outputs = map(pinned, filters.shape)
    windows, wide = Windows(x, taps, *geometry, owner="filters"), vd.extend(dy)
    split = len(windows.batch)

    def conv_transposed(*i: Any) -> Tensor:
        def term(*k: Any) -> Tensor:
            axes = zip(windows.slides, i[split:-1], k[:-1], strict=True)
            window = [at - slide.index(0, tap) for slide, at, tap in axes]
            return wide[(*i[:split], *window, k[-1])] * filters[(*k[:-1], i[-1], k[-1])]

        return vd.sum((*taps, outputs), term)

    d_filters = vd.vjp(_correlated, wrt=1)(x, filters, dy, geometry=geometry)
    return vd.func((*x.shape[:-1], depth), conv_transposed), d_filters


def _groups(channels: Size, depth: Size, outputs: Size) -> Size:
    message = "the channels of `input` must be a positive multiple of those of `filters`."
    vd.require((depth > 0) & (channels > 0), message)
    vd.require(channels % depth == 0, message)
    groups = channels // depth
    vd.require(outputs % groups == 0, "the groups must share the outputs of `filters` evenly.")
    return groups


@op
def depthwise_conv2d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Steps,
    padding: Padding,
    data_format: str | None = None,
    dilations: Steps = None,
) -> Tensor:
    """Each channel correlated by itself with `filter` of [height, width, channels, multiplier]."""
    require_rank("input", input, 4)
    require_rank("filter", filter, 4)
    layout = Layout.named(data_format, 2)
    x, (*taps, channels, multiplier) = layout.channels_last(input), map(pinned, filter.shape)
    vd.require(x.shape[-1] == channels, "`filter` must have the channels of `input`.")
    steps, gaps = layout.steps("strides", strides), layout.steps("dilations", dilations)
    windows = Windows(x, taps, steps, layout.padding(padding), gaps, "filter")
    wide = windows.padded(x)

    def total(b: Any, i: Any, j: Any, c: Any, m: Any = 0) -> Tensor:
        term = lambda u, v: wide[(*windows.pixel((b, i, j), (u, v)), c)] * filter[u, v, c, m]
        return vd.sum(windows.taps, term, dtype=product_type(x, filter))

    if isinstance(multiplier, int) and multiplier == 1:
        y = vd.func((*windows.shape, channels), total, name="depthwise")
    else:
        y = vd.func((*windows.shape, channels, multiplier), total, name="depthwise")
        y = y.reshape(*windows.shape, channels * multiplier)
    return layout.restored(y)
