"""What each way of combining starts from, and how it takes in one more term."""

import math
from collections.abc import Sequence

from vecdsl.lang.build import all_of, any_of, apply, at_most, cast, equal, less, select
from vecdsl.lang.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, is_float, limits
from vecdsl.lang.expr import FALSE, Expr, const, node
from vecdsl.lang.stages import Accumulator, Combiner


def identity(combiner: Combiner, dtype: DType) -> Expr:
    if combiner in ("add", "mul"):
        return const(int(combiner == "mul"), dtype)
    ends = (-math.inf, math.inf) if is_float(dtype) else (0, 1) if dtype == BOOL else limits(dtype)
    return const(ends[combiner.endswith("min")], dtype)


def wide(combiner: Combiner, dtype: DType) -> DType:
    """The type in which any number of terms can be combined without losing accuracy."""
    return FLOAT64 if combiner == "add" and dtype == FLOAT32 else dtype


def identities(
    accumulators: Sequence[Accumulator], position: Expr, is_wide: bool = False
) -> tuple[Expr, ...]:
    """`position` is `nowhere`, or the first term's, which wins if no term beats the identity."""
    found: list[Expr] = []
    for each in accumulators:
        dtype = wide(each.combiner, each.terms[0].dtype) if is_wide else each.terms[0].dtype
        found += [identity(each.combiner, dtype), position][: len(each.terms)]
    return tuple(found)


def combined(
    accumulators: Sequence[Accumulator],
    state: Sequence[Expr],
    terms: Sequence[Expr],
    in_order: bool = False,
    on_cpu: bool = False,
) -> tuple[Expr, ...]:
    """`in_order` says that no term's position is earlier than that which the state holds."""
    terms = [cast(term, held.dtype) for term, held in zip(terms, state, strict=True)]
    found: list[Expr] = []
    for each in accumulators:
        at = len(found)
        held, term = state[at], terms[at]
        if len(each.terms) == 2 and in_order and on_cpu and term.dtype in (FLOAT32, FLOAT64):
            found += _searched(each.combiner, state[at : at + 2], terms[at : at + 2])
        elif len(each.terms) == 2:
            wins = _wins(each.combiner, (term, terms[at + 1]), (held, state[at + 1]), in_order)
            found += [select(wins, term, held), select(wins, terms[at + 1], state[at + 1])]
        elif each.combiner == "add" and is_float(term.dtype):
            found.append(_added(held, term))
        else:
            found.append(apply(each.combiner, held, term))
    return tuple(found)


def pooled(
    accumulators: Sequence[Accumulator], state: Sequence[Expr], taken: Sequence[Expr], lane: Expr
) -> tuple[Expr, ...]:
    """`taken`, which `combined` gave, if all the values of `lane` belong to the same element."""
    sums = [each.combiner == "add" for each in accumulators for _ in each.terms]
    return tuple(
        node("pooled", new.args, new.dtype, lane.attr)
        if is_sum and new.dtype.kind in "iu" and new.op == "add" and new.args[0] is held
        else new
        for is_sum, held, new in zip(sums, state, taken, strict=True)
    )


def _searched(combiner: Combiner, state: Sequence[Expr], terms: Sequence[Expr]) -> list[Expr]:
    """A search of floats in order, in which no term waits for the last one's comparisons.

    The position moves if the best value's bits do. Those of a NaN are always the same.
    """
    (held, there), (term, here) = state, terms
    better = less(held, term) if combiner == "argmax" else less(term, held)
    best = node("spoiled", (select(better, term, held), term), held.dtype)
    whole = INT32 if held.dtype == FLOAT32 else INT64
    is_same = equal(*[node("bitcast", (each,), whole) for each in (best, held)])
    return [best, select(is_same, there, here)]


def _added(held: Expr, term: Expr) -> Expr:
    """A product goes in with one instruction, which is masked if a condition can make it 0."""
    if term.op == "checked":
        return node("checked", (_added(held, term.args[0]), *term.args[1:]), term.dtype)
    if term.op == "mul":
        return node("muladd", (*term.args, held), term.dtype)
    if term.op == "neg" and term.args[0].op == "mul":
        a, b = term.args[0].args
        return node("muladd", (apply("neg", a), b, held), term.dtype)
    branches, zero = term.args[1:], const(0, term.dtype)
    if term.op == "select" and zero in branches and any(each.op == "mul" for each in branches):
        return select(term.args[0], *[held if e is zero else _added(held, e) for e in branches])
    return apply("add", held, term)


def finished(
    accumulators: Sequence[Accumulator], state: Sequence[Expr], is_empty: Expr | None
) -> tuple[Expr, ...]:
    """The position of nothing is -1. Unless `is_empty` says, it is the one that is `nowhere`."""
    is_position = [at == 1 for each in accumulators for at in range(len(each.terms))]

    def position(held: Expr) -> Expr:
        is_none = equal(held, nowhere(held.dtype)) if is_empty is None else is_empty
        return select(is_none, const(-1), cast(held, INT64))

    return tuple(position(e) if flag else e for e, flag in zip(state, is_position, strict=True))


def nowhere(dtype: DType) -> Expr:
    return const(limits(dtype)[1], dtype)


def _wins(
    combiner: Combiner, new: tuple[Expr, Expr], old: tuple[Expr, Expr], in_order: bool
) -> Expr:
    """A NaN beats any number, and of equals the first wins, in whatever order they come."""
    (a, here), (b, there) = new, old
    nan_a, nan_b = (apply("ne", x, x) if is_float(x.dtype) else FALSE for x in (a, b))
    better = less(b, a) if combiner == "argmax" else less(a, b)
    if in_order:
        holds = at_most(a, b) if combiner == "argmax" else at_most(b, a)
        return apply("not", any_of([holds, nan_b]))
    tied = any_of([equal(a, b), nan_a])
    only_nan = all_of([nan_a, apply("not", nan_b)])
    return any_of([better, only_nan, all_of([tied, less(here, there)])])
