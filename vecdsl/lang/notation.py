"""Expressions as text for people to read, in Python's notation where it has one."""

from collections.abc import Callable

from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import TRUE, Expr, evaluate, indices_of

_INFIX = {
    "lt": ("<", 4),
    "le": ("<=", 4),
    "eq": ("==", 4),
    "ne": ("!=", 4),
    "or": ("|", 5),
    "xor": ("^", 6),
    "and": ("&", 7),
    "shl": ("<<", 8),
    "shr": (">>", 8),
    "add": ("+", 9),
    "sub": ("-", 9),
    "mul": ("*", 10),
    "div": ("/", 10),
    "floordiv": ("//", 10),
    "mod": ("%", 10),
}
_LOGICAL = {"or": ("or", 1), "and": ("and", 2)}
_TIGHTEST = 12
# Text is a tree and expressions are not, so a shared part is cut short rather than repeated whole.
_LONGEST = 240


def text(
    expr: Expr,
    label: Callable[[object], str] = str,
    *,
    predicates: bool = True,
    longest: int = _LONGEST,
) -> str:
    """`label` spells the name of a variable or a buffer."""

    def rule(e: Expr, args: tuple[tuple[str, int], ...]) -> tuple[str, int]:
        spelled, binding = _spelled(e, args, label, predicates)
        if len(spelled) > longest:
            return f"({spelled[: longest // 2]} ...)", _TIGHTEST
        return spelled, binding

    return evaluate([expr], rule)[0][0]


def number(constant: Expr) -> str:
    """With the fewest digits that tell it from the other values of its type."""
    return str(constant.dtype.type(constant.attr)).removesuffix(".0")


def _spelled(
    e: Expr, args: tuple[tuple[str, int], ...], label: Callable[[object], str], predicates: bool
) -> tuple[str, int]:
    parts = [part for part, _ in args]

    def operand(at: int, binding: int) -> str:
        return parts[at] if args[at][1] >= binding else f"({parts[at]})"

    if infix := (e.dtype == BOOL and _LOGICAL.get(e.op)) or _INFIX.get(e.op):
        symbol, binding = infix
        return f"{operand(0, binding)} {symbol} {operand(1, binding + 1)}", binding
    match e.op:
        case "const":
            return number(e), _TIGHTEST
        case "var" | "size" | "scalar":
            return label(e.attr), _TIGHTEST
        case "read" | "load":
            name, component = e.attr
            indices = parts[len(parts) - len(indices_of(e)) :]
            if predicates and e.op == "load" and e.args[0] is not TRUE:
                indices.append(f"when={parts[0]}")
            suffix = f".{component}" if component else ""
            return f"{label(name)}{suffix}[{', '.join(indices)}]", _TIGHTEST
        case "muladd":
            return f"{operand(0, 10)} * {operand(1, 11)} + {operand(2, 10)}", 9
        case "pooled":
            return f"{operand(0, 9)} + {operand(1, 10)}", 9
        case "neg":
            return f"-{operand(0, _TIGHTEST)}", 11
    name = {"cast": e.dtype.name, "select": "where"}.get(e.op, e.op)
    return f"{name}({', '.join(parts)})", _TIGHTEST
