"""The block loops that make a function's grid, and the launches that cover it.

A grid that may be too long along an axis is launched in parts, so a function never loops over one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis.scope import Scope, positive
from vecdsl.index.intervals import Projection
from vecdsl.lang.build import add, minimum, mul, sub
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ONE, ZERO, Expr, const
from vecdsl.lower.cuda.function import BLOCKS, Spread
from vecdsl.lower.nests.counting import quotient_up
from vecdsl.lower.scoping import assuming, inside
from vecdsl.lower.statements import Block, For, If, Statement, variable, when, with_blocks


@dataclass(frozen=True)
class _Axis:
    """The host knows that the loop stays within `extent` values from `origin`."""

    loop: For
    origin: Expr
    extent: Expr


class Grid:
    """`body` is what each block runs, where `scope` holds. Block loops in it are serial."""

    def __init__(self, block: Block, host: Scope) -> None:
        self._host, self._axes = host, list[_Axis]()
        self._around: list[For | If] = []
        self.scope, self.body = host, block
        passed: list[For | If] = []
        scope = host
        while len(block) == 1 and len(self._axes) < len(BLOCKS):
            (only,) = block
            if isinstance(only, If) and not only.otherwise and not only.condition.reads:
                scope, block = assuming(scope, only.condition), only.then
                passed.append(only)
            elif isinstance(only, For) and (axis := self._axis(only, scope)):
                scope, block = inside(scope, only), only.body
                passed.append(only)
                self._axes.insert(0, axis)
                self.scope, self.body, self._around = scope, block, list(passed)
            else:
                break
        self.body = _serial(self.body)

    @property
    def stage(self) -> str | None:
        return self._axes[0].loop.var.attr[0] if self._axes else None

    @property
    def rank(self) -> int:
        return len(self._axes)

    def bound(self, expr: Expr, scope: Scope) -> Expr | None:
        """What the host can work out that `expr` does not exceed, wherever `scope` holds."""
        found = Projection(scope.facts, self._host.facts.depth).upper(scope.term(expr))
        return None if found is None else self._host.expr(found)

    def rooms(self, limits: Sequence[int]) -> list[Expr]:
        """The most blocks that one launch has along each axis, from x on."""
        pairs = zip(self._axes, limits, strict=False)
        return [self._host.simplify(minimum(axis.extent, const(limit))) for axis, limit in pairs]

    def around(self, body: Block, limits: Sequence[int]) -> Block:
        """`body` inside the grid's loops, each of which runs its block's iteration."""
        axes = iter(zip(self._axes, BLOCKS, limits, strict=False))
        for each in reversed(self._around):
            if isinstance(each, If):
                body = (If(each.condition, body),)
                continue
            axis, index, limit = next(axes)
            lane = add(add(axis.origin, self._skipped(axis, limit)), index)
            is_exact = self._host.simplify(sub(each.stop, each.start)) is axis.extent
            is_exact &= each.start is axis.origin
            body = (Spread(each.var, each.start, each.stop, body, "block", 0, lane, 0, is_exact),)
        return body

    def launching(
        self, launch: Callable[[tuple[Expr, ...]], Statement], limits: Sequence[int]
    ) -> Block:
        """`launch` takes the numbers of blocks along x, y and z."""
        pairs = list(zip(self._axes, limits, strict=False))
        left = [minimum(sub(a.extent, self._skipped(a, n)), const(n)) for a, n in pairs]
        counts = (*self._host.simplified(left), ONE, ONE, ONE)[: len(BLOCKS)]
        block = when([positive(axis.extent) for axis in self._axes], (launch(counts),))
        for axis, limit in pairs:
            if self._skipped(axis, limit) is not ZERO:
                block = (For(_part(axis), ZERO, quotient_up(axis.extent, const(limit)), block),)
        return block

    def _axis(self, loop: For, scope: Scope) -> _Axis | None:
        if loop.kind != "block" or loop.start.reads or loop.stop.reads:
            return None
        ours = {axis.loop.var for axis in self._axes}
        origin = loop.start if ours.isdisjoint(loop.start.variables) else ZERO
        stop = loop.stop if ours.isdisjoint(loop.stop.variables) else self.bound(loop.stop, scope)
        return None if stop is None else _Axis(loop, origin, self._host.simplify(sub(stop, origin)))

    def _skipped(self, axis: _Axis, limit: int) -> Expr:
        """How many blocks earlier launches have covered."""
        most = self._host.most(axis.extent)
        return ZERO if most is not None and most <= limit else mul(_part(axis), const(limit))


def _part(axis: _Axis) -> Expr:
    stage, name, *rest = axis.loop.var.attr
    return variable((stage, f"{name}.part", *rest, "part"), INT64)


def _serial(block: Block) -> Block:
    plain = [
        replace(each, kind="serial") if isinstance(each, For) and each.kind == "block" else each
        for each in block
    ]
    return tuple(with_blocks(each, _serial) for each in plain)
