"""Find the maxima that only keep `exp` in range, as in a softmax. No gradient goes through them.

If an element of such a stage grows by `d`, each later value grows by a multiple of `d`, or by a
factor `exp` of one, or not at all. Where the outputs do not, the gradient through it is 0, and
computing that would take a pass to sum it and another to count the ties.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from math import isfinite, isinf
from typing import TypeAlias

from vecdsl.analysis import sites
from vecdsl.analysis.repeats import repeats_in
from vecdsl.autodiff.loops import point_of
from vecdsl.lang.build import substitute
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import ONE, ZERO, Expr, evaluate, node, read, state, walk
from vecdsl.lang.stages import Algorithm, Func, Reduce, Stage, sources


@dataclass(frozen=True)
class _Growth:
    """`times` the product of `factors`, of which the maximum's own element stands for `d`."""

    is_exponent: bool
    times: Fraction
    factors: frozenset[tuple[Expr, int]]


_Change: TypeAlias = _Growth | None


class _UnknownError(Exception):
    """A value changes in some other way."""


def stopped_shifts(algorithm: Algorithm) -> list[Func]:
    """The maxima that the outputs do not depend on, with no derivative. Repeats grow together."""
    extremes = [each for each in algorithm.stages if isinstance(each, Func) and _is_extreme(each)]
    repeats, groups = repeats_in(algorithm) if len(extremes) > 1 else {}, dict[str, list[Func]]()
    for stage in extremes:
        groups.setdefault(repeats.get(stage.name, stage.name), []).append(stage)
    read_by = {stage.name: {*sources(stage)} for stage in algorithm.stages if extremes}
    return [
        replace(stage, values=tuple(node("stop", (e,), e.dtype) for e in stage.values))
        for group in groups.values()
        if _cancels(group, algorithm, read_by)
        for stage in group
    ]


def _is_extreme(stage: Func) -> bool:
    if not (isinstance(stage.reduction, Reduce) and _is_plain(stage)) or len(stage.values) > 1:
        return False
    is_extreme = all(each.combiner in ("max", "min") for each in stage.reduction.accumulators)
    return is_extreme and is_float(stage.dtypes[0]) and stage.values[0].op != "stop"


def _is_plain(stage: Func) -> bool:
    is_fold = stage.reduction and not isinstance(stage.reduction, Reduce)
    return not (stage.order or stage.step or stage.rule or is_fold)


def _cancels(alike: Sequence[Func], algorithm: Algorithm, read_by: Mapping[str, Set[str]]) -> bool:
    point = [ZERO if axis.extent is ONE else axis.var for axis in alike[0].axes]
    own = frozenset([(read(alike[0].name, point, alike[0].dtypes[0]), 1)])
    changes: dict[str, tuple[Stage, Sequence[_Change]]] = {
        each.name: (each, [_Growth(False, Fraction(1), own)]) for each in alike
    }
    try:
        for stage in algorithm.stages:
            if not read_by[stage.name].isdisjoint(changes) and any(found := _of(stage, changes)):
                changes[stage.name] = stage, found
    except _UnknownError:
        return False
    outputs = [each for each in algorithm.outputs if each.stage in changes]
    return not any(changes[each.stage][1][each.component] for each in outputs)


def _of(stage: Stage, changes: Mapping[str, tuple[Stage, Sequence[_Change]]]) -> Sequence[_Change]:
    rule, states = partial(_of_a_node, changes), dict[Expr, _Change]()
    if not (isinstance(stage, Func) and _is_plain(stage)):
        raise _UnknownError
    if any(evaluate(sites.header(stage), rule)):
        raise _UnknownError
    ranges = {each.var for each in stage.ranges}
    for each in stage.reduction.accumulators if isinstance(stage.reduction, Reduce) else ():
        for term, change in zip(each.terms, evaluate(each.terms, rule), strict=True):
            if change:
                is_steady = all(ranges.isdisjoint(e.variables) for e, _ in change.factors)
                is_kept = each.combiner in ("max", "min", *["add"] * change.is_exponent)
                if not (is_steady and is_kept):
                    raise _UnknownError
            states[state(len(states), term.dtype)] = change
    return evaluate(stage.values, rule, states)


def _of_a_node(
    changes: Mapping[str, tuple[Stage, Sequence[_Change]]], e: Expr, args: tuple[_Change, ...]
) -> _Change:
    if any(args):
        return _through(e, args)
    if e.op != "read" or e.attr[0] not in changes:
        return None
    source, components = changes[e.attr[0]]
    change: _Change = components[e.attr[1]]
    if not change:
        return None
    factors, powers = zip(*change.factors, strict=True)
    moved = substitute(factors, dict(zip(point_of(source), e.args, strict=True)))
    return replace(change, factors=_product([*zip(moved, powers, strict=True)]))


def _through(e: Expr, args: tuple[_Change, ...]) -> _Change:
    """The change of `e`, where some of its operands have one."""
    changed = [each for each in args if each]
    first, is_alike = changed[0], len({(c.is_exponent, c.factors) for c in changed}) == 1
    signs = [-1] if e.op == "neg" else [1, -1] if e.op in ("sub", "div") else [1] * len(args)
    total = Fraction(sum(sign * each.times for sign, each in zip(signs, args, strict=True) if each))
    if e.op == "cast" and is_float(e.dtype):
        return first
    if e.op == ("log" if first.is_exponent else "exp"):
        return replace(first, is_exponent=not first.is_exponent)
    if is_alike and e.op in (("mul", "div") if first.is_exponent else ("add", "sub", "neg")):
        return replace(first, times=total) if total else None
    if e.op in ("mul", "div") and not first.is_exponent and not args[1 if args[0] else 0]:
        return _scaled(first, e, args)
    if e.op in ("add", "sub", "neg", "max", "min") or (e.op == "select" and not args[0]):
        operands = [*zip(e.args, args, strict=True)][e.op == "select" :]
        is_sum = e.op in ("add", "sub") and not first.is_exponent
        if not is_sum and all(own == first or _absorbs(arg, first) for arg, own in operands):
            return first
    raise _UnknownError


def _scaled(change: _Growth, product: Expr, args: tuple[_Change, ...]) -> _Change:
    other, power = product.args[1 if args[0] else 0], -1 if product.op == "div" else 1
    if power < 0 and args[1]:
        raise _UnknownError
    if other.op == "const" and other.attr and isfinite(other.attr):
        return replace(change, times=change.times * Fraction(other.attr) ** power)
    return replace(change, factors=_product([*change.factors, (other, power)]))


def _product(factors: Sequence[tuple[Expr, int]]) -> frozenset[tuple[Expr, int]]:
    # A state means something else in another stage.
    if any(each.op == "state" for each in walk([factor for factor, _ in factors])):
        raise _UnknownError
    powers = Counter[Expr]()
    for factor, power in factors:
        powers[factor] += power
    return frozenset(each for each in powers.items() if each[1])


def _absorbs(e: Expr, change: _Growth) -> bool:
    """Whether `e` is a constant that `change` would leave as it is."""
    return e.op == "const" and (not e.attr if change.is_exponent else isinf(e.attr))
