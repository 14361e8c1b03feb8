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


def packed(
    core: Core, stage: Stage, box: Box, model: Model[Machine], reacher: Reacher, native: int
) -> Core:
    """`core`, which has one unrolled axis, with its copies and the time that they take."""
    ((row, rows),), vector = core.unrolled.items(), core.vector
    axes = [axis.var for axis in stage.indices]
    if vector not in axes or core.short or stage.step or advancing(stage):
        return core
    assert vector is not None
    reads, time, strips = list[Read](), 0.0, math.ceil(length(box[vector]) / core.lanes)
    for read in model.reads_by[stage.name]:
        if not read.in_terms or row in read.variables or not _can_pack(read, vector, model):
            continue
        others = [var for var in axes if var in read.variables and var is not vector]
        ranges = [each.var for each in stage.ranges]
        # Along a window, one element serves several terms.
        sliding = [
            v for i in read.indices if vector in i.variables for v in ranges if v in i.variables
        ]
        unused = [v for v in (*axes, *ranges) if v not in read.variables]
        reuse = math.prod(length(box[var]) for var in (*unused, *sliding)) / rows
        if reacher.is_apart(read):
            wanted = reuse >= _LEAST_REUSE_IF_APART
        else:
            wanted = reuse >= _LEAST_REUSE and strips > 2 and not sliding
            wanted &= read.source not in reacher.wishes or length(box[vector]) > 16 * native
        if wanted:
            reads.append(read)
            copied = [var for var in (*others, *ranges) if var in read.variables - {*sliding}]
            vectors = strips * core.lanes / native * math.prod(length(box[var]) for var in copied)
            time += vectors * (2 + math.log2(native) * reacher.is_apart(read))
    used = {var for read in reads for var in read.variables}
    sharing = tuple(var for var in axes if reads and var not in used)
    return replace(core, packed=tuple(read.source for read in reads), sharing=sharing, time=time)


def _can_pack(read: Read, vector: Expr, model: Model[Machine]) -> bool:
    """A copy holds all that is read of its source, so it must be the one read of it."""
    moving = [index for index in read.indices if vector in index.variables]
    is_even = all(index is vector or index.op in ("add", "sub") for index in moving)
    return (
        len(moving) == 1
        and is_even
        and sum(other.source == read.source for other in model.reads_by[read.host]) == 1
        and not any(index.reads for index in read.indices)
        and model.safe.domains[read.source].is_bounded
    )
