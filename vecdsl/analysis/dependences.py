"""In which directions a recurrence reads itself, directly or through the stages in its body."""

import itertools
import math
from collections.abc import Container, Iterator, Sized
from dataclasses import dataclass, replace
from typing import TypeAlias

from vecdsl.analysis import sites
from vecdsl.analysis.accesses import step_axes
from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.scope import Scope
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, accesses, indices_of
from vecdsl.lang.stages import Func, Range, Reduce, Stage

Bounds: TypeAlias = tuple[float, float]
# For each axis of the recurrence and each of a reader, bounds on the index read minus that axis.
Offsets: TypeAlias = tuple[tuple[Bounds, ...], ...]

_ANY: Bounds = (-math.inf, math.inf)
_MOST_OFFSETS = 32


@dataclass(frozen=True)
class Dependence:
    """An element needs another, from which it lies in the direction `signs` on each axis.

    The signs follow the loops, which run backwards on a reversed axis. `access` is where the
    recurrence makes the read, of itself or of a stage in its body, in that `part` of it. It goes
    back at most `reach` steps along the first axis of the recurrence's order.
    """

    signs: tuple[int, ...]
    access: Expr
    part: sites.Part
    reach: float


def dependences(recurrence: Func, safe: SafeAlgorithm) -> list[Dependence]:
    order = recurrence.order
    assert order is not None
    rank = len(recurrence.axes)
    itself = tuple(tuple((0, 0) if a == b else _ANY for b in range(rank)) for a in range(rank))
    reached: dict[str, list[Offsets]] = {recurrence.name: [itself]}
    for stage in safe.algorithm.stages:
        if stage is not recurrence and step_axes(stage, recurrence) is not None:
            found = list(dict.fromkeys(offsets for offsets, _, _ in _reads(stage, reached, safe)))
            reached[stage.name] = found if len(found) <= _MOST_OFFSETS else [_hull(found)]

    result: dict[tuple[object, ...], Dependence] = {}
    for offsets, access, part in _reads(recurrence, reached, safe):
        low, high = offsets[order.over[0]][order.over[0]]
        reach = high if order.reverse else -low
        backwards = order.over if order.reverse else ()
        choices = [_signs(offsets[axis][axis], axis in backwards) for axis in range(rank)]
        for signs in itertools.product(*choices):
            # A read of an element that is not earlier is an error, so no schedule need honour it.
            if next((signs[axis] for axis in order.over if signs[axis]), 0) > 0:
                key = signs, part, access.attr[0] == recurrence.name
                known = result.setdefault(key, Dependence(signs, access, part, reach))
                result[key] = replace(known, reach=max(known.reach, reach))
    return list(result.values())


def free_axes(recurrence: Func, found: list[Dependence]) -> list[int]:
    """The axes along which the elements of a recurrence are independent."""
    assert recurrence.order is not None
    others = [axis for axis in range(len(recurrence.axes)) if axis not in recurrence.order.over]
    captured = [axis for axis in others if recurrence.axes[axis].extent is None]
    return [axis for axis in others if axis in captured or not any(d.signs[axis] for d in found)]


def resuming_axis(stage: Stage, free: Sized) -> int | None:
    """For a recurrence that can stop at any step and go on later, the axis of its steps.

    `free` are its free axes.
    """
    if not isinstance(stage, Func) or not stage.order or stage.order.reverse or stage.step:
        return None
    return stage.order.over[0] if len(free) == len(stage.axes) - 1 else None


def stepping_range(recurrence: Func, unfinished: Container[str]) -> Range | None:
    """The range whose variable is the step at which the terms read the recurrence, as in a solve.

    `unfinished` are the recurrence and whatever is computed from it in its steps.
    """
    order = recurrence.order
    if order is None or len(order.over) > 1 or not isinstance(recurrence.reduction, Reduce):
        return None
    reads = [each for each in accesses(sites.terms(recurrence)) if each.attr[0] in unfinished]
    if any(each.attr[0] != recurrence.name for each in reads):
        return None
    steps = {indices_of(each)[order.over[0]] for each in reads}
    return next((each for each in recurrence.ranges if steps == {each.var}), None)


def _signs(offset: Bounds, backwards: bool) -> list[int]:
    low, high = offset
    signs = [sign for sign, may in ((1, low < 0), (0, low <= 0 <= high), (-1, high > 0)) if may]
    return [-sign for sign in signs] if backwards else signs


def _reads(
    stage: Stage, reached: dict[str, list[Offsets]], safe: SafeAlgorithm
) -> Iterator[tuple[Offsets, Expr, sites.Part]]:
    outer, inner = sites.scopes(stage, safe.domains[stage.name], safe.sizes)
    for part, scope in zip(sites.PARTS, (outer, outer, inner), strict=True):
        for access in accesses(part(stage)):
            if access.attr[0] in reached:
                indices = indices_of(access)
                steps = [[_offset(i, axis.var, scope) for i in indices] for axis in stage.axes]
                for offsets in reached[access.attr[0]]:
                    chained = tuple(tuple(_chained(row, step) for step in steps) for row in offsets)
                    yield chained, access, part


def _offset(index: Expr, variable: Expr, scope: Scope) -> Bounds:
    if index is variable:
        return 0, 0
    if not index.dtype == variable.dtype == INT64:
        return _ANY
    difference = scope.term(index) - scope.term(variable)
    low, high = scope.facts.least(difference), scope.facts.most(difference)
    return (low, high) if low <= high else _ANY


def _chained(first: tuple[Bounds, ...], second: list[Bounds]) -> Bounds:
    pairs = list(zip(first, second, strict=True))
    return (
        max((a[0] + b[0] for a, b in pairs), default=-math.inf),
        min((a[1] + b[1] for a, b in pairs), default=math.inf),
    )


def _hull(many: list[Offsets]) -> Offsets:
    def widest(*bounds: Bounds) -> Bounds:
        return min(low for low, _ in bounds), max(high for _, high in bounds)

    return tuple(tuple(map(widest, *rows)) for rows in zip(*many, strict=True))
