"""Expressions that only sizes decide, and their values for given sizes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecdsl.lang.build import conjuncts, rebuild
from vecdsl.lang.dtypes import Number
from vecdsl.lang.expr import Expr, const, evaluate, walk
from vecdsl.lang.stages import Algorithm

_UFUNCS = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "floordiv": "floor_divide",
    "neg": "negative",
    "min": "minimum",
    "max": "maximum",
}
_FORMULAS: dict[str, Any] = {"rsqrt": lambda x: 1 / np.sqrt(x)}


def is_size(expr: Expr) -> bool:
    """Whether sizes alone decide `expr`."""
    return not expr.reads and not expr.variables and all(e.op != "scalar" for e in walk([expr]))


def required_equal(algorithm: Algorithm) -> list[tuple[Expr, ...]]:
    """The pairs of sizes that the algorithm's requirements say are equal."""
    conditions = [part for each in algorithm.requirements for part in conjuncts(each.condition)]
    return [each.args for each in conditions if each.op == "eq"]


def stand_ins(algorithm: Algorithm) -> dict[Expr, Expr]:
    """For sizes that are required to be equal, the one of them that can stand for the others."""
    found: dict[Expr, Expr] = {}
    for pair in required_equal(algorithm):
        kept, other = (found.get(each, each) for each in pair)
        if kept.op == other.op == "size" and kept is not other:
            found = {size: kept if own is other else own for size, own in found.items()}
            found[other] = kept
    return found


def value_of(expr: Expr, sizes: Mapping[Expr, int]) -> Number | None:
    """The value of `expr` for these sizes, or None if they do not decide it."""

    def fold(current: Expr, args: tuple[Expr, ...]) -> Expr:
        if current in sizes:
            return const(sizes[current])
        folded = rebuild(current, args)
        if not folded.args or folded.reads or any(arg.op != "const" for arg in folded.args):
            return folded
        function = _FORMULAS.get(folded.op) or getattr(np, _UFUNCS.get(folded.op, folded.op), None)
        if function is None:
            return folded
        with np.errstate(all="ignore"):
            value = function(*[arg.dtype.type(arg.attr) for arg in folded.args])
        return const(value.item(), folded.dtype)

    (result,) = evaluate([expr], fold)
    return result.attr if result.op == "const" else None
