"""Expressions: an immutable, interned DAG that binds no variables.

Two expressions are equal exactly when they are the same object. Operands already have the type
that their operation works in: promotion happens while tracing. Half-precision types appear only
in constants, reads, casts and selects; their arithmetic is written in float32.

| op                  | args                 | attr               | meaning                       |
|---------------------|----------------------|--------------------|-------------------------------|
| const               |                      | the value          |                               |
| var                 |                      | name               | an index or a loop variable   |
| size                |                      | name               | an extent or an int argument  |
| scalar              |                      | name               | any other scalar argument     |
| state               |                      | position           | of the stage's reduction      |
| read                | indices              | (name, component)  | of a parameter or a stage     |
| select              | condition, yes, no   |                    | only the chosen branch counts |
| attempt             | condition            |                    | false if out of range, or it  |
| cast, bitcast       | value                |                    | converts, or reinterprets     |
| see OPERATIONS      | operands of one type |                    | as the NumPy ufunc            |

Gradients add these, which `vecdsl.lang.runnable` removes:

| stop                | value                |                    | value, with no derivative     |
| gate                | cotangent, value     |                    | 0 if cotangent is, else value |
| measure             | a read of no axes    |                    | that int64, as a size         |

The value of a `gate` is a multiple of its cotangent. The gate keeps a NaN or a read out of range in
the other factor from counting where the cotangent is 0, and has the derivatives of its value.

Lowering adds these, which never appear in a traced algorithm:

| load                | predicate, indices   | (name, component)  | a read if predicate, else 0   |
| checked             | value, failed, code  |                    | stops the call if failed      |
| fma, muladd         | a, b, c              |                    | a*b+c: fused, fused if cheap  |
| rare                | condition, yes, no   |                    | a select that branches to yes |
| spoiled             | value, other         |                    | one fixed NaN if other is NaN |
| pooled              | sum, term            | a loop's label     | adds term to any of its lanes |
| dotted              | sum, terms           |                    | adds the terms at once        |
| column              | index                | a row's length     | a load's last index, itself   |
| shuffle             | value, lane          | (how, width)       | another GPU thread's value    |
| libm                | operands             | name               | the C library's function      |
"""

import struct
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from vecdsl import forking
from vecdsl.lang.dtypes import BOOL, INT64, DType, Number, convert

T = TypeVar("T")

FLOAT_FUNCTIONS = (
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("sigmoid", "erf", "floor", "ceil", "trunc", "rint"),
)
COMPARISONS = ("lt", "le", "eq", "ne")

# For each operation, its number of operands and their kinds: bool, integer or float.
# Integer `floordiv` and `mod` by zero give 0. A shift by a count outside the type's width gives
# 0, or -1 for `shr` of a negative value. An integer `pow` with a negative exponent gives the exact
# result cut towards zero. `min` and `max` propagate NaN.
OPERATIONS: dict[str, tuple[int, str]] = {
    **dict.fromkeys(("add", "sub", "mul", "floordiv", "mod", "pow"), (2, "if")),
    **dict.fromkeys(("neg", "abs"), (1, "if")),
    **dict.fromkeys(("div", "arctan2", "copysign"), (2, "f")),
    **dict.fromkeys(("min", "max", *COMPARISONS), (2, "bif")),
    **dict.fromkeys(("and", "or", "xor"), (2, "bi")),
    **dict.fromkeys(("shl", "shr"), (2, "i")),
    **dict.fromkeys(FLOAT_FUNCTIONS, (1, "f")),
    "not": (1, "bi"),
}

_NO_VARIABLES: frozenset["Expr"] = frozenset()
_interned: "weakref.WeakValueDictionary[tuple[Any, ...], Expr]" = weakref.WeakValueDictionary()
_interning = forking.lock()


class Expr:
    """One node. Build it with `node` or the functions of `vecdsl.lang.build`."""

    __slots__ = ("__weakref__", "_variables", "args", "attr", "digest", "dtype", "op", "reads")

    op: str
    args: tuple["Expr", ...]
    dtype: DType
    attr: Any
    digest: int
    """A hash of the structure that is the same in every process, for ordering."""
    reads: bool
    """Whether the value depends on memory or on a reduction's state."""
    _variables: frozenset["Expr"]

    @property
    def variables(self) -> frozenset["Expr"]:
        """The `var` nodes that the value depends on."""
        return frozenset((self,)) if self.op == "var" else self._variables

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype} {'' if self.attr is None else self.attr}>"


def node(op: str, args: tuple[Expr, ...], dtype: DType, attr: Any = None) -> Expr:
    """The one node with these parts, exactly as given."""
    # Floats are keyed by their bits, so that 0.0 and -0.0 differ and NaN equals itself.
    label = struct.pack("d", attr) if type(attr) is float else attr
    key = (op, dtype.char, label, *args)
    found = _interned.get(key)
    if found is not None:
        return found
    made = Expr()
    made.op, made.args, made.dtype, made.attr = op, args, dtype, attr
    made.digest = hash((zlib.crc32(ascii(key[:3]).encode()), *[arg.digest for arg in args]))
    made.reads = op in ("read", "load", "state") or any(arg.reads for arg in args)
    variables = _NO_VARIABLES
    for arg in args:
        more = arg.variables
        if not more <= variables:
            variables = variables | more if variables else more
    made._variables = variables
    with _interning:
        return _interned.setdefault(key, made)


def const(value: Number, dtype: DType = INT64) -> Expr:
    return node("const", (), dtype, convert(value, dtype))


def var(name: str, dtype: DType = INT64) -> Expr:
    return node("var", (), dtype, name)


def size(name: str) -> Expr:
    return node("size", (), INT64, name)


def state(position: int, dtype: DType) -> Expr:
    return node("state", (), dtype, position)


def read(name: str, indices: Sequence[Expr], dtype: DType, component: int = 0) -> Expr:
    return node("read", tuple(indices), dtype, (name, component))


def load(
    name: str, indices: Sequence[Expr], dtype: DType, component: int = 0, when: Expr | None = None
) -> Expr:
    return node("load", (when or TRUE, *indices), dtype, (name, component))


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
ZERO, ONE = const(0), const(1)


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under `roots` once, operands first, without recursion.

    A node for which `enter` is false is listed, but its operands are not visited through it.
    """
    order: list[Expr] = []
    seen: set[Expr] = set()
    waiting = iter(roots)
    # The nodes that have been entered, each with what was left of its siblings.
    stack: list[tuple[Expr, Iterator[Expr]]] = []
    while True:
        for current in waiting:
            if current not in seen:
                seen.add(current)
                if current.args and (enter is None or enter(current)):
                    stack.append((current, waiting))
                    waiting = iter(current.args)
                    break
                order.append(current)
        else:
            if not stack:
                return order
            finished, waiting = stack.pop()
            order.append(finished)


def evaluate(
    roots: Sequence[Expr],
    rule: Callable[[Expr, tuple[T, ...]], T],
    known: Mapping[Expr, T] | None = None,
) -> tuple[T, ...]:
    """Each root's result. A node's is `known[node]` or `rule(node, its operands' results)`."""
    results: dict[Expr, T] = {}
    given = known or {}
    for current in walk(roots, lambda e: e not in given):
        if current in given:
            results[current] = given[current]
        else:
            results[current] = rule(current, tuple([results[arg] for arg in current.args]))
    return tuple(results[root] for root in roots)


def accesses(roots: Iterable[Expr]) -> list[Expr]:
    """The reads and loads under `roots`, operands first."""
    return [e for e in walk(roots, lambda e: e.reads) if e.op in ("read", "load")]


def indices_of(access: Expr) -> tuple[Expr, ...]:
    return access.args[1:] if access.op == "load" else access.args
