"""An algorithm's stages as equations, which `typesetting` and `algorithms` spell out.

They are expressions with one more operation: `over`, whose attr is a reduction's combiner and whose
args are its term and then the variable, the start and the stop of each range.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis.domains import known_of_sizes
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    const,
    evaluate,
    node,
    read,
    size,
    state,
    var,
    walk,
)
from vecdsl.lang.sizes import required_equal
from vecdsl.lang.stages import (
    Algorithm,
    ArrayParameter,
    Fold,
    Func,
    Range,
    Reduce,
    Scatter,
    Stage,
    expressions,
    transformed,
)
from vecdsl.runtime import native

# The most nodes that a part has before it gets a line of its own.
_HEAVIEST, _HEAVIEST_REPEATED = 36, 7
_MOST_LINES = 12


@dataclass(frozen=True)
class Equation:
    """`left` is `right` or, if it `updates`, becomes `right` at each point of `ranges`.

    A `clause` is a word and a condition.
    """

    left: Expr
    right: Expr
    ranges: tuple[Range, ...] = ()
    updates: bool = False
    clause: tuple[str, Expr] | None = None
    remark: str = ""


def short_sizes(algorithm: Algorithm, stages: tuple[Stage, ...]) -> dict[Expr, Expr]:
    """How to write each size in `stages`. Most of a slice's clamps are idle for any arguments."""
    names, nodes, sizes = _size_names(algorithm), walk(expressions(stages)), set[Expr]()
    for each in nodes:
        is_derived = each.args and not each.reads and sizes.issuperset(each.args)
        sizes.update([each] if is_derived or each.op in ("const", "size") else [])
    if not any(each.op in ("select", "min", "max") for each in sizes):
        return names
    used = {*expressions(stages), *[arg for e in nodes if e not in sizes for arg in e.args]}
    whole = [each for each in nodes if each in sizes and each in used and each.args]
    with native.LOCK:
        simple = known_of_sizes(algorithm).simplified(whole)
    return names | dict(zip(whole, evaluate(simple, _plainer, names), strict=True))


def _size_names(algorithm: Algorithm) -> dict[Expr, Expr]:
    """N0, N1, ... for the arguments' extents, with one name for those that must be equal."""
    arrays = [each for each in algorithm.parameters if isinstance(each, ArrayParameter)]
    groups = {n: {n} for array in arrays for n in array.shape if n.op == "size"}
    for a, b in required_equal(algorithm):
        if a in groups and b in groups:
            merged = groups[a] | groups[b]
            groups |= dict.fromkeys(merged, merged)
    names, found = _fresh("N", algorithm), dict[Expr, Expr]()
    for each, group in groups.items():
        if each not in found:
            found |= dict.fromkeys(group, size(next(names)))
    return found


def equations_of(stage: Stage, algorithm: Algorithm, sizes: dict[Expr, Expr]) -> list[Equation]:
    stage = transformed(stage, lambda roots: evaluate(roots, _plainer, sizes))
    context = replace(algorithm, stages=(stage,))
    own = (
        _of_scatter(stage) if isinstance(stage, Scatter) else _of_func(stage, _fresh("s", context))
    )
    found = _with_named_parts(tuple(own), _fresh("u", context))
    if len(found) > _MOST_LINES:
        remark = f"and {len(found) - _MOST_LINES:,} more lines"
        found[_MOST_LINES - 1 :] = [replace(found[_MOST_LINES - 1], remark=remark)]
    return found


def _fresh(stem: str, algorithm: Algorithm) -> Iterator[str]:
    taken = {each.name for each in algorithm.parameters}
    taken |= {e.attr for s in algorithm.stages for e in expressions((s.axes, s.ranges))}
    return (name for n in itertools.count() if (name := f"{stem}{n}") not in taken)


def _plainer(old: Expr, args: tuple[Expr, ...]) -> Expr:
    """As it would be written: without what tracing and differentiation add."""
    match old.op:
        case "cast" if is_float(old.dtype) and not old.reads:
            return args[0]
        case "add" if args[0].op == "const" and args[0].attr == 0:
            return args[1]
        case "select" if args[1] is TRUE and args[2] is FALSE:
            return args[0]
        case "mul" if args[0] is args[1] and args[0].args and args[0].op != "read":
            return node("pow", (args[0], const(2)), old.dtype)
    return _rebuilt(old, args)


def _element(stage: Stage, component: int, indices: Sequence[Expr] | None = None) -> Expr:
    indices = [axis.var for axis in stage.axes] if indices is None else indices
    return read(stage.name, indices, stage.dtypes[component], component)


def _domain(stage: Stage) -> tuple[Range, ...]:
    return tuple(Range(axis.var, ZERO, axis.extent) for axis in stage.axes if axis.extent)


def _of_func(stage: Func, names: Iterator[str]) -> list[Equation]:
    states: list[Expr] = []
    steps: list[Equation] = []
    if isinstance(stage.reduction, Reduce):
        bounds = tuple(expressions(stage.ranges))
        for each in stage.reduction.accumulators:
            combiners = [each.combiner.removeprefix("arg"), each.combiner]
            for term, combiner in zip(each.terms, combiners, strict=False):
                states.append(node("over", (each.terms[0], *bounds), term.dtype, combiner))
    elif isinstance(fold := stage.reduction, Fold):
        states = [var(next(names), each.dtype) for each in fold.init]
        until = None if fold.until is FALSE else ("until", fold.until)
        remark = "all at once" * (len(states) > 1)
        steps = [Equation(s, e, remark="at first") for s, e in zip(states, fold.init, strict=True)]
        pairs = zip(states, fold.step, strict=True)
        steps += [Equation(s, e, fold.ranges, True, until, remark) for s, e in pairs]
    remark = ""
    if stage.order:
        over = ", ".join(stage.axes[at].var.attr for at in stage.order.over)
        remark = f"in {'reverse ' * stage.order.reverse}order of {over}"
    values = [
        Equation(_element(stage, n), value, _domain(stage), remark=remark)
        for n, value in enumerate(stage.values)
    ]
    known = {state(n, each.dtype): each for n, each in enumerate(states)}
    return list(transformed((*values, *steps), lambda roots: evaluate(roots, _rebuilt, known)))


def _of_scatter(stage: Scatter) -> Iterator[Equation]:
    for n, write in enumerate(stage.writes):
        yield Equation(_element(stage, n), write.fill, _domain(stage), remark="at first")
        target = _element(stage, n, [*[axis.var for axis in stage.indices], *write.index])
        combined = node(write.combiner, (target, write.value), target.dtype)
        clause = None if write.condition is TRUE else ("if", write.condition)
        value = write.value if write.combiner == "set" else combined
        yield Equation(target, value, stage.ranges, True, clause)


def _rebuilt(old: Expr, args: tuple[Expr, ...]) -> Expr:
    return node(old.op, args, old.dtype, old.attr)


def _with_named_parts(equations: tuple[Equation, ...], names: Iterator[str]) -> list[Equation]:
    """The equations and then those of their large parts, so that none is longer than a line."""
    roots = list(expressions(equations))
    nodes, whole = walk(roots), {e for each in equations for e in (each.left, each.right)}
    uses = Counter(arg for each in nodes for arg in each.args)
    weights: dict[Expr, int] = {}
    parts: list[Expr] = []
    for each in nodes:
        weight = 1 + sum(weights[arg] for arg in each.args)
        is_repeated = uses[each] > 1 and each.op != "read"
        is_named = weight > (_HEAVIEST_REPEATED if is_repeated else _HEAVIEST)
        is_named &= each not in whole or is_repeated
        parts += [each] * is_named
        weights[each] = 1 if is_named else weight
    named = {part: var(next(names), part.dtype) for part in reversed(parts)}
    short: dict[Expr, Expr] = {}
    spelled: dict[Expr, Expr] = {}
    for each in nodes:
        spelled[each] = _rebuilt(each, tuple(short[arg] for arg in each.args))
        short[each] = named.get(each, spelled[each])
    main = transformed(equations, lambda exprs: tuple(short[each] for each in exprs))
    return [*main, *[Equation(name, spelled[part]) for part, name in named.items()]]
