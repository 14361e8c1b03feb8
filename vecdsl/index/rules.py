"""Division, remainder, minimum and maximum of terms, simplified by what is known."""

import itertools
import math
from collections.abc import Iterable

from vecdsl.index.facts import Facts, cases
from vecdsl.index.terms import Atom, Kind, Term, compound

_MOST_OPERANDS, _LEAST_FACTORED = 8, 3


def floordiv(dividend: Term, divisor: Term, facts: Facts) -> Term:
    if divisor.body:
        return _by_a_term(dividend, divisor, facts)[0]
    if divisor.constant <= 0:
        return floordiv(-dividend, -divisor, facts) if divisor.constant else Term()
    whole, rest = _multiples(dividend, divisor.constant)
    if (quotient := _fixed_quotient(rest, divisor.constant, facts)) is not None:
        return whole + quotient
    if split := _in_blocks(rest, divisor.constant, facts):
        size, blocks, _ = split
        return whole + floordiv(blocks, Term(divisor.constant // size), facts)
    common = math.gcd(divisor.constant, *rest.body.values())
    rest = _multiples(rest, common)[0]
    return whole + compound("div", [rest, Term(divisor.constant // common)])


def mod(dividend: Term, divisor: Term, facts: Facts) -> Term:
    if divisor.body:
        return _by_a_term(dividend, divisor, facts)[1]
    if divisor.constant <= 0:
        return -mod(-dividend, -divisor, facts) if divisor.constant else Term()
    rest = _multiples(dividend, divisor.constant)[1]
    if (quotient := _fixed_quotient(rest, divisor.constant, facts)) is not None:
        return rest - quotient * divisor.constant
    if split := _in_blocks(rest, divisor.constant, facts):
        size, blocks, within = split
        return mod(blocks, Term(divisor.constant // size), facts) * size + within
    return compound("mod", [rest, divisor])


def _in_blocks(term: Term, divisor: int, facts: Facts) -> tuple[int, Term, Term] | None:
    """`term` as `size * blocks + within`, where `size` divides `divisor` and exceeds `within`.

    So the lanes of one vector have one quotient, if their number divides the divisor.
    """
    for size in sorted({math.gcd(each, divisor) for each in term.body.values()}, reverse=True):
        blocks, within = _multiples(term, size)
        if within.body and (carry := _fixed_quotient(within, size, facts)) is not None:
            return size, blocks + carry, within - carry * size
    return None


def _multiples(term: Term, divisor: int) -> tuple[Term, Term]:
    """`whole` and `rest` for which `term` is `whole * divisor + rest`."""
    whole = {m: c // divisor for m, c in term.body.items() if c % divisor == 0}
    rest = {m: c for m, c in term.body.items() if c % divisor}
    return Term(term.constant // divisor, whole), Term(term.constant % divisor, rest)


def _fixed_quotient(term: Term, divisor: int, facts: Facts) -> int | None:
    low = facts.least(term)
    if low == -math.inf:
        return None
    quotient = int(low) // divisor
    return quotient if facts.most(term) < (quotient + 1) * divisor else None


def _by_a_term(dividend: Term, divisor: Term, facts: Facts) -> tuple[Term, Term]:
    if facts.least(divisor) >= 1:
        if facts.least(dividend) >= 0 and facts.least(divisor - 1 - dividend) >= 0:
            return Term(), dividend
        if set(dividend.atoms) & set(divisor.atoms):
            whole, rest = divmod(dividend, divisor)
            for carry in (0, -1):
                left = rest - divisor * carry
                if facts.least(left) >= 0 and facts.least(divisor - 1 - left) >= 0:
                    return whole + carry, left
    return compound("div", [dividend, divisor]), compound("mod", [dividend, divisor])


def recombined(term: Term, facts: Facts) -> Term:
    """`term` with each `d * (x // d) + x % d` in it written as `x`."""
    for monomial in list(term.body):
        atom = monomial[0]
        if len(monomial) == 1 and atom.kind == "mod" and monomial in term.body:
            dividend, divisor = atom.parts
            if len(term.body) > 1 and facts.least(divisor) >= 1:
                quotient = floordiv(dividend, divisor, facts)
                divisions = {each for each in quotient.atoms if each.kind == "div"}
                if divisions & set(term.atoms):
                    remainder = (dividend - quotient * divisor) * term.body[monomial]
                    other = term.without(monomial) + remainder
                    if len(other.body) < len(term.body) + len(dividend.body) - 1:
                        term = other
    return term


def unbent(term: Term) -> Term:
    """`term` without pairs of extremes that bend at one place and cancel.

    The lengths of `x[:2]` and `x[2:]` do: `min(n, 2) + max(n - 2, 0)` is `n`.
    """
    extremes = [m[0] for m in term.body if len(m) == 1 and m[0].kind in ("min", "max")]
    for one, other in itertools.combinations([e for e in extremes if len(e.parts) == 2], 2):
        own, theirs = term.body[(one,)], term.body[(other,)]
        if own != (-theirs if one.kind == other.kind else theirs):
            continue
        for c, d in (other.parts, other.parts[::-1]):
            a, b = one.parts
            if a - b == c - d:
                # Where `one` is `a`, `other` is `c` if it is of the same kind, and otherwise `d`.
                straight = a * own + (c if one.kind == other.kind else d) * theirs
                return unbent(term.without((one,)).without((other,)) + straight)
    return term


def minimum(terms: Iterable[Term], facts: Facts) -> Term:
    return _extreme("min", terms, facts)


def maximum(terms: Iterable[Term], facts: Facts) -> Term:
    return _extreme("max", terms, facts)


def _extreme(kind: Kind, terms: Iterable[Term], facts: Facts) -> Term:
    terms = list(dict.fromkeys(terms))
    if len(terms) == 1:
        return terms[0]
    kept = _deciding(kind, terms, facts)
    if len(kept) >= max(len(terms), _LEAST_FACTORED) and (shared := _shared_extremes(terms)).body:
        return shared + _extreme(kind, [term - shared for term in terms], facts)
    opened = [case for each in kept for case in _through_a_quotient(kind, each, facts)]
    if len(opened) > len(kept):
        kept = min(_deciding(kind, opened, facts), kept, key=len)
    if len(kept) == 1:
        return kept[0]
    # With the first operand's constant outside, shifted copies share one atom.
    kept.sort(key=lambda term: (not term.body, Term(0, term.body).digest))
    shift = kept[0].constant
    return compound(kind, [term - shift for term in kept]) + shift


def _shared_extremes(terms: list[Term]) -> Term:
    """Left inside, these would multiply the operands at each stage of a chain."""
    shared = {
        monomial: factor
        for monomial, factor in terms[0].body.items()
        if any(atom.kind in ("min", "max") for atom in monomial)
        and all(term.body.get(monomial) == factor for term in terms)
    }
    return Term(0, shared)


def _deciding(kind: Kind, terms: list[Term], facts: Facts) -> list[Term]:
    """The operands that no other is known to beat."""
    sign, kept = 1 if kind == "min" else -1, list[Term]()
    for term in (case for each in terms for case in _flattened(kind, each)):
        if len(kept) > _MOST_OPERANDS:
            kept.append(term)
        elif not any(facts.least((term - other) * sign) >= 0 for other in kept):
            kept = [other for other in kept if facts.least((other - term) * sign) < 0] + [term]
    return kept


def _through_a_quotient(kind: Kind, term: Term, facts: Facts) -> list[Term]:
    """`min(a, b) // 8 * 8` is the least of `a // 8 * 8` and `b // 8 * 8`.

    Each stage of a chain rounds its reader's end up to whole vectors, and this undoes that.
    """
    for (atom, *others), factor in term.body.items():
        if atom.kind == "div" and not others and not atom.parts[1].body:
            dividend, divisor = atom.parts
            rises = (factor > 0) == (divisor.constant > 0)
            parts = _flattened("min" if rises == (kind == "min") else "max", dividend)
            if len(parts) > 1:
                rest = term.without((atom,))
                return [rest + floordiv(each, divisor, facts) * factor for each in parts]
    return [term]


def _flattened(kind: Kind, term: Term) -> list[Term]:
    same = [
        m[0]
        for m, c in term.body.items()
        if len(m) == 1 and m[0].kind in ("min", "max") and (m[0].kind == kind) == (c > 0)
    ]
    return cases(term, same[0]) if len(same) == 1 else [term]


def choice(selector: Atom, yes: Term, no: Term) -> Term:
    """`yes` or `no`, as the opaque condition `selector` decides."""
    if yes == no:
        return yes
    common = Term(0, {m: c for m, c in yes.body.items() if no.body.get(m) == c})
    return compound("choice", [yes - common, no - common], selector) + common


def solve(fact: Term, atom: Atom, facts: Facts) -> tuple[int, Term] | None:
    """`fact >= 0` as `(1, least atom)` or `(-1, greatest atom)`, if it is linear in `atom`.

    It may also lie in one quotient, as the counter of two fused loops does.
    """
    coefficient = fact.body.get((atom,), 0)
    rest = fact.without((atom,))
    if not coefficient and (undivided := _multiplied_through(fact, atom)) is not None:
        return solve(undivided, atom, facts)
    if not coefficient or atom in rest.atoms:
        return None
    quotient = floordiv(rest, Term(abs(coefficient)), facts) if abs(coefficient) > 1 else rest
    return (1, -quotient) if coefficient > 0 else (-1, quotient)


def _multiplied_through(fact: Term, atom: Atom) -> Term | None:
    """`x // d + r >= 0` is `x + r * d >= 0`, and `r - x // d >= 0` is `(r + 1) * d > x`."""
    moving = [m for m in fact.body if any(each.variables & atom.variables for each in m)]
    if len(moving) != 1 or len(moving[0]) > 1 or moving[0][0].kind != "div":
        return None
    (dividend, divisor), sign = moving[0][0].parts, fact.body[moving[0]]
    is_small = max(map(abs, (fact.constant, *fact.body.values(), divisor.constant))) < 1 << 30
    if abs(sign) != 1 or not is_small or divisor.body or divisor.constant < 1:
        return None
    rest = fact.without(moving[0])
    return dividend + rest * divisor if sign > 0 else (rest + 1) * divisor - 1 - dividend
