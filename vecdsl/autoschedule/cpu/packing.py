"""Which sources a register tile reads from a packed copy."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from vecdsl.autoschedule.boxes import Box, hull, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.reaches import LEAST_TURNERS, Reacher
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, ignored
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Stage
from vecdsl.target import Machine

# How often a copy must be loaded, if its source's lanes are adjacent and if they are apart.
_LEAST_REUSE, _LEAST_REUSE_IF_APART, _LEAST_REUSE_AT_ROOT = 4, 1.5, 32
# What it takes to bring a vector of a narrow strip of wide rows into the first cache.
_FETCH, _FEW_STRIPS = 2, 2
# A copy for so few uses is meant to replace gathers, and not terms that are turned in registers.
_DOUBT_OF_FEW_USES = 2
# So many rows at a multiple of this pitch crowd the first cache, and so many strips pay for a copy.
_ROUND_BYTES, _LEAST_COLLIDING, _LEAST_STRIPS = 512, 48, 12
# The memory of a larger temporary is not kept between calls.
_LARGEST_TURNED = 64 << 20
_NARROW_ROW, _LEAST_REUSE_OF_POINTS = 8, 2048


class _Supply(NamedTuple):
    """How the vectors of one read get to the tile, and the time to copy them and to fetch them."""

    read: Read
    is_packed: bool
    is_once: bool
    copying: float
    fetching: float


def packed(
    core: Core, stage: Stage, box: Box, model: Model[Machine], reacher: Reacher, native: int
) -> Core:
    """`core`, which has only its rows unrolled, with its copies and the time that they take."""
    axes = [axis.var for axis in stage.indices if axis.var not in ignored(stage)]
    if core.vector not in axes or core.short or core.flat:
        return core
    supplier = _Supplier(core, stage, box, model, reacher, native)
    supplies = list(filter(None, map(supplier.supply, model.reads_by[stage.name])))
    copies = [each for each in supplies if each.is_packed]
    used = {var for each in copies for var in each.read.variables}
    return replace(
        core,
        packed=tuple(each.read.source for each in copies),
        packed_once=tuple(each.read.source for each in copies if each.is_once),
        sharing=tuple(var for var in axes if copies and var not in used),
        time=sum(each.copying + each.fetching for each in supplies),
        copying=sum(each.copying for each in copies if not each.is_once),
    )


def turned_once(
    core: Core, stage: Stage, model: Model[Machine], reacher: Reacher
) -> tuple[str, ...]:
    """Small arguments whose lanes are apart, and which are read often enough to copy at root.

    No register tile shares their loads, so they must stay close to the first cache, unless their
    rows are as short as a point's, which any choice of lanes reads whole.
    """
    if core.vector is None or core.short or core.flat:
        return ()
    reads: dict[str, list[Read]] = defaultdict(list)
    for read in filter(reacher.moves, model.reads_by[stage.name]):
        reads[read.source].append(read)
    whole, found = model.whole(stage), []
    for name, own in reads.items():
        is_narrow = all(reacher.stride(read, core.vector) <= _NARROW_ROW for read in own)
        is_near = model.size(name) <= 2 * model.target.l1_bytes
        fits = is_near or (is_narrow and model.size(name) <= _LARGEST_TURNED)
        is_small = name not in model.stages and fits
        axes = {at for r in own for at, i in enumerate(r.indices) if core.vector in i.variables}
        is_even = len(axes) == 1 and all(_can_pack(read, core.vector, model) for read in own)
        ranges = {each.var for each in stage.ranges}
        loads = sum(model.evaluations(stage, whole, bool(r.variables & ranges)) for r in own)
        least = _LEAST_REUSE_AT_ROOT if is_near else _LEAST_REUSE_OF_POINTS
        is_reused = loads * model.element_bytes(name) >= least * model.size(name)
        found += [name] * (is_small and is_even and is_reused and all(map(reacher.is_apart, own)))
    return tuple(found)


def turned_by_strips(
    core: Core, stage: Stage, box: Box, model: Model[Machine], reacher: Reacher, native: int
) -> Iterator[Core]:
    """`core` with copies of the strips that its steps or terms would gather again and again."""
    axes, steps, vector = [axis.var for axis in stage.indices], advancing(stage), core.vector
    if stage.step or core.short or core.flat or vector not in model.independent(stage):
        return
    assert vector is not None
    if not (steps or stage.ranges) or any(axes.index(vector) > axes.index(var) for var in steps):
        return
    outer = model.independent(stage) if steps else axes[: axes.index(vector) + 1]
    strip = tile_of(box, {var: core.step(var) for var in outer})
    room = model.target.l2_bytes / 8 if steps else model.target.l1_bytes / 2
    reads: dict[str, list[Read]] = defaultdict(list)
    for read in model.reads_by[stage.name]:
        reads[read.source].append(read)
    found, copied = [], 0.0
    for name, own in reads.items():
        is_given = name != stage.name and not (name in model.stages and model.stages[name].step)
        is_apart = all(reacher.is_apart(r) and _can_pack(r, vector, model) for r in own)
        lanes = {(at, i) for r in own for at, i in enumerate(r.indices) if vector in i.variables}
        if not (is_given and is_apart and len(lanes) == 1):
            continue
        size = math.prod(map(length, hull([model.footprint(read, strip) for read in own])))
        uses = sum(model.evaluations(stage, strip, read.in_terms) for read in own)
        if (
            uses >= (_LEAST_REUSE if steps else 1) * size
            and size * model.element_bytes(name) <= room
        ):
            found.append(name)
            strips = math.prod(length(box[var]) / length(strip[var]) for var in outer)
            copied += size * strips * (1 if uses >= _LEAST_REUSE * size else _DOUBT_OF_FEW_USES)
    if found:
        yield replace(core, packed=tuple(found), time=copied / native * _turning(native))


def turned_for_all(
    cores: Mapping[str, Core], boxes: Mapping[str, Box], model: Model[Machine]
) -> Iterator[tuple[str, int]]:
    """Arguments that several stages of a tile would each turn, with the axis of their lanes."""
    reads: dict[str, list[Read]] = defaultdict(list)
    for read in [r for name in cores for r in model.reads_by[name] if r.source not in model.stages]:
        reads[read.source].append(read)

    def axis_of(read: Read) -> int | None:
        core, vector = cores[read.host], cores[read.host].vector
        if vector is None or core.short or core.flat or read.source in core.packed:
            return None
        is_apart = model.stride_in(read, vector, None) > 1 and _can_pack(read, vector, model)
        is_plain = is_apart and vector in read.indices and not read.is_guarded
        return read.indices.index(vector) if is_plain else None

    for source, own in reads.items():
        if len({read.host for read in own}) < LEAST_TURNERS:
            continue
        axis, *others = {*map(axis_of, own)}
        size = max(model.bytes_read(read, boxes[read.host]) for read in own)
        is_alike = len({tuple(model.footprint(read, boxes[read.host])) for read in own}) == 1
        if axis is not None and not others and is_alike and size <= model.target.l2_bytes / 4:
            yield source, axis


def turned_for_terms(
    core: Core, stage: Stage, model: Model[Machine], layouts: Layouts
) -> Iterator[tuple[str, int]]:
    """Sources whose columns a register tile would go down, with the axis of those columns.

    At a pitch that is a round number, all the lines of a column compete for a few sets of each
    cache, so every strip would fetch them again. A weight's gradient reads the layer's input so.
    """
    if not core.is_contraction or stage.step or advancing(stage):
        return
    whole, reads = model.whole(stage), model.reads_by[stage.name]
    terms = [each.var for each in stage.ranges if length(whole[each.var]) > 1]
    axes = [axis.var for axis in stage.indices if axis.var not in ignored(stage)]
    axes = [var for var in axes if model.is_fixed(stage, var)]
    for read in reads:
        name, own = read.source, [var for var in terms if var in read.indices]
        is_lone = sum(each.source == name for each in reads) == 1 and name not in core.packed
        is_plain = not read.is_guarded and all(index.op == "var" for index in read.indices)
        if not (is_lone and is_plain and own) or core.vector in read.variables:
            continue
        if name in model.per_read or not model.safe.domains[name].is_bounded:
            continue
        pitches = {
            var: model.stride_in(read, var, layouts.get(name)) * model.element_bytes(name)
            for var in own
        }
        var = min(pitches, key=pitches.__getitem__)
        others = math.prod(length(whole[v]) for v in axes if v not in read.variables)
        # Only the number of terms may be a guess, as a batch's is.
        after = read.indices[read.indices.index(var) + 1 :]
        if not all(model.is_fixed(stage, v) for v in after):
            continue
        collides = not pitches[var] % _ROUND_BYTES and length(whole[var]) >= _LEAST_COLLIDING
        is_worth = others >= _LEAST_STRIPS * core.lanes and model.size(name) <= _LARGEST_TURNED
        if collides and is_worth:
            yield name, read.indices.index(var)


def _turning(native: int) -> float:
    """The time to copy one vector whose lanes are apart."""
    return 2 + 2 * math.log2(native)


class _Supplier:
    def __init__(
        self,
        core: Core,
        stage: Stage,
        box: Box,
        model: Model[Machine],
        reacher: Reacher,
        native: int,
    ) -> None:
        assert core.vector is not None
        self._stage, self._box, self._model, self._reacher = stage, box, model, reacher
        self._rows, self._vector = core.unrolled, core.vector
        self._native, self._strips = native, math.ceil(length(box[core.vector]) / core.lanes)
        self._vectors = self._strips * core.lanes / native
        self._axes = {axis.var for axis in stage.indices}.difference(ignored(stage))
        self._ranges = {each.var for each in stage.ranges}

    def supply(self, read: Read) -> _Supply | None:
        box, model, vector = self._box, self._model, self._vector
        is_shared = read.in_terms and read.variables.isdisjoint(self._rows)
        if not is_shared or not _can_pack(read, vector, model):
            return None
        if (is_once := self._is_once(read)) is None:
            return None
        # Along a window, one element serves several terms.
        sliding = self._ranges & next(i for i in read.indices if vector in i.variables).variables
        copied = (read.variables & (self._axes | self._ranges)) - sliding - {vector}
        repeated = (self._axes | self._ranges) - copied - {vector}
        vectors = self._vectors * math.prod(length(box[var]) for var in copied)
        loads, reuse = (
            math.prod(length(each[var]) for var in repeated) / math.prod(self._rows.values())
            for each in (box, model.whole(self._stage) if is_once else box)
        )
        is_apart, size = self._reacher.is_apart(read), model.size(read.source)
        is_narrow = read.source in self._reacher.wishes and length(box[vector]) <= 16 * self._native
        is_wide = self._strips > _FEW_STRIPS and not is_narrow
        # The vectors of an argument may each lie in two cache lines.
        is_askew = read.source not in model.stages and size > model.target.l1_bytes / 2
        wanted = not sliding and (is_wide or is_askew) and reuse >= _LEAST_REUSE * (2 - is_wide)
        wanted |= is_apart and reuse >= _LEAST_REUSE_IF_APART
        copying = wanted * loads / reuse * (_turning(self._native) if is_apart else 2)
        fetches = is_wide * is_once if wanted else loads * (is_wide or is_askew)
        fetching = _FETCH * fetches * (size > model.target.l1_bytes and not sliding)
        return _Supply(read, wanted, is_once, vectors * copying, vectors * fetching)

    def _is_once(self, read: Read) -> bool | None:
        """Whether a copy would be made at root or for each strip, or None if there can be none."""
        stage, model = self._stage, self._model
        is_once = self._serves_every_box(read)
        if (stage.step or advancing(stage)) and not is_once:
            return None
        # A copy holds all that is read of its source, so with two reads it is no mere strip.
        same = [each for each in model.reads_by[stage.name] if each.source == read.source]
        if len(same) == 1:
            return is_once
        is_only = sum(self._vector in each.variables for each in same) == 1
        is_given = read.source not in model.stages
        return True if is_only and is_given and self._reacher.is_apart(read) else None

    def _serves_every_box(self, read: Read) -> bool:
        """Whether each tile or step reads all of a small argument."""
        model, box, steps = self._model, self._box, advancing(self._stage)
        whole, name = model.whole(self._stage), read.source
        is_small = name not in model.stages and model.size(name) <= model.target.l2_bytes / 2
        is_part = box != whole or bool(steps and read.variables.isdisjoint(steps))
        is_part |= self._strips <= _FEW_STRIPS and read.variables & self._axes == {self._vector}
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
