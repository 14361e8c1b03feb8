"""Windows that slide over the spatial axes of an image, for convolutions and pools.

Ops compute with the channels last, and `Layout` moves them there and back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops import options
from vecdsl.ops.options import Size, refuse


@dataclass(frozen=True)
class Layout:
    """Where the channels are, beside `rank` spatial axes. Axes before those are the batch."""

    rank: int
    channels_first: bool

    @staticmethod
    def named(data_format: str | None, rank: int) -> "Layout":
        spatial = "HW"[-rank:]
        last, first = f"N{spatial}C", f"NC{spatial}"
        given = last if data_format is None else data_format
        # TensorFlow takes the formats of images for one axis too.
        names = dict.fromkeys([last, first, "NHWC", "NCHW"])
        return Layout(rank, options.one_of("data_format", given, names).startswith("NC"))

    def channels_last(self, x: Tensor) -> Tensor:
        if not self.channels_first:
            return x
        batch = x.ndim - self.rank - 1
        return x.transpose(*range(batch), *range(batch + 1, x.ndim), batch)

    def restored(self, y: Tensor) -> Tensor:
        if not self.channels_first:
            return y
        batch = y.ndim - self.rank - 1
        return y.transpose(*range(batch), y.ndim - 1, *range(batch, y.ndim - 1))

    def steps(self, name: str, given: object) -> tuple[int, ...]:
        """A positive number for each spatial axis, from one, from those, or from one an axis."""
        items = options.several(1 if given is None else given)
        steps = [options.integer(name, each, least=1) for each in items]
        if len(steps) == self.rank + 2:
            return self._spatial(name, steps, 1, given)
        if len(steps) not in (1, self.rank):
            counts = " or ".join(map(str, sorted({1, self.rank, self.rank + 2})))
            refuse(name, f"{counts} integers", given)
        return tuple(steps * (self.rank // len(steps)))

    def padding(self, given: object) -> str | tuple[Sequence[int], ...]:
        """The name of a rule, or what goes before and after each spatial axis."""
        if isinstance(given, tuple):
            pairs = [
                tuple(map(int, each)) for each in options.pairs("padding", given, self.rank + 2)
            ]
            return self._spatial("padding", pairs, (0, 0), given)
        return options.one_of("padding", given, ("SAME", "VALID"))

    def _spatial(self, name: str, items: list[Any], neutral: Any, given: object) -> tuple[Any, ...]:
        batch, *rest = items
        channels = rest.pop(0 if self.channels_first else -1)
        if batch != neutral or channels != neutral:
            refuse(name, f"{neutral} for the batch and for the channels", given)
        return tuple(rest)


@dataclass(frozen=True)
class Slide:
    """`count` windows of `taps` elements along an axis of `size`. The first starts at `-before`."""

    size: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    count: Size
    is_padded: bool

    def index(self, window: Any, tap: Any) -> Any:
        return window * self.stride + tap * self.dilation - self.before

    def taps_inside(self, window: Any) -> Any:
        """How many taps of an undilated window are not padding."""
        if not self.is_padded:
            return self.taps
        start = self.index(window, 0)
        return vd.minimum(start + self.taps, self.size) - vd.maximum(start, 0)


class Windows:
    """The windows over the spatial axes of `x`, whose channels are last."""

    def __init__(
        self,
        x: Tensor,
        taps: Sequence[Size],
        strides: Sequence[int],
        padding: str | Sequence[Sequence[Size]],
        dilations: Sequence[int] | None = None,
        owner: str = "ksize",
    ) -> None:
        """`owner` is the argument that gives `taps`."""
        rank = len(taps)
        self.batch, self.taps = x.shape[: -rank - 1], tuple(taps)
        paddings = [padding] * rank if isinstance(padding, str) else padding
        axes = zip(
            x.shape[-rank - 1 : -1], taps, strides, dilations or [1] * rank, paddings, strict=True
        )
        self.slides = [_slide(*axis, owner) for axis in axes]
        self.shape = (*self.batch, *[slide.count for slide in self.slides])

    def padded(self, x: Tensor, mode: str = "constant", fill: float = 0) -> Tensor:
        """`x` wherever a window reads it."""
        return vd.extend(x, mode, fill) if any(slide.is_padded for slide in self.slides) else x

    def pixel(self, window: Sequence[Any], tap: Sequence[Any]) -> tuple[Any, ...]:
        """The indices of `x`, but for the channel, at a tap of a window in `shape`."""
        split = len(self.batch)
        axes = zip(self.slides, window[split:], tap, strict=True)
        return (*window[:split], *[slide.index(i, k) for slide, i, k in axes])


def _slide(
    size: Size, taps: Size, stride: int, dilation: int, padding: str | Sequence[Size], owner: str
) -> Slide:
    vd.require(taps >= 1, f"`{owner}` must span at least one element of each spatial axis.")
    reach = (taps - 1) * dilation + 1
    if padding == "SAME":
        # The last window starts this far from the end. An odd element of padding goes after.
        left = 1 if stride == 1 else (size - 1) % stride + 1
        is_narrow = isinstance(reach, int) and reach <= 2
        before = 0 if is_narrow else (reach - left) // 2
        before = before if stride <= 2 and isinstance(reach, int) else vd.maximum(before, 0)
        is_padded = not isinstance(reach, int) or reach > 1
        return Slide(size, taps, stride, dilation, before, (size + stride - 1) // stride, is_padded)
    sides: Sequence[Size] = (0, 0) if isinstance(padding, str) else padding
    before, after = sides
    room = size + before + after - reach
    vd.require(room >= 0, f"the window of `{owner}` must fit in `input` with its `padding`.")
    is_padded = not isinstance(before + after, int) or before + after > 0
    return Slide(size, taps, stride, dilation, before, room // stride + 1, is_padded)
