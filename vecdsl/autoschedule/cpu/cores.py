"""The innermost loops of a stage: which one has lanes, and what is kept in registers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from vecdsl.lang.expr import Expr

# For temporaries whose readers have chosen it, the axis along which the buffer is contiguous.
Layouts: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class Core:
    """`lanes` of the variable `vector`, inside `unrolled` copies along other variables.

    Each lane of `vector` may stand for all of a `short` last axis, which is then fused with it.
    Or `vector` is fused with the `flat` variables before it, along which memory runs on too.
    With a `sweep`, that many elements along `vector` lie inside the reduction's loops, so that
    memory is read in rows, as many at once as terms are unrolled. With a `spacing`, a few terms
    that lie so far apart are unrolled. With `phases`, a vector has only every so many of the
    elements, and there is a copy for each remainder. If it `is_spread`, its copies lie far apart
    in a tile, since the hardware fetches ahead along only one run in a page.

    The sources in `packed` are copied once for each strip of lanes, and a copy serves all of the
    axes in `sharing`. Those also in `packed_once` are copied at root.

    `time` is an estimate for the box that it was chosen for, in simple vector instructions, of
    which `copying` is for the strips. It assumes the layouts in `wishes`, which may cost their
    producers about `burden`.
    """

    vector: Expr | None = None
    lanes: int = 1
    unrolled: Mapping[Expr, int] = field(default_factory=dict)
    short: Mapping[Expr, int] = field(default_factory=dict)
    flat: Mapping[Expr, int] = field(default_factory=dict)
    sweep: int = 0
    spacing: int = 0
    phases: int = 1
    is_spread: bool = False
    packed: tuple[str, ...] = ()
    packed_once: tuple[str, ...] = ()
    sharing: tuple[Expr, ...] = ()
    is_contraction: bool = False
    time: float = 0
    copying: float = 0
    wishes: Layouts = field(default_factory=dict)
    burden: float = 0

    def step(self, var: Expr) -> int:
        """How many elements along `var` one pass of the core covers, or make whole vectors."""
        return (
            self.lanes
            if var is self.vector
            else {**self.unrolled, **self.short, **self.flat}.get(var, 1)
        )

    def copies(self, variables: Iterable[Expr]) -> int:
        """How many are unrolled along `variables` together."""
        return math.prod(self.unrolled.get(var, 1) for var in variables)

    def spans(self, var: Expr) -> bool:
        return var is self.vector or var in self.unrolled or var in self.short or var in self.flat

    def span(self, var: Expr) -> int:
        """How many elements along `var` lie inside the reduction's loops."""
        return max(self.step(var), self.sweep * (var is self.vector))
