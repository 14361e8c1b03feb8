"""Cores and tiles as a tuner has set them, starting from those that the model chose."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vecdsl.autoschedule.boxes import Box, Factors, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing, ignored
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.stages import Func, Reduce, Stage, is_open_ended
from vecdsl.schedule.widths import MOST_LANES
from vecdsl.target import Machine

_NONE, _WHOLE = "(none)", "whole"
_VECTORS, _AREAS, _TERMS = (1, 2, 3, 4, 5, 8), (4, 2, 6, 8, 12, 16, 24), (1, 2, 4, 8)
_MOST_TILE_LENGTHS = 10


def steered_cores(
    cores: list[Core], stage: Stage, box: Box, model: Model[Machine], native: int
) -> list[Core]:
    """`cores` has one for each choice of lanes, and `native` lanes make one vector."""
    labelled = {_NONE: next(core for core in cores if core.vector is None)}
    labelled |= {_label(core): core for core in cores}
    if label := model.pick(stage, "lanes", list(labelled)):
        cores = [labelled[label]]
    cores = [_wide(core, stage, model, native) for core in cores]
    cores = [_unrolled(core, stage, box, model, native) for core in cores]
    return [_packed(core, stage, model) for core in cores]


def steered_factors(factors: Factors, stage: Stage, core: Core, model: Model[Machine]) -> Factors:
    """The lengths of a tile, in the order of the loops over tiles."""
    whole, ranges = model.whole(stage), [each.var for each in stage.ranges]
    axes = [var for var in model.independent(stage) if var not in ignored(stage)]
    variables = axes if factors.keys().isdisjoint(ranges) else ranges
    found = dict(factors)
    for var in variables:
        options: list[str | int] = [_WHOLE, *_lengths(length(whole[var]))]
        picked = model.pick(stage, f"tile {var.attr}", options) if len(options) > 1 else None
        if isinstance(picked, int):
            found[var] = math.ceil(picked / core.span(var)) * core.span(var)
        elif picked:
            found.pop(var, None)
    order = (
        list(factors) if found.keys() == factors.keys() else [v for v in variables if v in found]
    )
    if len(variables) > 1 and model.pick(stage, "last tiles outermost", NO_YES):
        order.reverse()
    return {var: found[var] for var in order}


def _lengths(extent: int) -> list[int]:
    powers = [1 << n for n in range((extent - 1).bit_length())]
    return powers[:: -math.ceil(len(powers) / _MOST_TILE_LENGTHS) or 1][::-1]


def _label(core: Core) -> str:
    return " ".join(var.attr for var in (*core.flat, core.vector, *core.short) if var) or _NONE


def _wide(core: Core, stage: Stage, model: Model[Machine], native: int) -> Core:
    """A register tile that changes its width keeps its area."""
    count = model.pick(stage, "vectors", _VECTORS)
    if not count or core.vector is None or core.short or count * native > MOST_LANES:
        return core
    lanes, unrolled = count * native, dict(core.unrolled)
    if core.is_contraction:
        row = next(iter(unrolled))
        unrolled[row] = max(unrolled[row] * core.lanes // lanes, 1)
    return replace(core, lanes=lanes, unrolled=unrolled, sweep=core.sweep // lanes * lanes)


def _unrolled(core: Core, stage: Stage, box: Box, model: Model[Machine], native: int) -> Core:
    if is_open_ended(stage):
        return core
    ranges, fixed = [each.var for each in stage.ranges], (*advancing(stage), *ignored(stage))
    rows = {var: n for var, n in core.unrolled.items() if var not in ranges}
    terms = {var: n for var, n in core.unrolled.items() if var in ranges}
    taken = (core.vector, *core.short, *core.flat)
    axes = [a.var for a in stage.indices if a.var not in fixed and a.var.dtype == INT64]
    if named := {var.attr: var for var in axes if length(box[var]) > 1}:
        name = model.pick(stage, "unroll", [_NONE, *named])
        if name == _NONE:
            rows = {}
        elif name:
            # An axis that has been given the lanes hands its copies to another.
            free = [var for var in (named[name], *reversed(named.values())) if var not in taken]
            rows = dict.fromkeys(free[:1], max(rows.values(), default=_AREAS[0]))
        if area := model.pick(stage, "vectors unrolled", _AREAS):
            copies = max(area // math.ceil(core.lanes / native), 1)
            rows = {var: min(copies, length(box[var])) for var in rows}
    if ranges and (count := model.pick(stage, "terms at once", _TERMS)) and ranges[-1] not in taken:
        terms = {**terms, ranges[-1]: min(count, length(box[ranges[-1]]))}
    unrolled = {var: n for var, n in {**rows, **terms}.items() if n > 1}
    if rows.keys() & unrolled.keys() == core.unrolled.keys() - {*ranges}:
        return replace(core, unrolled=unrolled)
    moving = _moving(core, stage, model)
    is_contraction = isinstance(stage, Func) and isinstance(stage.reduction, Reduce)
    is_contraction &= core.vector in axes and bool(rows.keys() & unrolled.keys())
    is_contraction &= all(read.variables.isdisjoint(rows) for read in moving)
    core = replace(core, unrolled=unrolled, is_contraction=is_contraction)
    return _with_copies(core, core.packed, core.packed_once, stage, model)


def _packed(core: Core, stage: Stage, model: Model[Machine]) -> Core:
    packed, once = set(core.packed), set(core.packed_once)
    moving = {read.source for read in _moving(core, stage, model)}
    for source in _sources(model.reads_by[stage.name], stage, model):
        picked = model.pick(stage, f"pack {source}", ("no", "by strips", "once"))
        if picked and source in moving:
            packed = packed - {source} if picked == "no" else packed | {source}
            once = once | {source} if picked == "once" else once - {source}
    if (packed, once) == (set(core.packed), set(core.packed_once)):
        return core
    return _with_copies(core, sorted(packed), sorted(once), stage, model)


def _with_copies(
    core: Core, packed: Sequence[str], once: Sequence[str], stage: Stage, model: Model[Machine]
) -> Core:
    used = {v for r in _moving(core, stage, model) if r.source in packed for v in r.variables}
    axes = [axis.var for axis in stage.indices if axis.var not in ignored(stage)]
    sharing = tuple(var for var in axes if packed and var not in used)
    return replace(core, packed=tuple(packed), packed_once=tuple(once), sharing=sharing)


def _sources(reads: Iterable[Read], stage: Stage, model: Model[Machine]) -> list[str]:
    """What the terms read again for several elements, and could be copied."""
    axes = {axis.var for axis in stage.indices}
    again = [r for r in reads if r.in_terms and r.variables & axes and not axes <= r.variables]
    names = dict.fromkeys(r.source for r in again if not any(i.reads for i in r.indices))
    return [name for name in names if name != stage.name and model.safe.domains[name].is_bounded]


def _moving(core: Core, stage: Stage, model: Model[Machine]) -> list[Read]:
    return [r for r in model.reads_by[stage.name] if r.in_terms and core.vector in r.variables]
