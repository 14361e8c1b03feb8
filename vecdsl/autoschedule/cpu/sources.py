"""How a reduction's core goes through sources that are too large for the second cache."""

import math

from vecdsl.autoschedule.boxes import Box, Factors, box_bytes, element_bytes, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, ignored
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Scatter, Stage
from vecdsl.target import Machine

# A contraction adds at most this many terms in a row.
CONTRACTION_BLOCK = 1024
# Memory is fetched ahead along only so many rows at once, if they are this far apart.
STREAMS, FAR_BYTES = 16, 512
_MANY_USES = 256


def most_terms_in_cache(stage: Stage, core: Core, model: Model[Machine]) -> int:
    """Of one strip of a contraction, so that the next rows find them there."""
    return model.target.l2_bytes // 2 // (core.lanes * element_bytes(stage))


def large_reads(stage: Stage, model: Model[Machine]) -> list[Read]:
    """Of a reduction's terms."""
    reads = [read for read in model.reads_by[stage.name] if read.in_terms]
    return [read for read in reads if model.size(read.source) > model.target.l2_bytes / 2]


def uses_of(read: Read, model: Model[Machine]) -> float:
    """In how many of a reduction's terms each element of the source takes part."""
    stage, name = model.stages[read.host], read.source
    terms = model.evaluations(stage, model.whole(stage), True)
    repeats = math.prod(length(model.whole(stage)[var]) for var in ignored(stage))
    return terms / repeats * model.element_bytes(name) / model.size(name)


def is_a_far_operand(read: Read, model: Model[Machine]) -> bool:
    """Whether terms take it from beyond the second cache, and use it too little to hide that."""
    is_far = read.in_terms and model.size(read.source) > 2 * model.target.l2_bytes
    return is_far and uses_of(read, model) <= _MANY_USES


def batch_of(stage: Stage, core: Core, model: Model[Machine]) -> list[Expr]:
    """The axes outside a reduction's core whose items have large sources all to themselves."""
    large = large_reads(stage, model)
    return [
        axis.var
        for axis in stage.indices
        if large and not core.spans(axis.var) and is_outermost(axis.var, large, stage, model)
    ]


def is_outermost(var: Expr, reads: list[Read], stage: Stage, model: Model[Machine]) -> bool:
    """Whether each read moves further along `var` than along any of the reduction's ranges."""
    return all(
        model.stride_in(read, var, None) > model.stride_in(read, each.var, None)
        for read in reads
        for each in stage.ranges
    )


def is_a_windows_side(var: Expr, stage: Stage, model: Model[Machine]) -> bool:
    """Whether blocks of the range `var` would each read nearly all of a large source."""
    whole, axes = model.whole(stage), {axis.var for axis in stage.indices}
    indices = [i for read in large_reads(stage, model) for i in read.indices if var in i.variables]
    return any(length(whole[v]) > length(whole[var]) for i in indices for v in i.variables & axes)


def rereads(stage: Stage, core: Core, model: Model[Machine]) -> bool:
    """Whether several passes of a reduction's core go through the same terms of a large array."""
    if isinstance(stage, Scatter) or ignored(stage):
        return False
    if core.is_contraction:
        return True
    whole = model.whole(stage)
    passed = {axis.var for axis in stage.axes if length(whole[axis.var]) > core.span(axis.var)}
    given = [read for read in large_reads(stage, model) if read.source not in model.stages]
    return any(not passed <= read.variables for read in given)


def crosses_far_rows(
    stage: Stage, core: Core, box: Box, factors: Factors, model: Model[Machine]
) -> bool:
    """Whether a register tile with few rows would take narrow strips down a large array.

    All the strips then take a few of its rows, before any takes the next. Those blocks are added
    in a row, so there may be no more of them than there are terms in an ordinary block.
    """
    cache, ranges = model.target.l2_bytes, [each.var for each in stage.ranges]
    if not core.is_contraction or core.vector is None or stage.step or advancing(stage):
        return False
    is_short = math.prod(length(box[var]) for var in ranges) <= STREAMS * CONTRACTION_BLOCK
    is_known = all(model.is_fixed(stage, var) for var in ranges)
    columns = tile_of(box, {var: n for var, n in factors.items() if var is core.vector})
    if not is_short or not is_known or box_bytes(stage, columns) > cache / 2:
        return False
    return any(
        read.in_terms
        and read.source not in core.packed
        and model.bytes_read(read, box) > 2 * cache
        and model.stride_in(read, core.vector, None) == 1
        and all(
            model.stride_in(read, var, None) * model.element_bytes(read.source) >= FAR_BYTES
            for var in ranges
        )
        for read in model.reads_by[stage.name]
    )
