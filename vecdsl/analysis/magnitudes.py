"""The least and greatest values that integers can have, whatever the data."""

import math
from typing import NamedTuple

from vecdsl.lang.dtypes import BOOL, DType, limits
from vecdsl.lang.expr import Expr, evaluate
from vecdsl.lang.stages import Stage


class Magnitude(NamedTuple):
    low: float
    high: float

    def fits(self, dtype: DType) -> bool:
        least, most = limits(dtype)
        return least <= self.low and self.high <= most

    def times(self, other: "Magnitude") -> "Magnitude":
        products = [a * b for a in self for b in other]
        return Magnitude(min(products), max(products))


class Magnitudes:
    """`known` has those of stages, by the name and the component that a read gives."""

    def __init__(self) -> None:
        self.known: dict[object, Magnitude] = {}
        self._found: dict[Expr, Magnitude] = {}

    def of(self, root: Expr) -> Magnitude:
        return evaluate([root], self._of_node, self._found)[0]

    def next_stage(self, stage: Stage) -> None:
        """Its states and variables are others than the last one's."""
        self._found = {
            each.var: Magnitude(each.start.attr, each.stop.attr - 1)
            for each in stage.ranges
            if each.start.op == each.stop.op == "const" and each.start.attr < each.stop.attr
        }

    def hold(self, state: Expr, magnitude: Magnitude) -> None:
        self._found[state] = magnitude

    def _of_node(self, node: Expr, operands: tuple[Magnitude, ...]) -> Magnitude:
        """A result that could wrap may be any value of its type."""
        found = Magnitude(-math.inf, math.inf)
        if node.dtype == BOOL or node.dtype.kind in "iu":
            found = Magnitude(*self._unwrapped(node, operands) or found)
            found = found if found.fits(node.dtype) else Magnitude(*limits(node.dtype))
        self._found[node] = found
        return found

    def _unwrapped(self, node: Expr, operands: tuple[Magnitude, ...]) -> tuple[float, float] | None:
        match node.op, operands:
            case "const", _:
                return int(node.attr), int(node.attr)
            case "read", _:
                return self.known.get(node.attr)
            case "cast", (own,):
                return own
            case "abs", ((a, b),):
                return 0, max(-a, b)
            case "neg", ((a, b),):
                return -b, -a
            case "add", ((a, b), (c, d)):
                return a + c, b + d
            case "sub", ((a, b), (c, d)):
                return a - d, b - c
            case "mul", (first, second):
                return first.times(second)
            case "floordiv", ((a, b), (c, d)) if c == d > 0:
                return a // c, b // c
            case "shr", ((a, b), (c, d)) if 0 <= c == d < 8 * node.dtype.itemsize:
                return a // 2**c, b // 2**c
            case "shl", ((a, b), (c, d)) if c >= 0 and d < 8 * node.dtype.itemsize:
                return min(a * 2**c, a * 2**d), max(b * 2**c, b * 2**d)
            case "pow", ((a, b), (c, d)) if a > 0 and c >= 0 and d < 8 * node.dtype.itemsize:
                return a**c, b**d
            case "and", ((a, b), (c, d)) if max(a, c) >= 0:
                return 0, min(high for low, high in operands if low >= 0)
            case "min" | "max", ((a, b), (c, d)):
                pick = min if node.op == "min" else max
                return pick(a, c), pick(b, d)
            case "select", (_, (a, b), (c, d)):
                return min(a, c), max(b, d)
        return None
