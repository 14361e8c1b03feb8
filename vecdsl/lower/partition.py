"""Split loops so that their middle runs without the tests that only the edges need.

A wish is an inequality that would make code simpler: that a vector is full, that a guarded read is
in range, that a clamp does nothing. Wishes travel outwards to the first long loop that they depend
on. That loop gets a steady part, in which they all hold, and keeps its old body for the rest:

    for x in 0..n:                       for x in 0..1:  ... a[max(x - 1, 0)] ...
        ... a[max(x - 1, 0)] ...         for x in 1..n:  ... a[x - 1] ...

Whether a wish is worth it is judged at a sample point, with each loop at its middle.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from vecdsl.analysis.estimates import UNKNOWN_DATA, guess
from vecdsl.analysis.scope import Scope
from vecdsl.index import rules
from vecdsl.index.intervals import Projection
from vecdsl.index.terms import Term
from vecdsl.lang.build import (
    add,
    all_of,
    at_most,
    maximum,
    minimum,
    negation,
    select,
    sub,
    substitute,
)
from vecdsl.lang.expr import ONE, ZERO, Expr, walk
from vecdsl.lower.pieces import in_pieces
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.simplify import simplified
from vecdsl.lower.statements import (
    Block,
    For,
    If,
    Let,
    Statement,
    rewritten,
    statements,
    targets_of,
    when,
    with_blocks,
)
from vecdsl.lower.wishes import each_case, wishes

_LONGEST_SHORT_LOOP = 16
_LEAST_SHARE = 0.4
# Each split copies a body that may hold splits of its own, so a large one is left whole.
_MOST_STATEMENTS = 96


@dataclass(frozen=True)
class _Wish:
    """That `term` is not negative, wherever `scope` holds."""

    term: Term
    scope: Scope


@dataclass(frozen=True)
class _Place:
    """`fastest` is the variable of the vectorized loop around here, or else of the innermost."""

    scope: Scope
    sample: Mapping[Expr, int]
    fastest: Expr | None = None
    in_vector: bool = False

    def value(self, expr: Expr) -> int:
        return guess(expr, self.sample)

    def values(self, expr: Expr) -> list[int]:
        """The middle of a fused loop may be an end of its inner part, so its neighbours count."""
        wrapping = {v for each in walk([expr]) if each.op == "mod" for v in each.variables}
        near = [
            {var: self.sample[var] + step for var in wrapping if var in self.sample}
            for step in ((0, -1, 2) if wrapping else (0,))
        ]
        return [guess(expr, {**self.sample, **moved}) for moved in near]

    def is_usual(self, condition: Expr) -> bool:
        return 1 in self.values(condition)


def partitioned(block: Block, scope: Scope, estimates: Mapping[Expr, int]) -> Block:
    return _block(block, _Place(scope, estimates))[0]


def _block(block: Block, place: _Place) -> tuple[Block, list[_Wish]]:
    result: list[Statement] = []
    found: list[_Wish] = []
    for statement in block:
        found += [
            _Wish(term, place.scope) for term in wishes(statement, place.scope, place.fastest)
        ]
        parts: Block = (statement,)
        more: list[_Wish] = []
        if isinstance(statement, For):
            parts, more = _loop(statement, place)
        elif isinstance(statement, If):
            inner = replace(place, scope=assuming(place.scope, statement.condition))
            then, more = _block(statement.then, inner)
            parts = (replace(statement, then=then),)
        elif isinstance(statement, Let):
            sample = {**place.sample, statement.var: UNKNOWN_DATA}
            place = replace(place, scope=declaring(place.scope, statement.var), sample=sample)
        result += parts
        found += more
    return tuple(result), found


def _loop(loop: For, place: _Place) -> tuple[Block, list[_Wish]]:
    if not place.in_vector and (pieces := in_pieces(loop, place.scope, place.sample)):
        return (pieces,), []
    start, stop = place.value(loop.start), place.value(loop.stop)
    inner = _Place(
        inside(place.scope, loop),
        {**place.sample, loop.var: (start + stop - 1) // 2},
        place.fastest if place.in_vector else loop.var,
        place.in_vector or loop.kind == "vectorized",
    )
    body, found = _block(loop.body, inner)
    plain, loop = loop.body, replace(loop, body=body)
    if loop.kind in ("vectorized", "unrolled", "thread") or place.in_vector or not found:
        return (loop,), found
    if sum(1 for _ in statements(body)) > _MOST_STATEMENTS:
        return (loop,), []
    terms = _projected(found, inner.scope)
    own = [term for term in terms if loop.var in term.variables]
    # A wish that went further out would cut a grid in two.
    if loop.kind == "block":
        return (_split_blocks(loop, plain, terms, place, inner),), []
    if own and not _is_better_outside(loop, own, place, inner.scope):
        return _split(loop, terms, place, inner), []
    return (loop,), [_Wish(term, inner.scope) for term in terms]


def _projected(found: list[_Wish], scope: Scope) -> list[Term]:
    """Terms in the variables of `scope` that, if none is negative, grant the wishes."""
    depth, strongest = scope.facts.depth, dict[object, Term]()
    projections = {wish.scope: Projection(wish.scope.facts, depth) for wish in found}
    for wish in found:
        least = projections[wish.scope].lower(wish.term)
        for term in () if least is None else each_case(least):
            if term.body and term.constant < strongest.get(term.shape, term + 1).constant:
                strongest[term.shape] = term
    return [term for term in strongest.values() if not scope.facts.proves(term)]


def _is_better_outside(loop: For, own: list[Term], place: _Place, inner: Scope) -> bool:
    """Whether a short loop can be steady as a whole, for most iterations of those around it."""
    length = place.scope.most(sub(loop.stop, loop.start))
    if length is None or length > _LONGEST_SHORT_LOOP:
        return False
    outside = _projected([_Wish(term, inner) for term in own], place.scope)
    holds = [place.is_usual(at_most(ZERO, place.scope.expr(t))) for t in outside if t.variables]
    return any(holds) and all(holds)


def _split_blocks(loop: For, plain: Block, terms: list[Term], place: _Place, inner: _Place) -> For:
    """A thread that runs no loop tests each edge once anyway. The blocks at edges run `plain`."""
    kinds = {each.kind for each in statements(plain) if isinstance(each, For)}
    if kinds <= {"thread", "vectorized"}:
        return loop
    (split,) = _split(loop, terms, place, inner)
    assert isinstance(split, For)
    if split is loop:
        return loop
    (choice,) = split.body
    assert isinstance(choice, If)
    return replace(split, body=(replace(choice, otherwise=_rolled(plain)),))


def _rolled(block: Block) -> Block:
    """`block` with only the unrolling that keeps its buffers in registers. It compiles faster."""
    result = [with_blocks(each, _rolled) for each in block]
    for at, loop in enumerate(result):
        if isinstance(loop, For) and loop.kind == "unrolled":
            targets = [target for each in statements(loop.body) for target in targets_of(each)]
            if not any(loop.var in target.variables for target in targets):
                result[at] = replace(loop, kind="serial")
    return tuple(result)


def _split(loop: For, terms: list[Term], place: _Place, inner: _Place) -> Block:
    # The variable of a loop that runs once is a constant, which has no atom.
    scope, atom = place.scope, next(iter(inner.scope.term(loop.var).atoms), None)
    low, high = place.value(loop.start), place.value(loop.stop)
    enough = max(_LEAST_SHARE * (high - low), 1)
    first, last, granted, invariant, unsolved = loop.start, loop.stop, [], [], False
    for term in terms:
        condition = at_most(ZERO, scope.expr(term))
        solved = None if atom is None else rules.solve(term, atom, scope.facts)
        if solved is None or loop.var in solved[1].variables:
            if inner.is_usual(condition):
                granted.append(condition)
                invariant += [] if loop.var in term.variables else [condition]
                unsolved |= loop.var in term.variables
            continue
        bound = scope.expr(solved[1])
        least, most = min(values := place.values(bound)), max(values)
        if solved[0] > 0 and high - max(low, least) >= enough:
            first, low = maximum(first, bound), max(low, least)
        elif solved[0] < 0 and min(high, most + 1) - low >= enough:
            last, high = minimum(last, add(bound, ONE)), min(high, most + 1)
        else:
            continue
        granted.append(condition)
    if len(granted) == (0 if loop.kind == "block" else len(invariant)):
        return (loop,)
    steady = simplified(loop.body, inner.scope.assuming(*granted))
    if unsolved or loop.kind in ("parallel", "block") or _has_serial_loop(loop.body):
        # In a last, partial tile the bounds may be constants.
        rest, is_lone = loop.body, loop.kind != "block"
        if is_lone and not (unsolved or invariant) and _is_all_but_last(loop, first, last, scope):
            final = {loop.var: scope.simplify(last)}
            rest = simplified(rewritten(rest, lambda roots: substitute(roots, final)), scope)
        elif is_lone and len(granted) == 1:
            rest = simplified(rest, inner.scope.assuming(negation(granted[0])))
        return (replace(loop, body=(If(all_of(granted), steady, rest),)),)
    wanted = all_of(invariant)
    before = minimum(first, loop.stop)
    after = select(wanted, maximum(before, last), before)
    return (
        *simplified((replace(loop, stop=before),), scope),
        *when(
            invariant,
            (replace(loop, start=scope.simplify(first), stop=scope.simplify(last), body=steady),),
        ),
        *simplified((replace(loop, start=after),), scope),
    )


def _is_all_but_last(loop: For, first: Expr, stop: Expr, scope: Scope) -> bool:
    margins = scope.simplified([sub(first, loop.start), sub(loop.stop, stop)])
    return loop.stop.op == "const" and tuple(margins) == (ZERO, ONE)


def _has_serial_loop(block: Block) -> bool:
    return any(
        _has_serial_loop(each.then)
        if isinstance(each, If)
        else each.kind not in ("vectorized", "unrolled") or _has_serial_loop(each.body)
        for each in block
        if isinstance(each, For | If)
    )
