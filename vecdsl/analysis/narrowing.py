"""Add integers in a narrower type where their sum is sure to fit, so that a vector holds more.

A sum of nine bytes has the type int64, but needs only 16 bits.
"""

import math
from dataclasses import replace

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import cast, sub, substitute
from vecdsl.lang.dtypes import BOOL, INT16, INT32, limits
from vecdsl.lang.expr import Expr, evaluate, state
from vecdsl.lang.stages import Algorithm, Func, Reduce

_Interval = tuple[float, float]


def with_narrow_sums(algorithm: Algorithm) -> Algorithm:
    if not any(isinstance(each, Func) and _integer_sums(each) for each in algorithm.stages):
        return algorithm
    intervals, stages = _Intervals(), list(algorithm.stages)
    for at, stage in enumerate(stages):
        if isinstance(stage, Func):
            stages[at] = stage = _narrowed(stage, intervals)
            intervals.enter(stage)
    return replace(algorithm, stages=tuple(stages))


def _integer_sums(stage: Func) -> list[int]:
    """Their places among the accumulators."""
    parts = stage.reduction.accumulators if isinstance(stage.reduction, Reduce) else ()
    return [
        at for at, p in enumerate(parts) if p.combiner == "add" and p.terms[0].dtype.kind in "iu"
    ]


def _narrowed(stage: Func, intervals: "_Intervals") -> Func:
    if not isinstance(stage.reduction, Reduce) or not (sums := _integer_sums(stage)):
        return stage
    lengths = [Scope().most(sub(each.stop, each.start)) for each in stage.ranges]
    count = math.prod(math.inf if n is None else max(n, 1) for n in lengths)
    parts, states = list(stage.reduction.accumulators), dict[Expr, Expr]()
    for at in sums:
        (term,), number = parts[at].terms, sum(len(each.terms) for each in parts[:at])
        most = count * max(*map(abs, intervals.of(term)), 1)
        dtype = next((each for each in (INT16, INT32) if most <= limits(each)[1]), term.dtype)
        if dtype.itemsize < term.dtype.itemsize:
            parts[at] = replace(parts[at], terms=(cast(term, dtype),))
            states[state(number, term.dtype)] = cast(state(number, dtype), term.dtype)
    reduction = replace(stage.reduction, accumulators=tuple(parts))
    return replace(stage, reduction=reduction, values=substitute(stage.values, states))


class _Intervals:
    """The least and greatest values of integers, through the stages that have been entered."""

    def __init__(self) -> None:
        self._of_stages: dict[tuple[str, int], _Interval] = {}

    def enter(self, stage: Func) -> None:
        for component, value in enumerate(stage.values):
            self._of_stages[stage.name, component] = self.of(value)

    def of(self, root: Expr) -> _Interval:
        return evaluate([root], self._of_node)[0]

    def _of_node(self, node: Expr, operands: tuple[_Interval, ...]) -> _Interval:
        """A result that could wrap may be any value of its type."""
        if node.dtype != BOOL and node.dtype.kind not in "iu":
            return -math.inf, math.inf
        least, most = limits(node.dtype)
        low, high = self._unwrapped(node, operands) or (least, most)
        return (low, high) if least <= low and high <= most else (least, most)

    def _unwrapped(self, node: Expr, operands: tuple[_Interval, ...]) -> _Interval | None:
        match node.op, operands:
            case "const", _:
                return int(node.attr), int(node.attr)
            case "read", _:
                return self._of_stages.get(node.attr)
            case "cast", (own,):
                return own
            case "abs", ((a, b),):
                return 0, max(-a, b)
            case "add", ((a, b), (c, d)):
                return a + c, b + d
            case "sub", ((a, b), (c, d)):
                return a - d, b - c
            case "mul", ((a, b), (c, d)):
                return min(products := [a * c, a * d, b * c, b * d]), max(products)
            case "select" | "min" | "max", (*_, (a, b), (c, d)):
                return min(a, c), max(b, d)
        return None
