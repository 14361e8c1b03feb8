"""Reductions of short rows, which take several rows at once, and the tiles that suit them."""

import math
from collections import defaultdict
from collections.abc import Mapping

from vecdsl.autoschedule.boxes import Box, Factors, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.traits import advancing, has_even_ranges
from vecdsl.lang.stages import Func, Reduce, Stage
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import Machine

# Beside more vectors of terms, or more operations, it does not show how a row's lanes are combined.
_MOST_VECTORS, _MOST_COST = 10, 64
# Shorter rows are better turned into lanes.
_LEAST_VECTORS = 1
# A tile has a multiple of so many rows.
_ROWS = 16
# What the second cache gives to the first in a cycle, beyond what the arithmetic hides.
_BYTES_PER_CYCLE = 32


def has_short_rows(stage: Stage, model: Model[Machine]) -> bool:
    return model.remembered(_has_short_rows, stage.name)


def _has_short_rows(model: Model[Machine], name: str) -> bool:
    stage = model.stages[name]
    if not (isinstance(stage, Func) and isinstance(stage.reduction, Reduce)) or advancing(stage):
        return False
    ranges, whole = [each.var for each in stage.ranges], model.whole(stage)
    if not (has_even_ranges(stage) and all(model.is_fixed(stage, var) for var in ranges)):
        return False
    terms = math.prod(length(whole[var]) for var in ranges)
    vectors = terms / natural_lanes(stage, model.target)
    is_cheap = math.ceil(vectors) * model.cost(stage.name, True) <= _MOST_COST
    return _LEAST_VECTORS <= vectors <= _MOST_VECTORS and is_cheap


def in_whole_passes(factors: Factors, stage: Stage, core: Core, model: Model[Machine]) -> Factors:
    """Tiles of whole rows get a number of them that leaves their reductions none over."""
    if not factors or not stage.axes:
        return factors
    *_, (var, rows) = factors.items()
    is_a_row = var in [axis.var for axis in stage.axes[:-1]] and rows >= _ROWS * 3 / 4
    is_cut = rows < length(model.whole(stage)[var])
    step = math.lcm(_ROWS, core.span(var))
    return {**factors, var: max(round(rows / step), 1) * step} if is_a_row and is_cut else factors


def cost_of_passes(boxes: Mapping[str, Box], model: Model[Machine]) -> float:
    """Stages that each go through the same part of a large array may not find it near."""
    parts = defaultdict[str, dict[str, int]](dict)
    for name, box in boxes.items():
        stage = model.stages[name]
        for read in model.reads_by[name]:
            size = model.size(read.source)
            loads = model.evaluations(stage, model.whole(stage), read.in_terms)
            is_once = loads * model.element_bytes(read.source) == size
            if is_once and read.source not in boxes and size > model.target.l2_bytes:
                parts[read.source][name] = model.bytes_read(read, box)
    if sum(max(each.values()) for each in parts.values()) <= model.target.l1_bytes / 2:
        return 0
    again = sum(model.size(source) * (len(each) - 1) for source, each in parts.items())
    return again / _BYTES_PER_CYCLE
