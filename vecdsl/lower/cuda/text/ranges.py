"""How large integers can be. A GPU computes in 32 bits, so 64 are used only where needed.

C leaves a signed overflow undefined, and the language makes it wrap. As in `Scope`, sums and
products of a few indices and sizes are trusted to fit in 64 bits.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from vecdsl.lang.dtypes import INT32, INT64, DType, is_float, limits
from vecdsl.lang.expr import Expr

_NOMINAL, _TRUSTED = {"var": 1 << 20, "size": 1 << 8}, 1 << 62


class Range(NamedTuple):
    """`low` and `high` are certain. `size` is a guess, which takes indices to be small."""

    low: int
    high: int
    size: int

    @property
    def fits_int(self) -> bool:
        low, high = limits(INT32)
        return low <= self.low and self.high <= high


def whole(dtype: DType) -> Range:
    low, high = (0, 0) if is_float(dtype) else limits(dtype)
    return Range(low, high, max(-low, high))


def of_leaf(leaf: Expr, low: float = -math.inf, high: float = math.inf) -> Range:
    widest = whole(leaf.dtype)
    low, high = int(max(low, widest.low)), int(min(high, widest.high))
    size = max(-low, high)
    return Range(low, high, min(size, _NOMINAL.get(leaf.op, size) if leaf.dtype == INT64 else size))


def of_result(node: Expr, operands: Sequence[Range]) -> Range | None:
    """None if the operation may wrap."""
    widest = whole(node.dtype)
    if node.dtype.kind not in "iu" or any(is_float(each.dtype) for each in node.args):
        return widest
    found = _exact(node.op, operands) or widest
    if widest.low <= found.low and found.high <= widest.high:
        return found
    if node.dtype == INT64 and found.size < _TRUSTED:
        return Range(max(found.low, widest.low), min(found.high, widest.high), found.size)
    return None


def _exact(op: str, operands: Sequence[Range]) -> Range | None:
    a, b = operands[-2:][0], operands[-1]
    larger = max(a.size, b.size)
    match op:
        case "cast":
            return a
        case "add":
            return Range(a.low + b.low, a.high + b.high, a.size + b.size)
        case "sub":
            return Range(a.low - b.high, a.high - b.low, a.size + b.size)
        case "mul":
            ends = [x * y for x, y in itertools.product(a[:2], b[:2])]
            return Range(min(ends), max(ends), a.size * b.size)
        case "neg":
            return Range(-a.high, -a.low, a.size)
        case "abs":
            return Range(0, max(-a.low, a.high), a.size)
        case "min":
            return Range(min(a.low, b.low), min(a.high, b.high), larger)
        case "max":
            return Range(max(a.low, b.low), max(a.high, b.high), larger)
        case "select":
            return Range(min(a.low, b.low), max(a.high, b.high), larger)
        case "floordiv" if b.low == b.high > 0:
            return Range(a.low // b.low, a.high // b.low, a.size)
        case "floordiv" if b.low >= 0:
            return Range(min(a.low, 0), max(a.high, 0), a.size)
        case "mod" if b.low >= 0:
            return Range(0, max(min(b.high - 1, a.high if a.low >= 0 else b.high), 0), b.size)
        case "shl" if a.low >= 0 and 0 <= b.low <= b.high < 31:
            return Range(a.low << b.low, a.high << b.high, a.size << b.high)
    return None
