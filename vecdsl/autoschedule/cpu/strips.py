"""What narrow tiles do for windows: rows stay in the first cache, but their edges cost more."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.boxes import Box, hull, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.model import Model, Read
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Stage
from vecdsl.target import Machine

# A lower window loses more in short runs of memory than it gains.
_LEAST_HEIGHT = 5
# What the second cache delivers to a window, and the share of the first that its rows may take.
_BYTES_PER_CYCLE, _ROOM = 32, 1
# In cycles: each term of a sum at the ends of a row, unless their place is known when compiling.
_TERM_AT_EDGES = 250


class Window(NamedTuple):
    """One `row` of a stage takes `height` rows of a source, and one `column` of each at a time."""

    row: Expr
    column: Expr
    height: int


def windows_of(model: Model[Machine], name: str) -> dict[str, Window]:
    """By source, those that are tall."""
    stage, found = model.stages[name], defaultdict[str, list[list[Ends]]](list)
    if len(plane := plane_of(stage, model)) < 2:
        return {}
    row, column = plane[-2:]
    box = tile_of(model.whole(stage), {row: 1})
    for read in model.reads_by[name]:
        used = [index.variables for index in read.indices[-2:] if not index.reads]
        if len(used) == 2 and row in used[0] and column in used[1] and read.source != name:
            found[read.source].append(model.footprint(read, box))
    heights = {source: length(hull(each)[-2]) for source, each in found.items()}
    if not stage.ranges:
        # A map may take rows that are far apart, and none between.
        heights = {source: min(n, len(found[source])) for source, n in heights.items()}
    return {source: Window(row, column, n) for source, n in heights.items() if n >= _LEAST_HEIGHT}


def plane_of(stage: Stage, model: Model[Machine]) -> list[Expr]:
    """A stage's long axes, or its ranges if it has one result."""
    whole = model.whole(stage)
    axes = [axis.var for axis in stage.indices if length(whole[axis.var]) > 1]
    return axes or [each.var for each in stage.ranges]


def gain_of_nearness(
    boxes: Mapping[str, Box], cores: Mapping[str, Core], by_rows: bool, model: Model[Machine]
) -> float:
    """In cycles, for stages whose tiles are `boxes`. If `by_rows`, they share the cache."""
    sizes, gains = dict[tuple[str, str], int](), dict[str, float]()
    for name, core in cores.items():
        stage = model.stages[name]
        for source, (row, column, height) in model.remembered(windows_of, name).items():
            size, rows = model.element_bytes(source), core.step(row)
            if model.stages.get(source) and len(model.stages[source].dtypes) > 1:
                size = model.dtype(source).itemsize
            held = height + rows - 1
            sizes[name, source] = held * size * length(boxes[name][column])
            points = math.prod(length(model.whole(stage)[var]) for var in plane_of(stage, model))
            tall = length(boxes[name][row])
            again = max(held / rows - (tall + height - 1) / tall, 0)
            again *= size * points / _BYTES_PER_CYCLE
            gains[name] = gains.get(name, 0) + again
    room = _ROOM * model.target.l1_bytes
    return sum(
        gain
        for name, gain in gains.items()
        if sum(size for (host, _), size in sizes.items() if by_rows or host == name) <= room
    )


def cost_of_edges(boxes: Mapping[str, Box], model: Model[Machine]) -> float:
    """In cycles, for sums whose tiles cut rows that are padded. Readers come first in `boxes`."""
    cycles, padded = 0.0, set[str]()
    for name, box in boxes.items():
        stage, reads = model.stages[name], model.reads_by[name]
        own = {read.source for read in reads if _has_edges(read)}
        if stage.ranges and len(stage.indices) > 1 and (own or name in padded):
            whole, column = model.whole(stage), stage.indices[-1].var
            if length(box[column]) < length(whole[column]):
                terms = model.evaluations(stage, whole, True) / length(whole[column])
                cycles += _TERM_AT_EDGES * terms
        padded |= {read.source for read in reads} if name in padded else own
    return cycles


def _has_edges(read: Read) -> bool:
    """Whether a window along a row is clamped, mirrored or guarded."""
    if not read.indices or (last := read.indices[-1]).reads or last.op == "var":
        return False
    is_bent = any(each.op in ("min", "max", "select") and each.variables for each in walk([last]))
    return is_bent or not read.in_guard.isdisjoint(last.variables)
