"""Guess the values of integer expressions. A guess may steer speed, and never correctness."""

import math
import operator
from collections.abc import Mapping
from typing import TypeAlias

from vecdsl.lang.dtypes import BOOL, is_float
from vecdsl.lang.expr import COMPARISONS, Expr, evaluate

# The least and the greatest value.
Ends: TypeAlias = tuple[float, float]

ANYTHING: Ends = (-math.inf, math.inf)
UNKNOWN_SIZE, UNKNOWN_DATA = 1024, 64


def guess(expr: Expr, known: Mapping[Expr, int]) -> int:
    """The value of `expr`, where `known` gives some sizes and variables."""
    low, high = spread(expr, known, {})
    return int(low) if low == high else int(min(max(low, UNKNOWN_DATA), high))


def spread(expr: Expr, known: Mapping[Expr, int], box: Mapping[Expr, Ends]) -> Ends:
    """The values that `expr` takes while its variables range over `box`."""
    if expr.op == "const":
        return expr.attr, expr.attr

    def rule(node: Expr, args: tuple[Ends, ...]) -> Ends:
        if node in box:
            return box[node]
        if node.op in ("const", "size") or node in known:
            value = node.attr if node.op == "const" else known.get(node, UNKNOWN_SIZE)
            return ANYTHING if is_float(node.dtype) else (value, value)
        found = _operation(node.op, args) if args and not is_float(node.dtype) else ANYTHING
        return (0, 1) if node.dtype == BOOL and found == ANYTHING else found

    return evaluate([expr], rule)[0]


def _operation(op: str, args: tuple[Ends, ...]) -> Ends:
    (a, b), (c, d) = args[0], args[-1]
    is_finite = all(math.isfinite(end) for ends in args for end in ends)
    match op:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "neg":
            return -b, -a
        case "abs":
            return max(a, -b, 0), max(-a, b)
        case "and" | "shr" if is_finite and a == b and 0 <= c == d:
            exact = int(a) & int(c) if op == "and" else int(a) >> int(c)
            return exact, exact
        case "and" if c == d > 1:
            return 0, d
        case "min" | "and":
            return min(a, c), min(b, d)
        case "max" | "or":
            return max(a, c), max(b, d)
        case "not" if 0 <= a <= b <= 1:
            return 1 - b, 1 - a
        case "cast":
            return a, b
        case "select":
            return args[1] if a else args[2] if not b else (min(args[1][0], c), max(args[1][1], d))
        case "mul" if is_finite:
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "floordiv" if is_finite and c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "mod" if 0 < c <= d < math.inf:
            return (a % c, b % c) if is_finite and c == d and a // c == b // c else (0, d - 1)
        case op if op in COMPARISONS and a == b and c == d:
            holds = int(getattr(operator, op)(a, c))
            return holds, holds
    return ANYTHING
