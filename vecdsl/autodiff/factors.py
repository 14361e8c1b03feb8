"""Take signs and doublings out of a sum's terms, which is exact and leaves them plain products."""

from vecdsl.lang.build import add, mul, rebuild, sub
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr, const, evaluate, walk

# Terms that are this much smaller than they were could vanish.
_MOST = 8


def factored(term: Expr) -> tuple[int, Expr]:
    """A whole number, and what it multiplies to give `term`."""
    # A gate's value must stay a multiple of its cotangent.
    kept = {each.args[0]: (1, each.args[0]) for each in walk([term]) if each.op == "gate"}
    return evaluate([term], _rule, kept)[0]


def times(factor: int, total: Expr) -> Expr:
    """A sum of nothing stays 0, with no sign."""
    total = total if abs(factor) == 1 else mul(total, const(abs(factor), total.dtype))
    return total if factor > 0 else sub(const(0, total.dtype), total)


def _rule(node: Expr, args: tuple[tuple[int, Expr], ...]) -> tuple[int, Expr]:
    found = _through(node, args) if is_float(node.dtype) else None
    return found if found and abs(found[0]) <= _MOST else (1, node)


def _through(node: Expr, args: tuple[tuple[int, Expr], ...]) -> tuple[int, Expr] | None:
    match node.op, args:
        case "neg", ((n, a),):
            return -n, a
        case "add", ((n, a), _) if node.args[0] is node.args[1]:
            return 2 * n, a
        case "add", ((n, a), (m, b)) if abs(n) == abs(m):
            return n, (add if n == m else sub)(a, b)
        case "mul", ((n, a), (m, b)):
            return n * m, mul(a, b)
        case "div", ((n, a), _):
            return n, rebuild(node, (a, node.args[1]))
        case "gate", (_, (n, a)):
            return n, rebuild(node, (node.args[0], a))
        case "select", (_, (n, a), (_, other)) if other is const(0, node.dtype):
            return n, rebuild(node, (node.args[0], a, other))
    return None
