"""Roughly what operations cost, in simple vector instructions."""

from vecdsl.lang.dtypes import FLOAT32, FLOAT64, is_float
from vecdsl.lang.expr import FLOAT_FUNCTIONS, Expr

# The least cost of a function.
FUNCTION = 24
_COSTS = {
    **dict.fromkeys(FLOAT_FUNCTIONS, FUNCTION),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), 1),
    **dict.fromkeys(("floordiv", "mod"), 6),
    "div": 8,
    "sqrt": 12,
    "rsqrt": 20,
    "pow": 60,
    "arctan2": 40,
    "state": 0,
}
_EASY_POWER, _GREATEST_EASY_EXPONENT = 16, 256
_MILD_POWER, _GREATEST_MILD_EXPONENT = 36, 2.5


def cost_of(node: Expr) -> int:
    """Not counting its operands."""
    if node.op == "pow" and is_easy_exponent(node.args[1]):
        return _EASY_POWER
    if node.op == "pow" and is_mild_exponent(node.args[1]):
        return _MILD_POWER
    if node.op in ("floordiv", "mod") and _is_power_of_two(node.args[1]):
        return 1
    return _COSTS.get(node.op, 1)


def _is_power_of_two(divisor: Expr) -> bool:
    is_positive = divisor.op == "const" and not is_float(divisor.dtype) and divisor.attr > 0
    return is_positive and divisor.attr.bit_count() == 1


def is_function(node: Expr) -> bool:
    """Whether an operation is a long chain of instructions, as `exp` is."""
    return cost_of(node) >= FUNCTION


def is_slow(node: Expr) -> bool:
    """Whether it is a function or a root of floats."""
    return is_float(node.dtype) and cost_of(node) >= _COSTS["sqrt"]


def is_easy_exponent(exponent: Expr) -> bool:
    """Whether a power takes only products, and at most two roots and one quotient."""
    is_small = exponent.op == "const" and 0 < abs(exponent.attr) <= _GREATEST_EASY_EXPONENT
    # With no wider type to work in, more roundings than these could add up to too much.
    may_be_quarters = is_small and (exponent.dtype != FLOAT64 or -0.5 < exponent.attr < 1.5)
    return is_small and not (4 if may_be_quarters else 2) * exponent.attr % 1


def is_mild_exponent(exponent: Expr) -> bool:
    """Whether a power takes a logarithm and an exponential, but no wider type."""
    is_small = exponent.op == "const" and 0 < abs(exponent.attr) <= _GREATEST_MILD_EXPONENT
    return is_small and exponent.dtype == FLOAT32 and not is_easy_exponent(exponent)
