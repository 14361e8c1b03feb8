"""What proposing a stage's cores starts from: the lengths of its loops and the bulk of its code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vecdsl.autoschedule.boxes import Box, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.packing import turned_once
from vecdsl.autoschedule.cpu.reaches import Reacher
from vecdsl.autoschedule.cpu.timing import Timer
from vecdsl.autoschedule.model import Model, Read, stepped
from vecdsl.autoschedule.traits import advancing, ignored
from vecdsl.lang.dtypes import INT64, widened
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Func, Reduce, Scatter, Stage, expressions
from vecdsl.lower.turning import LONGEST_DENSE_ROW
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import Machine

# The width and the height of a register tile, and the vectors or terms that are interleaved.
MOST_VECTORS, MOST_ROWS, MOST_AT_ONCE = 4, 12, 8
# The operations in all the copies of a loop's body.
MOST_COPIED_COST = 1024
# This few terms are unrolled whole.
FEW_TERMS = 32
# Beside this few operations, a term's trip to memory shows.
CHEAP_TERM = 16
# A scatter's point may go to this many places around it at once.
_MOST_CORNERS = 12
_FEWER_COLUMNS = (16, 8, 4)
_INDEX_BULK = {"floordiv": 16, "mod": 16, "load": 16, "select": 4, "min": 2, "max": 2}
# What an index does beyond a border is scalar code, in only a few versions of a loop.
_RARELY = 4


class Proposer(ABC):
    """`native` lanes make one vector of the stage, whose states take `state_registers`.

    One that `pools` is for lanes along a narrow sum's terms, several of which share a state.
    """

    def __init__(self, stage: Stage, box: Box, model: Model[Machine], pools: bool = False) -> None:
        self.stage, self.box, self.model = stage, box, model
        self.reduces = isinstance(stage, Func) and isinstance(stage.reduction, Reduce)
        fixed = (*advancing(stage), *ignored(stage))
        self.axes = [a.var for a in stage.indices if a.var not in fixed and a.var.dtype == INT64]
        self.ranges = [each.var for each in stage.ranges]
        self.terms = math.prod(length(box[var]) for var in self.ranges)
        self.timer = Timer(stage, box, model)
        self.native, self.state_registers = model.remembered(_lanes_and_registers, stage.name)
        if pools and self.timer.narrow:
            self.native = model.target.vector_bytes // self.timer.narrow.dot.itemsize
            self.state_registers = 1

    @abstractmethod
    def candidates(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        """Cores whose lanes run along the same loop as those of `plain`."""

    def finished(self, core: Core, reacher: Reacher) -> Core:
        """The best of the candidates, with what the estimates of time cannot see."""
        return core

    def packed_once(self, plain: Core, counts: Iterable[int], reacher: Reacher) -> Iterator[Core]:
        """Cores of `counts` vectors, if a turned copy of a small source would help them."""
        core = self.with_turned_copies(plain, reacher)
        if isinstance(self.stage, Func) and core.packed:
            yield from (self.fitted(core, count) for count in counts)

    def with_turned_copies(self, core: Core, reacher: Reacher) -> Core:
        """At root, of the small sources whose lanes are apart and which `core` does not pack."""
        small = turned_once(core, self.stage, self.model, reacher)
        names = tuple(name for name in small if name not in core.packed)
        return replace(core, packed=core.packed + names, packed_once=core.packed_once + names)

    def columns(self, reads: list[Read], variables: list[Expr], reacher: Reacher) -> list[Expr]:
        long = [var for var in variables if self.length(var) > 1]
        return list(dict.fromkeys(filter(None, [reacher.column(read, long) for read in reads])))

    def copies(self, column: Expr, room: float = math.inf) -> int:
        """How many columns to turn at once, or 0 if there is `room` for too few."""
        is_whole = self.is_fixed(column) and self.length(column) <= LONGEST_DENSE_ROW
        count = self.length(column) if is_whole else min(self.native, LONGEST_DENSE_ROW // 2)
        fewer = [n for n in _FEWER_COLUMNS if n < count]
        return next((n for n in (count, *fewer) if n <= room), 0)

    def fitted(self, plain: Core, count: int) -> Core:
        """`count` times as wide, but no wider than the loop needs, if its length is known."""
        assert plain.vector is not None
        lanes, extent = plain.lanes * count, self.extent(plain)
        if all(map(self.is_fixed, (plain.vector, *plain.flat))) and not plain.short:
            whole = math.ceil(extent / self.native) * self.native
            lanes = min(lanes, whole, 1 << (extent - 1).bit_length())
        return replace(plain, lanes=lanes)

    def small_item(self, vector: Expr) -> dict[Expr, int]:
        """The axes after `vector`, if they can be unrolled whole, as a point's or a matrix's."""
        after = self.axes[self.axes.index(vector) + 1 :]
        item = {var: self.length(var) for var in after if self.is_long(var)}
        size = math.prod(item.values())
        is_whole = all(map(self.is_whole, item))
        is_small = (
            size <= LONGEST_DENSE_ROW
            and size * self.model.cost(self.stage.name, False) <= MOST_COPIED_COST
        )
        return item if is_whole and is_small and not advancing(self.stage) else {}

    def items_by_turns(self, core: Core, most: int) -> dict[Expr, int]:
        """A recurrence's step on one short row waits for the last, so a few items take turns."""
        batch = self.model.ahead_of_steps(self.stage)
        if not self.timer.is_one_chain(core):
            return {}
        if not batch or core.vector in batch or self.stage.name in self.model.remembered(stepped):
            return {}
        is_whole = self.box == self.model.whole(self.stage)
        share = self.length(batch[-1]) // (2 * self.model.target.cores if is_whole else 1)
        bulk = self.bulk(False) + (self.bulk(True) if self.ranges else 0)
        room = MOST_COPIED_COST / 2 // (bulk * math.ceil(core.lanes / self.native))
        rows = int(min(share, room, most))
        return {batch[-1]: rows} if rows > 1 else {}

    def corners(self, vector: Expr) -> dict[Expr, int]:
        """A scatter's few ranges after `vector`, whose terms have most of their work in common."""
        after = self.ranges[self.ranges.index(vector) + 1 :] if vector in self.ranges else []
        found = {var: self.length(var) for var in after if self.is_long(var)}
        count = math.prod(found.values())
        is_few = count <= _MOST_CORNERS and count * self.bulk(True) <= MOST_COPIED_COST
        return found if is_few and all(map(self.is_fixed, found)) else {}

    def bulk(self, in_terms: bool) -> float:
        """How much code one copy takes. Quotients in indices count, and clamps a little."""
        reads = self.timer.hot if in_terms else self.timer.cold
        nodes = [each for each in walk([i for r in reads for i in r.indices]) if each.variables]
        borders = {*walk([each.args[2] for each in nodes if each.op == "select"])}
        bulks = [(_INDEX_BULK.get(each.op, 0), each in borders) for each in nodes]
        indices = sum(bulk / (_RARELY if is_border else 1) for bulk, is_border in bulks)
        return self.model.cost(self.stage.name, in_terms) + indices

    def extent(self, core: Core) -> int:
        return math.prod(self.length(var) for var in (core.vector, *core.flat) if var)

    def is_long(self, var: Expr) -> bool:
        return self.length(var) > 1

    def is_fixed(self, var: Expr) -> bool:
        return self.model.is_fixed(self.stage, var)

    def is_whole(self, var: Expr) -> bool:
        """Whether the box has all of a loop whose length is known."""
        return self.is_fixed(var) and self.box[var] == self.model.whole(self.stage)[var]

    def length(self, var: Expr) -> int:
        return length(self.box[var])


def _lanes_and_registers(model: Model[Machine], name: str) -> tuple[int, int]:
    """The lanes of one vector of a stage, and the registers that they need for their states."""
    stage, machine = model.stages[name], model.target
    if isinstance(stage, Scatter) or not stage.reduction:
        return natural_lanes(stage, machine), 1
    reduction = stage.reduction
    states = (
        expressions(reduction.accumulators) if isinstance(reduction, Reduce) else reduction.init
    )
    held = [widened(each.dtype).itemsize for each in states]
    read = [widened(model.dtype(each.source)).itemsize for each in model.reads_by[name]]
    lanes = machine.vector_bytes // max(min([*read, max(held)]), min(max(held), 4))
    return lanes, sum(-(-size * lanes // machine.vector_bytes) for size in held)
