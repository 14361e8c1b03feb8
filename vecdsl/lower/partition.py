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
from itertools import islice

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
from vecdsl.lower.pieces import choice_of_rows, in_pieces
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
from vecdsl.lower.wishes import each_case, has_columns, wishes

_LONGEST_SHORT_LOOP = 16
_LEAST_SHARE = 0.4
# Each split copies a body that may hold splits of its own, so a large one is left whole.
_MOST_STATEMENTS = 96
# An edge gathers what a whole tile turns, which shows in a loop of up to so many tiles.
_MOST_TILES_FOR_AN_EDGE = 100


@dataclass(frozen=True)
class _Wish:
    """That `term` is not negative, wherever `scope` holds."""

    term: Term
    scope: Scope


@dataclass(frozen=True)
class _Place:
    """`fastest` is the variable of the vectorized loop around here, or else of the innermost.

    The loops over the variables in `whole` are too large to split. Those in `short` may have so
    few iterations that their edges count.
    """

    scope: Scope
    sample: Mapping[Expr, int]
    fastest: Expr | None = None
    in_vector: bool = False
    whole: frozenset[Expr] = frozenset()
    short: frozenset[Expr] = frozenset()

    def assuming(self, *conditions: Expr) -> "_Place":
        return replace(self, scope=assuming(self.scope, all_of(conditions)))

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
            then, more = _block(statement.then, place.assuming(statement.condition))
            parts = (replace(statement, then=then),)
        elif isinstance(statement, Let):
            sample = {**place.sample, statement.var: UNKNOWN_DATA}
            place = replace(place, scope=declaring(place.scope, statement.var), sample=sample)
        result += parts
        found += more
    return tuple(result), found


def _loop(loop: For, place: _Place) -> tuple[Block, list[_Wish]]:
    if not place.in_vector and (pieces := in_pieces(loop, place.scope, place.sample)):
        is_long = place.value(sub(loop.stop, loop.start)) > 2 * _LONGEST_SHORT_LOOP
        return _with_wishes(pieces, place) if is_long else ((pieces,), [])
    if not place.in_vector and (choice := choice_of_rows(loop, place.scope, place.sample)):
        then, _ = _block(choice.then, place.assuming(choice.condition))
        otherwise, _ = _block(choice.otherwise, place.assuming(negation(choice.condition)))
        return (If(choice.condition, then, otherwise),), []
    return _with_wishes(loop, place)


def _with_wishes(loop: For, place: _Place) -> tuple[Block, list[_Wish]]:
    """`loop`, split where that grants its body's wishes, and the wishes left for outer loops."""
    start, stop = place.value(loop.start), place.value(loop.stop)
    is_batch = loop.kind == "parallel" and loop.stop.op != "const"
    is_short = is_batch or stop - start <= _MOST_TILES_FOR_AN_EDGE
    inner = _Place(
        inside(place.scope, loop),
        {**place.sample, loop.var: (start + stop - 1) // 2},
        place.fastest if place.in_vector else loop.var,
        place.in_vector or loop.kind == "vectorized",
        place.whole | {loop.var} if _is_large(loop.body) and loop.kind != "block" else place.whole,
        place.short | {loop.var} if is_short else place.short,
    )
    body, found = _block(loop.body, inner)
    plain, loop = loop.body, replace(loop, body=body)
    if loop.kind in ("vectorized", "unrolled", "thread") or place.in_vector or not found:
        return (loop,), found
    if _is_large(body):
        return (loop,), []
    terms = _projected(found, inner.scope)
    own = [term for term in terms if loop.var in term.variables]
    # A wish that went further out would cut a grid in two.
    if loop.kind == "block":
        return (_split_blocks(loop, plain, terms, place, inner),), []
    if own and not _is_better_outside(loop, own, place, inner.scope):
        return _split_by_turns(loop, terms, place, inner) or _split(loop, terms, place, inner), []
    return (loop,), [_Wish(term, inner.scope) for term in terms]


def _is_large(block: Block) -> bool:
    return next(islice(statements(block), _MOST_STATEMENTS, None), None) is not None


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
    return any(holds) and all(holds) and not all(t.variables <= place.whole for t in outside)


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


class _Steady:
    """The part of a loop from `first` up to `last` in which the conditions `granted` hold.

    Those that are `invariant` or `unsolved` give no bound, and must be tested.
    """

    def __init__(self, loop: For, terms: list[Term], place: _Place, inner: _Place) -> None:
        self._loop, self._place, self._inner = loop, place, inner
        self.first, self.last = loop.start, loop.stop
        self._low, self._high = place.value(loop.start), place.value(loop.stop)
        self._enough = max(_LEAST_SHARE * (self._high - self._low), 1)
        self.granted, self.invariant, self.unsolved = list[Expr](), list[Expr](), list[Expr]()
        left = [term for term in terms if not self._settles(term)]
        # A wish for the lanes that a row's end cuts short is simpler once the vector is full.
        within = inner.scope.assuming(*self.granted) if left else inner.scope
        for term in left:
            wish = place.scope.expr(term)
            # A row that is shifted by a remainder, to be streamed, measures faster in one loop.
            is_shifted = any(each.op == "mod" for each in walk([wish]))
            simpler = within.term(wish)
            if is_shifted or not (within.facts.proves(simpler) or self._settles(simpler)):
                self._test_for(at_most(ZERO, wish))
        self.granted += self.unsolved

    def _test_for(self, wish: Expr) -> None:
        """Unless it holds only where others fail, as in the sliver that a last tile may be."""
        others, is_usual = all_of([*self.granted, *self.unsolved]), self._inner.is_usual
        if is_usual(all_of([others, wish])) or not is_usual(others):
            self.unsolved.append(wish)

    def _settles(self, term: Term) -> bool:
        """Grants a wish or turns it down, unless it is worth a test in each iteration."""
        var, scope = self._loop.var, self._place.scope
        condition = at_most(ZERO, scope.expr(term))
        # The variable of a loop that runs once is a constant, which has no atom.
        atom = next(iter(self._inner.scope.term(var).atoms), None)
        solved = None if atom is None else rules.solve(term, atom, scope.facts)
        if solved is not None and var not in solved[1].variables:
            if self._narrows(solved[0], scope.expr(solved[1])):
                self.granted.append(condition)
        elif self._inner.is_usual(condition):
            if var in term.variables:
                return False
            self.granted.append(condition)
            self.invariant.append(condition)
        return True

    def _narrows(self, side: int, bound: Expr) -> bool:
        """Moves the start, if `side` is positive, or else the end, if enough would be left."""
        least, most = min(values := self._place.values(bound)), max(values)
        if side > 0 and self._high - max(self._low, least) >= self._enough:
            self.first, self._low = maximum(self.first, bound), max(self._low, least)
        elif side < 0 and min(self._high, most + 1) - self._low >= self._enough:
            self.last, self._high = minimum(self.last, add(bound, ONE)), min(self._high, most + 1)
        else:
            return False
        return True


def _split_by_turns(loop: For, terms: list[Term], place: _Place, inner: _Place) -> Block:
    """If a tile is turned, its edges along this loop and along outer ones get separate versions."""
    if loop.kind != "serial" or not inner.short or not has_columns(loop.body):
        return ()
    part = _Steady(loop, terms, place, inner)
    wanted, own = all_of(part.invariant), [term for term in terms if loop.var in term.variables]
    is_often_unmet = not place.short.isdisjoint(wanted.variables)
    if not 0 < len(part.invariant) < len(part.granted):
        return ()
    if not is_often_unmet and loop.var not in inner.short:
        return ()

    def version(condition: Expr) -> Block:
        outside, within = place.assuming(condition), inner.assuming(condition)
        return _split(replace(loop, body=simplified(loop.body, within.scope)), own, outside, within)

    return (If(wanted, version(wanted), version(negation(wanted)) if is_often_unmet else (loop,)),)


def _split(loop: For, terms: list[Term], place: _Place, inner: _Place) -> Block:
    scope, part = place.scope, _Steady(loop, terms, place, inner)
    first, last, granted = part.first, part.last, part.granted
    invariant, unsolved = part.invariant, part.unsolved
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
    middle = replace(loop, start=scope.simplify(first), stop=scope.simplify(last), body=steady)
    return _in_parts(loop, middle, invariant, scope)


def _in_parts(loop: For, middle: For, invariant: list[Expr], scope: Scope) -> Block:
    """`middle` stands for its part of `loop` if the `invariant` conditions hold.

    The edges of a short loop are much of it, so they get versions for that case too.
    """
    wanted, before = all_of(invariant), minimum(middle.start, loop.stop)
    after, length = maximum(before, middle.stop), scope.most(sub(loop.stop, loop.start))
    if invariant and length is not None and length <= _LONGEST_SHORT_LOOP:
        parts = _in_parts(loop, middle, [], scope.assuming(*invariant))
        return (If(wanted, parts, (loop,)),)
    return (
        *simplified((replace(loop, stop=before),), scope),
        *when(invariant, (middle,)),
        *simplified((replace(loop, start=select(wanted, after, before)),), scope),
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
