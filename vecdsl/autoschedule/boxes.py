"""Boxes of a stage's indices, with guessed ends: their lengths, middles, tiles and bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from vecdsl.analysis.estimates import Ends
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Stage

# The values that each of a stage's axes takes.
Box: TypeAlias = Mapping[Expr, Ends]
# A tile's length along each variable that is cut, outermost first.
Factors: TypeAlias = Mapping[Expr, int]


def length(ends: Ends) -> int:
    return int(ends[1] - ends[0]) + 1


def hull(footprints: Sequence[Sequence[Ends]]) -> list[Ends]:
    axes = zip(*footprints, strict=True)
    return [(min(low for low, _ in ends), max(high for _, high in ends)) for ends in axes]


def middle(box: Box) -> dict[Expr, int]:
    return {var: int(low + high) // 2 for var, (low, high) in box.items() if var.dtype == INT64}


def tile_of(whole: Box, factors: Factors) -> Box:
    """A tile in the middle."""
    box = dict(whole)
    for var, factor in factors.items():
        first, last = box[var]
        start = first + (length(box[var]) - 1) // factor // 2 * factor
        box[var] = start, min(start + factor - 1, last)
    return box


def box_bytes(stage: Stage, box: Box) -> int:
    return element_bytes(stage) * math.prod(length(box[axis.var]) for axis in stage.axes)


def element_bytes(stage: Stage) -> int:
    return max(dtype.itemsize for dtype in stage.dtypes)
