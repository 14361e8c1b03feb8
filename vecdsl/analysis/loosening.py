"""Make a bound plainer, at the price of a little room at the edges of an array.

min(min(64 * o + 7, n) // 8 * 8 + 64, n)    is at most    (64 * o + 7) // 8 * 8 + 64
"""

from functools import cache

from vecdsl.analysis.estimates import guess
from vecdsl.lang.build import rebuild
from vecdsl.lang.expr import Expr, walk

_LARGE = 1 << 30


def loosened(bound: Expr, upwards: bool) -> Expr:
    """No less than `bound`, or else no more. Clamps are taken as they are early in a long loop."""
    leaves = [each for each in walk([bound]) if each.op in ("var", "size")]
    sample = {each: 1 if each.op == "var" else _LARGE for each in leaves}

    @cache
    def moved(node: Expr, up: bool) -> Expr:
        constants = [arg.attr for arg in node.args[1:] if arg.op == "const"]
        if node.reads:
            return node
        if node.op == ("min" if up else "max"):
            return moved((min if up else max)(node.args, key=lambda e: guess(e, sample)), up)
        if node.op in ("add", "min", "max"):
            return rebuild(node, tuple(moved(arg, up) for arg in node.args))
        if node.op == "sub":
            return rebuild(node, (moved(node.args[0], up), moved(node.args[1], not up)))
        if node.op in ("mul", "floordiv") and constants:
            return rebuild(node, (moved(node.args[0], up == (constants[0] > 0)), node.args[1]))
        return node

    return moved(bound, upwards)
