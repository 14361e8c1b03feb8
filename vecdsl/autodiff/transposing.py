"""Turn "add to the element `index`" into "what is added to the element `p`", by solving p = index.

    dx[2 * y + u] += dy[y] * w[u]    for y in 0..n, u in 0..3
    dx[p] = sum(dy[p // 2 - u] * w[p % 2 + 2 * u] for u in 0..2 if both are in range)

Each equation fixes one loop variable, and that loop's bounds become conditions. The loops that are
left are summed. A clamp or a choice gives one such sum for each of its cases.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis.scope import Scope
from vecdsl.autodiff.conditions import Condition, fixed
from vecdsl.autodiff.contributions import Contribution
from vecdsl.forking import cached_property
from vecdsl.index import rules
from vecdsl.index.facts import Facts, factor_out
from vecdsl.index.intervals import Projection
from vecdsl.index.terms import Atom, Term, compound, of
from vecdsl.lang.build import (
    add,
    at_most,
    conjuncts,
    equal,
    floordiv,
    less,
    maximum,
    mod,
    mul,
    negation,
    replaced,
    select,
    sub,
    substitute,
)
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ONE, ZERO, Expr, const, node, walk
from vecdsl.lang.stages import Range, transformed

_MOST_CASES, _MOST_POINTS = 32, 2
_serials = itertools.count()


class UnsolvableError(Exception):
    """No gather would take about as many steps as there are reads."""


@dataclass(frozen=True)
class Solution:
    """A contribution in terms of the element that it goes to, with the first axes solved.

    `index` has the axes that are left. `limits` are conditions too: the bounds of solved loops.
    """

    loops: tuple[Range, ...]
    limits: tuple[Expr, ...]
    conditions: tuple[Condition, ...]
    index: tuple[Expr, ...]
    value: Expr
    around: Scope

    @staticmethod
    def of(contribution: Contribution, around: Scope) -> "Solution":
        """`around` knows the variables of the element, from which those of the loops differ."""
        own = Solution(
            contribution.loops,
            (),
            contribution.conditions,
            contribution.index,
            contribution.value,
            around,
        )
        return own.putting({loop.var: _fresh(loop.var) for loop in own.loops})

    @cached_property
    def scope(self) -> Scope:
        scope = self.around
        for loop in self.loops:
            scope = scope.loop(loop.var, loop.start, loop.stop)
        return scope.assuming(*self.limits, *fixed(self.conditions))

    @cached_property
    def free(self) -> dict[Expr, Range]:
        return {loop.var: loop for loop in self.loops}

    def putting(self, values: Mapping[Expr, Expr]) -> "Solution":
        return transformed(self, lambda roots: substitute(roots, values))

    def fixing(self, var: Expr, value: Expr, *instead: Range) -> "Solution":
        """With `value` in place of the loop over `var`, and the loops `instead` where it was."""
        old = self.free[var]
        loops = tuple(new for loop in self.loops for new in (instead if loop is old else (loop,)))
        limits = (*self.limits, at_most(old.start, var), less(var, old.stop))
        return replace(self, loops=loops, limits=limits).putting({var: value})

    def given(self, *conditions: Expr) -> "Solution":
        return replace(self, conditions=(*self.conditions, *conditions))

    def solving(self, index: Expr) -> "Solution":
        return replace(self, index=(index, *self.index[1:]))

    @property
    def solved(self) -> "Solution":
        return replace(self, index=self.index[1:])


def name_of(variable: Expr) -> str:
    return str(variable.attr[0])


def solved(solutions: Sequence[Solution], target: Expr, extent: Expr) -> list[Solution]:
    """`solutions` with their next index equal to `target`, which runs over about `extent`."""
    done: list[Solution] = []
    pending = list(reversed(solutions))
    for _ in range(8 * _MOST_CASES):
        if not pending:
            return done
        if len(done) + len(pending) > _MOST_CASES:
            break
        current = pending.pop()
        step = _Step(current, target, extent).taken()
        done += [each for each in step if len(each.index) < len(current.index)]
        pending += [each for each in reversed(step) if len(each.index) == len(current.index)]
    raise UnsolvableError


def _fresh(like: Expr) -> Expr:
    name = like.attr[0] if isinstance(like.attr, tuple) else like.attr
    return node("var", (), INT64, (name, next(_serials)))


class _Step:
    """Solves the next equation, or makes it simpler."""

    def __init__(self, solution: Solution, target: Expr, extent: Expr) -> None:
        self._own, self._target, self._extent = solution, target, extent
        self._free = solution.free

    def taken(self) -> list[Solution]:
        own, index = self._own, self._own.index[0]
        if index in self._free:
            return [own.solved.fixing(index, self._target)]
        if own.scope.facts.impossible:
            return []
        term = own.scope.term(index)
        atoms = [atom for atom in dict.fromkeys(term.atoms) if self._is_free(atom)]
        if index.reads and (atoms or own.loops):
            raise UnsolvableError
        if not atoms:
            return [own.solved.given(equal(self._target, own.scope.simplify(index)))]
        if index.op == "floordiv" and self._is_a_row(*index.args):
            return self._undivided(*index.args)
        if hard := [atom for atom in atoms if self._is_hard(atom)]:
            return self._one_by_one(index) or self._opened(term, hard[0])
        return [self._linear(term, {atom.key: atom for atom in atoms})]

    def _is_free(self, atom: Atom) -> bool:
        return not atom.variables.isdisjoint(self._free)

    def _is_hard(self, atom: Atom) -> bool:
        return self._is_free(atom) and (atom.kind != "symbol" or atom.key not in self._free)

    def _is_a_row(self, place: Expr, width: Expr) -> bool:
        """Whether the index goes on with `place % width`, as that of a reshape does."""
        is_plain = not width.variables and self._own.scope.proves(less(ZERO, width))
        is_sum = len(place.variables & self._free.keys()) > 1
        return is_plain and is_sum and mod(place, width) in self._own.index[1:]

    def _one_by_one(self, index: Expr) -> list[Solution]:
        """The few points of a border need no solving, however `index` maps them."""
        own, (var, *others) = self._own, index.variables & self._free.keys()
        if others or not own.conditions or not any(e.op == "mod" for e in walk([index])):
            return []
        ends = Projection(own.scope.facts, 0).interval(own.scope.term(var))
        if ends.low is None or ends.high is None or (ends.high - ends.low).body:
            return []
        count = (ends.high - ends.low).constant + 1
        points = range(count if count <= _MOST_POINTS else 0)
        return [own.fixing(var, own.scope.expr(ends.low + at)) for at in points]

    def _undivided(self, place: Expr, width: Expr) -> list[Solution]:
        """Solve `place = target * width + column`, for a new loop over the columns."""
        own = self._own
        column = Range(_fresh(next(iter(self._free))), ZERO, width)
        rest = substitute(own.index[1:], {mod(place, width): column.var})
        around = own.around.loop(column.var, ZERO, width)
        flat = replace(own, index=(place, *rest), around=around)
        found = solved([flat], add(mul(self._target, width), column.var), mul(self._extent, width))
        return [replace(each, loops=(*each.loops, column), around=own.around) for each in found]

    def _opened(self, term: Term, atom: Atom) -> list[Solution]:
        """Take apart `atom`, or the outermost clamp or the innermost division in it."""
        own = self._own
        if atom.kind == "symbol":
            raise UnsolvableError
        if atom.kind in ("min", "max", "choice"):
            cases = zip(atom.parts, self._cases(atom), strict=True)
            return [
                own.solving(self._written(term, atom, part)).given(*way)
                for part, conditions in cases
                for way in _ways(conditions)
            ]
        atoms = [each for part in atom.parts for each in part.atoms if self._is_hard(each)]
        return self._opened(term, atoms[0]) if atoms else [self._by_digits(term, atom)]

    def _written(self, term: Term, old: Atom, new: Term) -> Expr:
        """`term`, with `new` for `old` at any depth."""
        scope = self._own.scope

        def atom(each: Atom) -> Term:
            if each is old:
                return new
            return (
                compound(each.kind, list(map(whole, each.parts)), each.key)
                if each.parts
                else of(each)
            )

        def whole(each: Term) -> Term:
            products = (math.prod(map(atom, m), start=Term(c)) for m, c in each.body.items())
            return sum(products, Term(each.constant))

        return scope.expr(whole(term))

    def _cases(self, atom: Atom) -> list[list[Expr]]:
        """For each part of a minimum, a maximum or a choice, when it is the one taken."""
        if atom.kind == "choice":
            if atom.key.key.reads:
                raise UnsolvableError
            return [[atom.key.key], [negation(atom.key.key)]]
        parts = [self._own.scope.expr(part if atom.kind == "min" else -part) for part in atom.parts]
        # Ties go to a part that moves, so that a clamp adds nothing of its own at the edge.
        ranks = [
            (not any(map(self._is_free, part.atoms)), at) for at, part in enumerate(atom.parts)
        ]
        return [
            [
                (at_most if rank < theirs else less)(part, other)
                for other, theirs in zip(parts, ranks, strict=True)
                if theirs != rank
            ]
            for part, rank in zip(parts, ranks, strict=True)
        ]

    def _by_digits(self, term: Term, division: Atom) -> Solution:
        """Loop over the quotient and the remainder, in place of a variable of the dividend."""
        own, scope, (dividend, divisor) = self._own, self._own.scope, division.parts
        units = [
            a
            for a in dividend.atoms
            if a.key in self._free and _is_unit(factor_out(dividend, a)[0])
        ]
        if not units or divisor.variables:
            raise UnsolvableError
        atom = self._longest(units)
        sign, rest = factor_out(dividend, atom)
        whole = Projection(scope.facts, 0).interval(dividend)
        if whole.low is None or whole.high is None:
            raise UnsolvableError
        base = scope.expr(divisor)
        quotient, remainder = _fresh(atom.key), _fresh(atom.key)
        if not self._is_positive(divisor):
            if division.kind != "div" or not all(map(scope.facts.proves, (whole.low, divisor))):
                raise UnsolvableError
            # Dividing by 0 gives 0, as dividing by more than any dividend does.
            base = select(less(ZERO, base), base, maximum(scope.expr(whole.high + 1), ONE))
            own = own.solving(self._written(term, division, scope.term(quotient)))
        low, high = (floordiv(scope.expr(end), base) for end in (whole.low, whole.high))
        value = mul(
            sub(add(mul(quotient, base), remainder), scope.expr(rest)), const(sign.constant)
        )
        digits = Range(quotient, low, add(high, ONE)), Range(remainder, ZERO, base)
        return own.fixing(atom.key, value, *digits)

    def _linear(self, term: Term, atoms: dict[Expr, Atom]) -> Solution:
        own, scope = self._own, self._own.scope
        factors = {var: factor_out(term, atom)[0] for var, atom in atoms.items()}
        if any(self._is_free(atom) for factor in factors.values() for atom in factor.atoms):
            raise UnsolvableError
        main = self._longest(list(atoms.values())).key
        for var in [var for var, factor in factors.items() if _is_unit(factor)]:
            stride = self._common([factor for other, factor in factors.items() if other is not var])
            length = scope.term(sub(self._free[var].stop, self._free[var].start))
            if stride is not None and (
                scope.facts.proves(stride - length) or not _is_unit(factors[main])
            ):
                return self._strided(term, atoms[var], stride, length)
        factor, rest = factor_out(term, atoms[main])
        difference, step = sub(self._target, scope.expr(rest)), scope.expr(factor)
        if _is_unit(factor):
            return own.solved.fixing(main, mul(difference, step))
        if not (self._is_positive(factor) or self._is_positive(-factor)):
            raise UnsolvableError
        return own.solved.given(equal(mod(difference, step), ZERO)).fixing(
            main, floordiv(difference, step)
        )

    def _strided(self, term: Term, atom: Atom, stride: Term, length: Term) -> Solution:
        """In `target = u + stride * rest`, only every `stride`th value of `u` can match."""
        own, scope, loop = self._own, self._own.scope, self._free[atom.key]
        sign, others = factor_out(term, atom)
        moving = Term(0, {m: c for m, c in others.body.items() if any(map(self._is_free, m))})
        first = loop.start if sign.constant > 0 else sub(ONE, loop.stop)
        step, coarse = (
            scope.expr(stride),
            scope.expr(rules.floordiv(moving, stride, self._assuming(stride))),
        )
        offset = sub(sub(self._target, scope.expr(others - moving)), first)
        more = [] if scope.facts.proves(stride - length) else [_fresh(atom.key)]
        turns = scope.simplify(floordiv(add(scope.expr(length), sub(step, ONE)), step))
        extra = more[0] if more else ZERO
        value = mul(add(add(first, mod(offset, step)), mul(step, extra)), const(sign.constant))
        # What is left says `coarse + extra = offset // step`, as an equation for the target.
        left = add(sub(add(coarse, extra), floordiv(offset, step)), self._target)
        return own.solving(left).fixing(
            atom.key, value, *[Range(each, ZERO, turns) for each in more]
        )

    def _common(self, factors: list[Term]) -> Term | None:
        """The size of the one among `factors` that divides them all, if that is over 1."""
        for each in [signed for factor in factors for signed in (factor, -factor)]:
            if not _is_unit(each) and self._is_positive(each):
                facts = self._assuming(each)
                if all(rules.floordiv(other, each, facts) * each == other for other in factors):
                    return each
        return None

    def _assuming(self, positive: Term) -> Facts:
        return self._own.scope.facts.assuming(positive - 1)

    def _is_positive(self, term: Term) -> bool:
        """Also true of a product of sizes, if none can be 0 without emptying a loop."""
        scope = self._own.scope
        if scope.facts.proves(term - 1):
            return True
        if term.constant or len(term.body) != 1 or not scope.facts.proves(term):
            return False
        loops = [less(loop.start, loop.stop) for loop in self._own.loops]
        return all(
            scope.facts.proves(of(atom) - 1)
            or (
                atom.kind == "symbol"
                and any(
                    self._own.around.proves(negation(replaced(each, {atom.key: ZERO})))
                    for each in (*loops, *self._own.limits)
                )
            )
            for atom in term.atoms
        )

    def _longest(self, atoms: list[Atom]) -> Atom:
        """The variable whose loop is likely the longest, and by default the outermost.

        A length that sizes leave open is taken to be long, the more so if the target's shares one.
        """
        order, sizes = list(self._free), _sizes_in(self._extent)

        def promise(atom: Atom) -> tuple[object, ...]:
            loop = self._free[atom.key]
            length = sub(loop.stop, loop.start)
            most = self._own.around.most(length)
            scale = math.inf if most is None else most.bit_length() // 2
            return scale, bool(_sizes_in(length) & sizes), -order.index(atom.key)

        return max(atoms, key=promise)


def _ways(conditions: list[Expr]) -> list[list[Expr]]:
    """Cases that do not overlap. To be outside a range is to be on one side or the other."""
    only = conditions[0]
    if len(conditions) > 1 or only.op != "not":
        return [conditions]
    parts = conjuncts(only.args[0])
    return [[*parts[:at], negation(part)] for at, part in enumerate(parts)]


def _is_unit(term: Term) -> bool:
    return not term.body and abs(term.constant) == 1


def _sizes_in(expr: Expr) -> set[Expr]:
    return {each for each in walk([expr]) if each.op == "size"}
