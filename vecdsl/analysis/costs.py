"""Roughly what operations cost, in simple vector instructions."""

from vecdsl.lang.expr import FLOAT_FUNCTIONS, Expr

_COSTS = {
    **dict.fromkeys(FLOAT_FUNCTIONS, 24),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), 1),
    **dict.fromkeys(("floordiv", "mod"), 6),
    "div": 8,
    "sqrt": 12,
    "rsqrt": 20,
    "pow": 60,
    "arctan2": 40,
    "state": 0,
}


def cost_of(node: Expr) -> int:
    """Not counting its operands."""
    return _COSTS.get(node.op, 1)
