"""Find what depends on two variables only through one sum of them, as `x[2 * i + k]` does."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from vecdsl.lang.build import add, mul
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import COMPARISONS, ZERO, Expr, const, evaluate, walk

_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}


class Shift(NamedTuple):
    """The sum `step * first + spacing * second`. `step` is 1, or else `spacing` is 1 or -1."""

    first: Expr
    second: Expr
    step: int
    spacing: int

    @property
    def place(self) -> Expr:
        return add(mul(self.first, const(self.step)), mul(self.second, const(self.spacing)))

    @property
    def merged(self) -> dict[Expr, Expr]:
        """Values of the two variables whose sum is `first`."""
        if self.step == 1:
            return {self.second: ZERO}
        return {self.first: ZERO, self.second: mul(self.first, const(self.spacing))}

    def unchanged(self, roots: Sequence[Expr]) -> set[Expr]:
        """The nodes that are the same wherever the sum is."""
        drifts = _drifts(roots, {self.first: self.spacing, self.second: -self.step})
        return {node for node, drift in drifts.items() if drift == 0}


def shifts_in(roots: Sequence[Expr], variables: Sequence[Expr]) -> list[Shift]:
    """The sums of two `variables` that occur, in the order of those."""
    nodes = walk(roots, lambda e: len(e.variables) > 1)
    sums = [e for e in nodes if e.op in _SIGNS and e.dtype == INT64 and len(e.variables) > 1]
    used = [
        var for var in variables if var.dtype == INT64 and any(var in e.variables for e in sums)
    ]
    slopes = {var: _drifts(sums, {var: 1}) for var in used}
    found = [
        _reduced(first, second, a, b)
        for first, second in combinations(used, 2)
        for each in sums
        if (a := slopes[first][each]) and (b := slopes[second][each])
    ]
    return [each for each in dict.fromkeys(found) if 1 in (each.step, abs(each.spacing))]


def apart(shifts: Iterable[Shift]) -> list[Shift]:
    """Without those that have a variable of an earlier one."""
    found = list[Shift]()
    for each in shifts:
        found += [each] * all({*each[:2]}.isdisjoint(other[:2]) for other in found)
    return found


def _reduced(first: Expr, second: Expr, a: int, b: int) -> Shift:
    common = math.gcd(a, b) * (1 if a > 0 else -1)
    return Shift(first, second, a // common, b // common)


def _drifts(roots: Sequence[Expr], moves: Mapping[Expr, int]) -> dict[Expr, int | None]:
    """How far each node moves when some variables do, if that is always the same."""
    found: dict[Expr, int | None] = {}

    def rule(node: Expr, args: tuple[int | None, ...]) -> int | None:
        known = [each for each in args if each is not None]
        found[node] = moves.get(node) or (_drift(node, known) if known == [*args] else None)
        return found[node]

    evaluate(roots, rule)
    return found


def _drift(node: Expr, args: list[int]) -> int | None:
    if not any(args):
        return 0
    if node.op in _SIGNS:
        return sum(sign * each for sign, each in zip(_SIGNS[node.op], args, strict=True))
    factors = [each.attr for each in node.args if each.op == "const"]
    if node.op == "mul" and factors:
        return int(factors[0]) * sum(args)
    return 0 if node.op in COMPARISONS and args[0] == args[1] else None
