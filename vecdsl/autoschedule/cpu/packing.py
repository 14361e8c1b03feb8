"""Which sources a register tile reads from a packed copy."""

import math
from dataclasses import replace

from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.reaches import Reacher
from vecdsl.autoschedule.model import Box, Model, Read, advancing, length
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Stage
from vecdsl.target import Machine

# How often a copy must be loaded, if its source's lanes are adjacent and if they are apart.
_LEAST_REUSE, _LEAST_REUSE_IF_APART = 4, 1.5
# What it takes to bring a vector of a narrow strip of wide rows into the first cache.
_FETCH = 2


def packed(
    core: Core, stage: Stage, box: Box, model: Model[Machine], reacher: Reacher, native: int
) -> Core:
    """`core`, which has one unrolled axis, with its copies and the time that they take."""
    ((row, rows),), vector = core.unrolled.items(), core.vector
    axes = [axis.var for axis in stage.indices]
    if vector not in axes or core.short:
        return core
    assert vector is not None
    reads, time, strips = list[Read](), 0.0, math.ceil(length(box[vector]) / core.lanes)
    ranges, once = [each.var for each in stage.ranges], list[str]()
    l1_bytes = model.target.l1_bytes
    for read in model.reads_by[stage.name]:
        if not read.in_terms or row in read.variables or not _can_pack(read, vector, model):
            continue
        is_once = _serves_every_box(read, stage, box, model)
        if (stage.step or advancing(stage)) and not is_once:
            continue
        # A copy holds all that is read of its source, so with two reads it is no mere strip.
        same = [each for each in model.reads_by[stage.name] if each.source == read.source]
        if len(same) > 1:
            is_only = sum(vector in each.variables for each in same) == 1
            if not (is_only and reacher.is_apart(read)) or read.source in model.stages:
                continue
            is_once = True
        # Along a window, one element serves several terms.
        moving = [index for index in read.indices if vector in index.variables]
        sliding = [var for var in ranges if var in moving[0].variables]
        unused = [var for var in (*axes, *ranges) if var not in read.variables]
        loads, reuse = (
            math.prod(length(each[var]) for var in (*unused, *sliding)) / rows
            for each in (box, model.whole(stage) if is_once else box)
        )
        copied = read.variables.intersection((*axes, *ranges)) - {vector, *sliding}
        vectors = strips * core.lanes / native * math.prod(length(box[var]) for var in copied)
        is_wide = strips > 2 and (
            read.source not in reacher.wishes or length(box[vector]) > 16 * native
        )
        # The vectors of an argument may each lie in two cache lines.
        is_askew = read.source not in model.stages and model.size(read.source) > l1_bytes / 2
        wanted = not sliding and (is_wide or is_askew) and reuse >= _LEAST_REUSE * (2 - is_wide)
        wanted |= reacher.is_apart(read) and reuse >= _LEAST_REUSE_IF_APART
        if wanted:
            reads.append(read)
            once += [read.source] * is_once
            time += vectors * loads / reuse * (2 + 2 * math.log2(native) * reacher.is_apart(read))
        if model.size(read.source) > l1_bytes and not sliding:
            fetches = is_wide * is_once if wanted else loads * (is_wide or is_askew)
            time += vectors * fetches * _FETCH
    used = {var for read in reads for var in read.variables}
    sharing = tuple(var for var in axes if reads and var not in used)
    sources = tuple(read.source for read in reads)
    return replace(core, packed=sources, packed_once=tuple(once), sharing=sharing, time=time)


def _serves_every_box(read: Read, stage: Stage, box: Box, model: Model[Machine]) -> bool:
    """Whether each tile or step reads all of a small argument, which is then best copied once."""
    whole, name = model.whole(stage), read.source
    is_small = name not in model.stages and model.size(name) <= model.target.l2_bytes / 2
    is_part = box != whole or bool(advancing(stage) and read.variables.isdisjoint(advancing(stage)))
    return is_small and is_part and model.footprint(read, box) == model.footprint(read, whole)


def _can_pack(read: Read, vector: Expr, model: Model[Machine]) -> bool:
    """Whether the lanes would be adjacent in a copy."""
    moving = [at for at, index in enumerate(read.indices) if vector in index.variables]
    if len(moving) != 1 or any(index.reads for index in read.indices):
        return False
    index = read.indices[moving[0]]
    is_even = index is vector or (
        index.op in ("add", "sub") and model.slope(read, index, vector) == 1
    )
    return is_even and model.safe.domains[read.source].is_bounded
