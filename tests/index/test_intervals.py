import pytest

import integer_cases
from vecdsl.index import rules
from vecdsl.index.facts import Facts
from vecdsl.index.intervals import Interval, Projection, hull, intersection
from vecdsl.index.terms import Term, symbol

n = symbol("n", 1)
outer, inner = symbol("outer", 2, frozenset(["outer"])), symbol("inner", 3, frozenset(["inner"]))
# for outer in 0..n: for inner in 0..8
TILES = Facts().declaring("outer").assuming(outer, n - 1 - outer)
TILES = TILES.declaring("inner").assuming(inner, -inner + 7)


def test_projections_hold_and_use_only_outer_variables():
    cases = integer_cases.suite()
    assert sum(map(integer_cases.check_projections, cases)) > 4 * len(cases)


def test_a_tile_spans_its_inner_loop():
    index = outer * 8 + inner - 1
    assert Projection(TILES, 2).interval(index) == Interval(index, index)
    assert Projection(TILES, 1).interval(index) == Interval(outer * 8 - 1, outer * 8 + 6)
    assert Projection(TILES, 0).interval(index) == Interval(Term(-1), n * 8 - 2)


def test_a_reversed_or_divided_index():
    assert Projection(TILES, 1).interval(n - inner) == Interval(n - 7, n)
    halved = rules.floordiv(outer * 8 + inner, Term(2), TILES)
    assert Projection(TILES, 1).interval(halved) == Interval(outer * 4, outer * 4 + 3)


def test_data_is_bounded_only_by_a_narrow_type():
    byte = symbol("a byte", 4, low=0, high=255, volatile=True)
    word = symbol("a word", 5, low=0, high=2**32 - 1, volatile=True)
    assert Projection(TILES, 2).interval(byte + n) == Interval(n, n + 255)
    assert Projection(TILES, 2).interval(word) == Interval(Term(0), None)


@pytest.mark.parametrize("bits", [31, 63])
def test_a_comparison_with_wide_data_puts_no_limit_of_its_type_into_a_bound(bits):
    inside = frozenset(["outer"])
    length = symbol(("length", bits), 6, inside, low=-(2**bits), high=2**bits - 1, volatile=True)
    facts = TILES.assuming(length - 1 - outer)
    assert Projection(facts, 0).interval(outer * 8) == Interval(Term(0), n * 8 - 8)


def test_a_limit_whose_multiples_overflow_is_not_used():
    assert Projection(TILES.assuming(-outer + 2**61), 0).upper(outer * 8) == n * 8 - 8


def test_hull_and_intersection():
    a, b = Interval(n, n + 4), Interval(n + 1, None)
    assert hull([a, b], TILES) == Interval(n, None)
    assert intersection(a, b, TILES) == Interval(n + 1, n + 4)


def test_a_long_chain_of_limits_does_not_overflow_the_stack():
    facts, last = Facts(), Term(9)
    for at in range(400):
        link = symbol(f"link{at}", at + 10, frozenset([f"link{at}"]))
        facts, last = facts.declaring(f"link{at}").assuming(last - link), link
    assert Projection(facts, 0).upper(last) in (None, Term(9))


def test_an_end_that_is_rounded_up_and_cut_off_again_is_the_same_end():
    end = rules.minimum([outer * 64 + 63, n - 1], TILES)
    rounded = rules.floordiv(end, Term(8), TILES) * 8 + 7
    assert rules.minimum([rounded, n - 1], TILES) == end
    assert rules.maximum([-rounded, -n + 1], TILES) == rules.maximum([-end, -n + 1], TILES)
