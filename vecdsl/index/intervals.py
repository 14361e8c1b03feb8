"""The values that a term takes while inner loops run, in terms of the outer ones."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from vecdsl.index import rules
from vecdsl.index.facts import WIDEST_TYPE, Facts, cases, factor_out
from vecdsl.index.terms import Atom, Term, of

# Bounds are computed in int64, where a multiple of a larger limit could overflow.
_LARGEST_LIMIT = 1 << 40
_STEPS_PER_BOUND, _SHORT = 400, 1024
# Limits can lead to each other for ever, and each level takes several frames of the stack.
_DEEPEST = 48


@dataclass(frozen=True)
class Interval:
    """From `low` to `high`, both included. None is no bound."""

    low: Term | None
    high: Term | None


def hull(intervals: Iterable[Interval], facts: Facts) -> Interval:
    intervals = list(intervals)
    lows = [each.low for each in intervals if each.low is not None]
    highs = [each.high for each in intervals if each.high is not None]
    return Interval(
        rules.minimum(lows, facts) if len(lows) == len(intervals) else None,
        rules.maximum(highs, facts) if len(highs) == len(intervals) else None,
    )


def intersection(a: Interval, b: Interval, facts: Facts) -> Interval:
    lows = [each.low for each in (a, b) if each.low is not None]
    highs = [each.high for each in (a, b) if each.high is not None]
    return Interval(
        rules.maximum(lows, facts) if lows else None, rules.minimum(highs, facts) if highs else None
    )


class Projection:
    """Bounds that hold wherever `facts` do, and use only the variables declared down to `depth`.

    With `open_choices`, they use no choice either.
    """

    def __init__(self, facts: Facts, depth: int, *, open_choices: bool = False) -> None:
        self._facts, self._depth, self._open_choices = facts, depth, open_choices
        self._found: dict[Hashable, Term | None] = {}
        self._steps = self._level = 0

    def interval(self, term: Term) -> Interval:
        return Interval(self.lower(term), self.upper(term))

    def tight(self, term: Term) -> Interval:
        """Dearer than `interval`, but it keeps `i - i // 8 * 8` short, which that takes apart."""
        found = self.interval(term)
        if found.low is not None and found.high is not None and not (found.high - found.low).body:
            return found
        low, high = self._facts.least(term), self._facts.most(term)
        return Interval(Term(int(low)), Term(int(high))) if 0 <= high - low <= _SHORT else found

    def lower(self, term: Term) -> Term | None:
        bound = self.upper(-term)
        return None if bound is None else -bound

    def upper(self, term: Term) -> Term | None:
        self._steps = _STEPS_PER_BOUND
        return self._upper(term)

    def _varies(self, atom: Atom) -> bool:
        if atom.volatile or self._facts.rank(atom)[0] > self._depth:
            return True
        return self._open_choices and (
            atom.kind == "choice" or any(self._varies(a) for part in atom.parts for a in part.atoms)
        )

    def _lower(self, term: Term) -> Term | None:
        bound = self._upper(-term)
        return None if bound is None else -bound

    def _upper(self, term: Term) -> Term | None:
        varying = [atom for atom in term.atoms if self._varies(atom)]
        if not varying:
            return term
        if term.shape not in self._found:
            self._steps -= 1
            if self._steps < 0 or self._level >= _DEEPEST:
                return None
            self._found[term.shape] = None
            last = max(varying, key=self._facts.rank)
            self._level += 1
            self._found[term.shape] = self._without(Term(0, term.body), last)
            self._level -= 1
        bound = self._found[term.shape]
        return None if bound is None else bound + term.constant

    def _without(self, term: Term, atom: Atom) -> Term | None:
        factor, rest = factor_out(term, atom)
        facts = self._facts
        if not factor.body and atom.kind in ("min", "max", "choice"):
            each = [self._upper(case) for case in cases(term, atom)]
            is_least = atom.kind == ("min" if factor.constant > 0 else "max")
            found = each if is_least else [self._greatest(each)]
            limits = self._known_limits(atom, upper=factor.constant > 0)
            return self._least([*found, *[self._upper(rest + factor * each) for each in limits]])

        def at_limits(upper: bool) -> Term | None:
            limits = self._limits(atom, upper)
            return self._least([self._upper(rest + factor * each) for each in limits])

        if facts.least(factor) >= 0:
            sides = [True]
        else:
            sides = [False] if facts.most(factor) <= 0 else [True, False]
        bound = self._greatest([at_limits(upper) for upper in sides])
        is_unit = not factor.body and abs(factor.constant) == 1
        return bound if is_unit else self._least([bound, *self._stated(term, atom)])

    def _stated(self, term: Term, atom: Atom) -> list[Term]:
        """Bounds that facts put on all of `term`. Solving them for a multiple of `atom` rounds."""
        bounds = [term + each for each in self._facts.known((atom,))]
        usable = [each for each in bounds if abs(each.constant) <= _LARGEST_LIMIT]
        return [each for each in usable if not any(map(self._varies, each.atoms))]

    def _least(self, bounds: list[Term | None]) -> Term | None:
        known = [bound for bound in bounds if bound is not None]
        return rules.minimum(known, self._facts) if known else None

    def _greatest(self, bounds: list[Term | None]) -> Term | None:
        known = [bound for bound in bounds if bound is not None]
        return rules.maximum(known, self._facts) if len(known) == len(bounds) else None

    def _known_limits(self, atom: Atom, upper: bool) -> list[Term]:
        usable = [fact for fact in self._facts.known((atom,)) if fact.constant <= _LARGEST_LIMIT]
        solved = [rules.solve(fact, atom, self._facts) for fact in usable]
        return [each[1] for each in solved if each is not None and (each[0] < 0) == upper]

    def _limits(self, atom: Atom, upper: bool) -> list[Term]:
        """Terms that each bound `atom` from above, or from below."""
        own = self._own_limit(atom, upper)
        return self._known_limits(atom, upper) + ([] if own is None else [own])

    def _own_limit(self, atom: Atom, upper: bool) -> Term | None:
        facts, bound = self._facts, self._upper if upper else self._lower
        match atom.kind, atom.parts:
            case "symbol", _:
                end = atom.high if upper else atom.low
                return Term(int(end)) if abs(end) <= WIDEST_TYPE else None
            case "div", (dividend, divisor):
                if any(map(self._varies, divisor.atoms)):
                    natural = facts.least(dividend) >= 0 and facts.least(divisor) >= 0
                    return (dividend if upper else Term()) if natural else None
                if facts.least(divisor) < 0:
                    return None
                limit = bound(dividend)
                return None if limit is None else rules.floordiv(limit, divisor, facts)
            case "mod", (_, divisor):
                if upper:
                    return rules.maximum([divisor - 1, Term()], facts)
                return rules.minimum([divisor + 1, Term()], facts)
        return bound(of(atom))


def constant_bound(term: Term, facts: Facts) -> int | None:
    """A number that `term` never exceeds, if one is known."""
    most = facts.most(term)
    return int(most) if most < math.inf else None
