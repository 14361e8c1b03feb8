"""Stages that are computed just before a register tile takes them as its operand."""

from collections.abc import Mapping
from typing import NamedTuple

from vecdsl.autoschedule.boxes import Box, Factors, box_bytes, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.sources import CONTRACTION_BLOCK, most_terms_in_cache
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.stages import Stage
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

_SLIGHTLY_MORE = 1.1


class Operand(NamedTuple):
    """`box` is computed for each block of terms, and perhaps only for the rows of one pass."""

    box: Box
    by_pass: bool


def late_operands(
    stage: Stage, core: Core, factors: Factors, members: Mapping[str, Box], model: Model[Machine]
) -> dict[str, Operand]:
    """The members of a tile that would crowd the second cache, and are needed in parts."""
    ranges, whole, found = [each.var for each in stage.ranges], model.whole(stage), {}
    if not core.is_contraction or stage.step or advancing(stage) or len(ranges) != 1:
        return {}
    tile, (terms,) = tile_of(whole, factors), ranges
    is_blocked = terms not in factors and length(tile[terms]) > most_terms_in_cache(
        stage, core, model
    )
    block = {terms: CONTRACTION_BLOCK} if is_blocked else {}
    if not is_blocked and len(chain := _for_each_pass(stage, core, tile, members, model)) > 1:
        return {name: Operand(box, by_pass=True) for name, box in chain.items()}
    for read in model.reads_by[stage.name]:
        name = read.source
        if name not in members or len(model.reads_of[name]) > 1 or name in core.packed:
            continue
        member, others = model.stages[name], [var for var in whole if var not in read.indices]
        is_plain = is_map(member) and terms in read.indices and not read.is_guarded
        if not is_plain or box_bytes(member, members[name]) <= model.target.l2_bytes / 4:
            continue
        by_pass = all(model.is_fixed(stage, v) and length(tile[v]) <= core.step(v) for v in others)
        rows = {axis.var: core.step(axis.var) for axis in stage.indices if by_pass}
        if (part := tile_of(tile, {**rows, **block})) != tile:
            found[name] = Operand(model.needed(name, {stage.name: part}), by_pass)
    return found


def _for_each_pass(
    stage: Stage, core: Core, tile: Box, members: Mapping[str, Box], model: Model[Machine]
) -> dict[str, Box]:
    """Members that work row by row, as a softmax does, and so can stay in the first cache."""
    rows = {axis.var: core.step(axis.var) for axis in stage.indices}
    boxes = {stage.name: tile_of(tile, rows)}
    passes = box_bytes(stage, tile) / box_bytes(stage, boxes[stage.name])
    # Lanes along a guessed length may take more strips, which would each compute them again.
    if passes <= 1 or core.vector is None or not model.is_fixed(stage, core.vector):
        return {}
    for name, whole in members.items():
        member, readers = model.stages[name], {read.host for read in model.reads_of[name]}
        if not readers <= boxes.keys() or name in core.packed or advancing(member):
            continue
        box, reads = model.needed(name, boxes), model.reads_by[name]
        parts = [(box_bytes(member, box), box_bytes(member, whole))]
        parts += [(model.bytes_read(read, box), model.bytes_read(read, whole)) for read in reads]
        if all(passes * part <= _SLIGHTLY_MORE * once for part, once in parts):
            boxes[name] = box
    del boxes[stage.name]
    size = sum(box_bytes(model.stages[name], members[name]) for name in boxes)
    return boxes if size > model.target.l1_bytes else {}
