"""The innermost loops of a stage: which one has lanes, and what is kept in registers."""

import math
from dataclasses import dataclass, field

from vecdsl.autoschedule.cpu.recurrences import can_defer
from vecdsl.autoschedule.model import (
    Box,
    Model,
    Read,
    advancing,
    ignored,
    length,
)
from vecdsl.lang.dtypes import INT64, widened
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import (
    Func,
    Reduce,
    Scatter,
    Stage,
    expressions,
    is_open_ended,
)
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import Machine

# Costs in simple vector instructions: for each lane of a gather and of a scatter's update, and to
# add up a vector's lanes.
_GATHER, _UPDATE, _HORIZONTAL = 2.5, 12, 12
# A scalar chain of dependent additions runs at a fraction of the machine's rate.
_LATENCY = 3
_SHORT_STRIDE, _SHORT_AXIS, _FEW_TERMS = 4, 4, 32
_MOST_VECTORS, _MOST_ROWS = 4, 12
_COST_PER_VECTOR, _MOST_AT_ONCE, _MOST_INTERLEAVED_COST = 8, 8, 1024
_SWEEP_BYTES, _LEAST_TERMS_TO_SWEEP, _LEAST_REUSE_TO_PACK = 8 << 10, 64, 4


@dataclass(frozen=True)
class Core:
    """`lanes` of the variable `vector`, inside `unrolled` copies along other variables.

    With a `sweep`, that many elements along `vector` lie inside the reduction's loops, so that
    memory is read in rows. The sources in `packed` are copied once for each strip of lanes,
    and a copy serves all of the axes in `sharing`.
    """

    vector: Expr | None = None
    lanes: int = 1
    unrolled: dict[Expr, int] = field(default_factory=dict)
    sweep: int = 0
    packed: tuple[str, ...] = ()
    sharing: tuple[Expr, ...] = ()
    is_contraction: bool = False

    def step(self, var: Expr) -> int:
        """How many elements along `var` one pass of the core covers."""
        return self.lanes if var is self.vector else self.unrolled.get(var, 1)

    def spans(self, var: Expr) -> bool:
        return var is self.vector or var in self.unrolled

    def span(self, var: Expr) -> int:
        """How many elements along `var` lie inside the reduction's loops."""
        return max(self.step(var), self.sweep * (var is self.vector))


def core_of(stage: Stage, box: Box, model: Model[Machine]) -> Core:
    return _Chooser(stage, box, model).core()


class _Chooser:
    def __init__(self, stage: Stage, box: Box, model: Model[Machine]) -> None:
        self._stage, self._box, self._model = stage, box, model
        self._reduces = isinstance(stage, Func) and isinstance(stage.reduction, Reduce)
        fixed = (*advancing(stage), *ignored(stage))
        self._axes = [a.var for a in stage.indices if a.var not in fixed and a.var.dtype == INT64]
        self._ranges = [each.var for each in stage.ranges]
        self._terms = math.prod(length(box[var]) for var in self._ranges)
        self._reads = list(model.reads_by[stage.name])
        self._hot = [read for read in self._reads if read.in_terms]
        sizes = [widened(model.dtype(read.source)).itemsize for read in self._reads]
        self._lanes = natural_lanes(stage, model.target)
        if stage.ranges and isinstance(stage, Func):
            sizes += [max(widened(each.dtype).itemsize for each in _states(stage))]
            self._lanes = model.target.vector_bytes // max(min(sizes), min(sizes[-1], 4))

    def core(self) -> Core:
        orderless = self._reduces or isinstance(self._stage, Scatter)
        candidates = [*self._axes, *(self._ranges if orderless else [])]
        vector = min([None, *reversed(candidates)], key=self._time)
        if vector is None:
            return Core(unrolled=self._updates())
        extent, lanes = length(self._box[vector]), self._lanes
        if vector in self._ranges:
            vectors = _MOST_VECTORS if self._reduces and extent >= 2 * _MOST_VECTORS * lanes else 1
            assert isinstance(self._stage, Func | Scatter)
            vectors = max(vectors // len(_states(self._stage)), 1)
            if vectors > 1 and (row := self._row(vector)):
                rows = _evenly(length(self._box[row]), self._model.target.vector_registers // 4)
                return Core(vector, lanes * (2 if rows > 2 else vectors), {row: rows})
            return Core(vector, self._fitted(vector, vectors * lanes))
        if not self._ranges:
            return Core(
                vector,
                self._fitted(vector, lanes * self._at_once(vector)),
                self._short_axes(vector),
            )
        return self._tile(vector, extent)

    def _time(self, var: Expr | None) -> float:
        """For one element, with lanes along `var`."""
        model, name = self._model, self._stage.name
        terms = self._terms if self._ranges else 0
        in_terms, outside = model.cost(name, True), model.cost(name, False)
        if var is None:
            return max(in_terms, _LATENCY) * terms + outside
        extent = length(self._box[var])
        used = extent / math.ceil(extent / self._lanes)
        if any(r.start.reads and var in r.start.variables for r in self._stage.ranges):
            # One counter runs through all the lanes' ranges, which as a rule do not overlap.
            used = 1 / 2
        in_terms += sum(self._penalty(r, var) / self._sharing(r, var) for r in self._hot)
        if isinstance(self._stage, Scatter) and not self._writes_runs(self._stage, var):
            in_terms += _UPDATE * self._lanes
        if var in self._ranges:
            return in_terms * terms / used + outside + _HORIZONTAL
        own = Read(name, name, tuple(axis.var for axis in self._stage.axes), False, False)
        outside += sum(self._penalty(r, var) for r in (own, *self._reads) if not r.in_terms)
        return (in_terms * terms + outside) / used / (2 if self._row(var) else 1)

    def _writes_runs(self, stage: Scatter, var: Expr) -> bool:
        """Whether lanes along `var` update adjacent elements, which they can do all at once."""
        captured = [axis.var for axis in stage.indices]
        for write in stage.writes:
            target = Read(stage.name, stage.name, (*captured, *write.index), True, False)
            moving = [index for index in target.indices if var in index.variables]
            is_even = all(index is var or index.op in ("add", "sub") for index in moving)
            if not is_even or self._model.stride(target, var, self._box) != 1:
                return False
        return True

    def _penalty(self, read: Read, var: Expr) -> float:
        stride = self._model.stride(read, var, self._box)
        return (
            0 if stride <= 1 else 2 * stride if stride <= _SHORT_STRIDE else _GATHER * self._lanes
        )

    def _sharing(self, read: Read, var: Expr) -> int:
        """How many elements share a load: all the rows if it is packed, or else a tile's."""
        row = self._row(var) if var in self._axes else None
        if row is None or _uses(read, row):
            return 1
        height = length(self._box[row])
        return height if self._can_pack(read, var) else min(height, _MOST_VECTORS)

    def _row(self, vector: Expr) -> Expr | None:
        """An axis along which the terms read the same vectors again."""
        if not self._reduces or is_open_ended(self._stage):
            return None
        bounds = {
            v for each in self._stage.ranges for v in each.start.variables | each.stop.variables
        }
        moving = [read for read in self._hot if _uses(read, vector)]
        if can_defer(self._stage, self._model) and vector in self._model.independent(self._stage):
            return advancing(self._stage)[0]
        rows = [
            var
            for var in self._axes
            if var is not vector and var not in bounds and length(self._box[var]) > 1
            if any(not _uses(read, var) for read in moving)
        ]
        return max(
            reversed(rows), key=lambda var: min(length(self._box[var]), _MOST_ROWS), default=None
        )

    def _tile(self, vector: Expr, extent: int) -> Core:
        machine, lanes, row = self._model.target, self._lanes, self._row(vector)
        assert isinstance(self._stage, Func | Scatter)
        states = sum(
            -(-widened(e.dtype).itemsize * lanes // machine.vector_bytes)
            for e in _states(self._stage)
        )
        registers = max(machine.vector_registers * 3 // 4 // max(states, 1), 1)
        vectors = min(math.ceil(extent / lanes), _MOST_VECTORS, max(registers // 6, 1))
        if self._stage.ranges and is_open_ended(self._stage):
            return Core(vector, self._fitted(vector, lanes))
        if row is None:
            few = self._few_terms()
            is_cheap = self._model.cost(self._stage.name, True) < 16
            strided = any(
                self._model.stride(r, self._ranges[-1], self._box) > 4 * lanes
                for r in self._hot
                if _uses(r, vector)
            )
            sweeps = (
                is_cheap
                and strided
                and self._terms >= _LEAST_TERMS_TO_SWEEP
                and extent > vectors * lanes
                and not advancing(self._stage)
            )
            sweep = _SWEEP_BYTES // machine.vector_bytes * lanes if sweeps else 0
            return Core(vector, self._fitted(vector, lanes * (1 if few else vectors)), few, sweep)
        height = length(self._box[row])
        rows = _evenly(height, max(min(registers // vectors, _MOST_ROWS), 1))
        width, packed = self._fitted(vector, vectors * lanes), []
        for read in self._hot:
            is_shared = (
                _uses(read, vector) and not _uses(read, row) and read.source != self._stage.name
            )
            is_apart = self._model.stride(read, vector, self._box) > 1 or extent > 2 * width
            reuse = (
                height / rows >= _LEAST_REUSE_TO_PACK
                or self._model.stride(read, vector, self._box) > _SHORT_STRIDE
            )
            if is_shared and is_apart and reuse and self._can_pack(read, vector):
                packed.append(read)
        own = {vector, *[index for read in packed for index in read.indices]}
        sharing = tuple(var for var in self._axes if packed and var not in own)
        return Core(vector, width, {row: rows}, 0, tuple(r.source for r in packed), sharing, True)

    def _can_pack(self, read: Read, vector: Expr) -> bool:
        """A copy holds all that is read of its source, so it must be the one read of it."""
        alone = sum(other.source == read.source for other in self._reads) == 1
        is_plain = all(index is vector for index in read.indices if vector in index.variables)
        in_step = self._stage.step or advancing(self._stage)
        return (
            alone
            and is_plain
            and not in_step
            and not any(i.reads for i in read.indices)
            and self._model.safe.domains[read.source].is_bounded
        )

    def _fitted(self, var: Expr, width: int) -> int:
        """No wider than the loop needs, if its length is known."""
        extent = length(self._box[var])
        return (
            min(width, 1 << (extent - 1).bit_length())
            if self._model.is_fixed(self._stage, var)
            else width
        )

    def _at_once(self, vector: Expr) -> int:
        """How many vectors of a map to interleave, so that each hides the others' latency."""
        stage, model = self._stage, self._model
        cost, extent = model.cost(stage.name, False), length(self._box[vector])
        if any(model.stride(read, vector, self._box) > 1 for read in self._reads):
            return 1
        count = min(1 << int(math.log2(max(cost / _COST_PER_VECTOR, 1))), _MOST_AT_ONCE)
        while count > 1 and (
            cost * count > _MOST_INTERLEAVED_COST
            or -extent % (count * self._lanes) > extent / 16
            or (not model.is_fixed(stage, vector) and count > _MOST_VECTORS)
        ):
            count //= 2
        return count

    def _updates(self) -> dict[Expr, int]:
        """Counting and branching would take as long as a scatter's cheap update."""
        stage = self._stage
        is_cheap = isinstance(stage, Scatter) and self._model.cost(stage.name, True) <= _UPDATE
        is_long = is_cheap and self._ranges and length(self._box[self._ranges[-1]]) >= _FEW_TERMS
        return {self._ranges[-1]: _MOST_VECTORS} if is_long else {}

    def _few_terms(self) -> dict[Expr, int]:
        cost = self._terms * self._model.cost(self._stage.name, True)
        is_small = self._terms <= _FEW_TERMS and cost <= 16 * _FEW_TERMS
        if is_small and all(self._model.is_fixed(self._stage, var) for var in self._ranges):
            return {var: length(self._box[var]) for var in self._ranges}
        return {}

    def _short_axes(self, vector: Expr) -> dict[Expr, int]:
        last = self._axes[-1]
        is_short = 1 < length(self._box[last]) <= _SHORT_AXIS and self._model.is_fixed(
            self._stage, last
        )
        return {last: length(self._box[last])} if is_short and last is not vector else {}


def _evenly(height: int, most: int) -> int:
    """The rows of a tile: as many as allowed, unless fewer would leave less over."""
    return math.ceil(height / math.ceil(height / most)) if height < 8 * most else most


def _uses(read: Read, var: Expr) -> bool:
    return any(var in index.variables for index in read.indices)


def _states(stage: Stage) -> list[Expr]:
    """A value of the type of each part of the reduction's state."""
    if isinstance(stage, Scatter):
        return [write.value for write in stage.writes]
    if isinstance(stage.reduction, Reduce):
        return list(expressions(stage.reduction.accumulators))
    return list(stage.reduction.init) if stage.reduction else []
