"""What narrow tiles do for windows: rows stay in the first cache, but their edges cost more."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from vecdsl.autoschedule.boxes import Box, hull, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.model import Model, Read
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Stage
from vecdsl.target import Machine

# A lower window loses more in short runs of memory than it gains.
_LEAST_HEIGHT = 5
# What the second cache delivers to a window.
_BYTES_PER_CYCLE = 32
# The share of the first cache that is left for windows, beside the other rows of a tile's stages.
_ROOM = 0.65
# In cycles: each term of a sum at the ends of a row, unless their place is known when compiling.
_TERM_AT_EDGES = 250


class Window(NamedTuple):
    """One `row` of a stage takes `height` rows of a source, of which `stride` are new."""

    row: Expr
    column: Expr
    height: int
    stride: float


def windows_of(model: Model[Machine], name: str) -> dict[str, Window]:
    """By source, those that are tall beside their stride."""
    stage, reads, found = model.stages[name], defaultdict[str, list[Read]](list), {}
    if len(plane := plane_of(stage, model)) < 2:
        return {}
    row, column = plane[-2:]
    box = tile_of(model.whole(stage), {row: 1})
    for read in model.reads_by[name]:
        used = [index.variables for index in read.indices[-2:] if not index.reads]
        if len(used) == 2 and row in used[0] and column in used[1] and read.source != name:
            reads[read.source].append(read)
    for source, own in reads.items():
        height = length(hull([model.footprint(read, box) for read in own])[-2])
        # A map may take rows that are far apart, and none between.
        height = height if stage.ranges else min(height, len({r.indices[-2] for r in own}))
        if height >= _LEAST_HEIGHT:
            stride = model.slope(own[0], own[0].indices[-2], row)
            found[source] = Window(row, column, height, stride)
    return {source: w for source, w in found.items() if w.height >= _LEAST_HEIGHT * w.stride}


def plane_of(stage: Stage, model: Model[Machine]) -> list[Expr]:
    """A stage's long axes, or its ranges if it has one result."""
    whole = model.whole(stage)
    axes = [axis.var for axis in stage.indices if length(whole[axis.var]) > 1]
    return axes or [each.var for each in stage.ranges]


def gain_of_nearness(
    boxes: Mapping[str, Box], cores: Mapping[str, Core], by_rows: bool, model: Model[Machine]
) -> float:
    """In cycles, for stages whose tiles are `boxes`. If `by_rows`, they share the cache."""
    sizes, gains = defaultdict[str, float](float), defaultdict[str, float](float)
    for name, core in cores.items():
        stage, box = model.stages[name], boxes[name]
        points = math.prod(length(model.whole(stage)[var]) for var in plane_of(stage, model))
        for source, (row, column, height, stride) in model.remembered(windows_of, name).items():
            # A joined source's components each have a reader, as a rule.
            size, rows, overlap = model.dtype(source).itemsize, core.step(row), height - stride
            sizes[name] += (rows * stride + overlap) * size * length(box[column])
            again = overlap * max(1 / rows - 1 / length(box[row]), 0)
            gains[name] += again * size * points / _BYTES_PER_CYCLE
    if by_rows:
        return sum(gains.values()) * (sum(sizes.values()) <= _ROOM * model.target.l1_bytes)
    return sum(gain for name, gain in gains.items() if sizes[name] <= model.target.l1_bytes)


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
