"""How a stage's reads move through memory, which decides where adjacent threads should lie."""

import math
from collections.abc import Iterable, Sequence

from vecdsl.autoschedule.boxes import Box, element_bytes, length
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, ignored
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Reduce, Scatter, Stage
from vecdsl.target import Gpu

# Memory moves in sectors of about this many elements, so a longer stride costs no more.
SECTOR = 8
_MOST_LANES = 16


class Traffic:
    """`axes` are those along which the elements of `box` can be computed all at once.

    They leave out the `units`, whose length is 1, and those along which a reduction is `constant`.
    """

    def __init__(self, stage: Stage, box: Box, model: Model[Gpu]) -> None:
        self.stage, self.box, self.model = stage, box, model
        whole, steps = model.whole(stage), advancing(stage)
        own = [axis.var for axis in stage.indices if axis.var not in steps]
        free = [var for var in own if var in model.independent(stage)]
        self.units = [var for var in free if length(whole[var]) == 1 and model.is_fixed(stage, var)]
        self.constant = [var for var in ignored(stage) if var not in self.units]
        self.axes = [var for var in own if var not in (*self.units, *self.constant)]
        self.ranges = [each.var for each in stage.ranges]
        self.elements, self.terms = self.count(self.axes), self.count(self.ranges)
        self.reads = [r for r in model.reads_by[stage.name] if r.in_terms or not stage.ranges]

    @property
    def is_orderless(self) -> bool:
        """Whether threads can share one element's terms."""
        stage = self.stage
        reduces = isinstance(stage, Func) and isinstance(stage.reduction, Reduce)
        return bool(self.ranges) and (reduces or isinstance(stage, Scatter))

    @property
    def is_stepped(self) -> bool:
        """Whether each launch would be made again for every step of a recurrence."""
        return bool(self.stage.step or advancing(self.stage))

    def count(self, variables: Iterable[Expr]) -> int:
        return math.prod(length(self.box[var]) for var in variables)

    def stride(self, read: Read, var: Expr) -> float:
        return self.model.stride(read, var, self.box) if var.dtype == INT64 else math.inf

    def waste(self, var: Expr) -> float:
        """How much more the reads fetch than they use, if adjacent threads lie along `var`."""
        return sum(max(min(self.stride(read, var), SECTOR) - 1, 0) for read in self.reads)

    def nearest_last(self, variables: Sequence[Expr]) -> list[Expr]:
        """`variables` in order, but that the one which wastes least is last."""
        long = [var for var in reversed(variables) if length(self.box[var]) >= SECTOR]
        best = min(long, key=self.waste, default=None)
        if best is None or self.waste(best) >= self.waste(variables[-1]):
            return list(variables)
        return [*[var for var in variables if var is not best], best]

    def lanes(self, var: Expr) -> int:
        """How many elements along `var` one thread should move with each instruction."""
        moving = [read for read in self.reads if self.stride(read, var)]
        if not moving or any(self.stride(read, var) != 1 for read in moving):
            return 1
        sizes = [self.model.dtype(read.source).itemsize for read in moving]
        sizes += [element_bytes(self.stage)] * (var not in self.ranges)
        return max(min(Gpu.vector_bytes // min(sizes), _MOST_LANES * 4 // max(sizes)), 1)

    def overlaps(self, var: Expr) -> bool:
        """Whether neighbours along `var` read some of the same elements, as in a stencil."""
        seen: dict[tuple[str, int], Expr] = {}
        for read in self.reads:
            for at, index in enumerate(read.indices):
                if var in index.variables and not index.reads:
                    slides = not index.variables.isdisjoint(self.ranges)
                    other = seen.setdefault((read.source, at), index)
                    if slides or 0 < abs(self.model.distance(index, other, self.box)) < SECTOR:
                        return True
        return False


def power_of_two(least: float) -> int:
    return 1 << (max(math.ceil(least), 1) - 1).bit_length()
