"""Producers that are computed inside a reduction's own loop, and so stay in registers."""

import math
from dataclasses import replace
from typing import NamedTuple

from vecdsl.autoschedule.boxes import Box, Factors, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.fusion import Tiling
from vecdsl.autoschedule.cpu.vectors import core_of
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, has_even_ranges, ignored
from vecdsl.lang.stages import Func, Reduce, Stage
from vecdsl.schedule.plan import is_map
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import Machine

# A producer with more terms of its own hides its stores, and needs all the registers for its tile.
_MOST_OWN_TERMS = 64
_LEAST_TERMS, _MOST_ROWS, _MOST_REPEATS = 16, 4, 4
# Fewer vectors of sums than this wait for each other.
_ENOUGH_SUMS = 10


class Feed(NamedTuple):
    """One pass of the reduction's core, `leading`, takes its terms from `box` of a producer."""

    name: str
    box: Box
    core: Core
    leading: Core


def feed_of(
    stage: Stage, core: Core, tiling: Tiling, model: Model[Machine], layouts: Layouts
) -> Feed | None:
    """The member of `tiling` that has an element for each term of `stage`, if it fits the core."""
    whole, layouts = model.whole(stage), {**core.wishes, **layouts}
    if not _is_plain(stage, core) or tiling.partners or stage.ranges[0].var in tiling.factors:
        return None
    needed = {stage.ranges[0].var, core.vector}
    reads = [r for r in model.reads_by[stage.name] if r.in_terms and needed <= {*r.indices}]
    reads = [read for read in reads if read.source in tiling.members]
    # Terms that one pass takes all at once would leave no loop to put the producer in.
    least = max(_LEAST_TERMS, core.step(stage.ranges[0].var) + 1)
    if len(reads) != 1 or length(whole[stage.ranges[0].var]) < least:
        return None
    (read,) = reads
    is_only = len(model.reads_of[read.source]) == 1 and read.source not in tiling.sliding
    is_one_to_one = len({i for i in read.indices if i.op == "var"}) == len(read.indices)
    if not is_only or not is_one_to_one or read.is_guarded:
        return None
    member = model.stages[read.source]
    tile = tile_of(whole, {**tiling.factors, **({tiling.row: 1} if tiling.row else {})})
    repeats = {a.var: length(tile[a.var]) for a in stage.axes if a.var not in read.variables}
    repeats = {var: n for var, n in repeats.items() if n > 1}
    if is_map(member):
        # It was not inlined, since several results read it. They must then share a pass.
        is_few = 1 < math.prod(repeats.values()) <= _MOST_REPEATS
        is_few &= all(model.is_fixed(stage, var) and tile[var] == whole[var] for var in repeats)
        if not is_few or (core.vector in repeats) or not core.unrolled.keys() <= repeats.keys():
            return None
        leading = replace(core, lanes=_lanes_for(repeats, stage, core, model), unrolled=repeats)
        box = _box(read, leading, model)
        own = core_of(member, box, model, layouts)
        is_alike = own.vector is member.axes[read.indices.index(core.vector)].var
        if not is_alike or own.unrolled or own.short or own.flat:
            return None
        # The reduction's copies serve the producer too.
        copies = tuple(name for name in own.packed if name not in core.packed_once)
        return Feed(member.name, box, replace(own, lanes=leading.lanes, packed=copies), leading)
    return None if repeats or core.unrolled else _from_a_tile(read, core, tiling, model, layouts)


def _lanes_for(repeats: Factors, stage: Stage, core: Core, model: Model[Machine]) -> int:
    """The states of all the `repeats` leave half of the registers to the producer."""
    machine, lanes = model.target, core.lanes
    size = math.prod(repeats.values()) * model.element_bytes(stage.name)
    room = machine.vector_registers // 2 * machine.vector_bytes
    while lanes * size > room and not lanes % 2 and lanes > natural_lanes(stage, machine):
        lanes //= 2
    return lanes


def _from_a_tile(
    read: Read, core: Core, tiling: Tiling, model: Model[Machine], layouts: Layouts
) -> Feed | None:
    """The rows of a producer's register tile are the reduction's next terms."""
    stage, member, box = model.stages[read.host], model.stages[read.source], tiling.members
    own = core_of(member, box[member.name], model, layouts)
    terms = math.prod(length(model.whole(member)[each.var]) for each in member.ranges)
    theirs = dict(zip(read.indices, [axis.var for axis in member.axes], strict=True))
    row = theirs[stage.ranges[0].var]
    if not own.is_contraction or advancing(member) or terms > _MOST_OWN_TERMS:
        return None
    if core.vector is None or own.vector is not theirs[core.vector] or row not in own.unrolled:
        return None
    if (
        own.short
        or own.flat
        or own.lanes % core.lanes
        or own.lanes > length(box[member.name][own.vector])
    ):
        return None
    vectors = own.lanes * model.element_bytes(member.name) / model.target.vector_bytes
    rows = min(own.unrolled[row], max(_MOST_ROWS, int(_ENOUGH_SUMS / max(vectors, 2))))
    leading = replace(core, lanes=own.lanes, unrolled={stage.ranges[0].var: rows})
    return Feed(
        member.name, _box(read, leading, model), replace(own, unrolled={row: rows}), leading
    )


def _is_plain(stage: Stage, core: Core) -> bool:
    if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce):
        return False
    is_even = len(stage.ranges) == 1 and has_even_ranges(stage)
    is_special = stage.order or stage.step or ignored(stage)
    is_elaborate = core.short or core.flat or core.sweep or core.spacing or core.is_contraction
    is_elaborate = is_elaborate or core.phases > 1
    return is_even and core.vector is not None and not (is_special or is_elaborate)


def _box(read: Read, leading: Core, model: Model[Machine]) -> Box:
    whole = model.whole(model.stages[read.host])
    return model.needed(
        read.source, {read.host: tile_of(whole, {v: leading.step(v) for v in whole})}
    )
