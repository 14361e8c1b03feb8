"""Products with few columns or few rows, and the reductions that take their results."""

import re

import numpy as np
import pytest

import vecdsl as vd
from lower.scheduled import (
    agrees,
    each_machine,
    innermost_loops,
    largest_buffer,
    nests,
    spec,
    use_machine,
)

product = vd.kernel(lambda a, b: (a @ b).named("c"))


def fetched(lowered):
    return {*re.findall(r"prefetch \d+ bytes after (\w+)", lowered.loops)}


@pytest.mark.parametrize(
    "a, b, wanted",
    [
        ((30_011, 96), (96, 32), {"a"}),
        ((301, 96), (96, 32), set()),
        ((1024, 1024), (1024, 1024), set()),
        ((601, 24, 64), (601, 64, 16), {"a", "b"}),
    ],
    ids=["tall", "in cache", "used often", "batch"],
)
def test_a_register_tile_fetches_operands_that_it_uses_little(monkeypatch, a, b, wanted):
    use_machine(monkeypatch, "avx2")
    assert fetched(agrees(product, np.matmul, [a, b])) == wanted


def test_the_rows_of_a_register_tile_take_turns_to_fetch(monkeypatch):
    use_machine(monkeypatch, "avx2")
    loops = innermost_loops(product.compile(spec(30_000, 96), spec(96, 32)).assembly)
    hottest = max(loops, key=lambda body: body.count("vfmadd"))
    assert 0 < 8 * hottest.count("prefetch") <= hottest.count("vfmadd")


@pytest.mark.parametrize("terms", [200, 784, 8003])
def test_a_large_operand_is_not_turned_for_the_sake_of_few_columns(monkeypatch, terms):
    use_machine(monkeypatch, "avx512")
    lowered = product.lower(spec(16_000_000 // terms, terms), spec(terms, 10))
    assert "a_cache" not in lowered.loops
    assert "parallel c.k0" not in nests(lowered, "c")[-1]


def search(a, b):
    return (a @ b.T).argmax(1)


def nearest_both_ways(a, b):
    scores = a @ b.T
    return scores.max(0), scores.max(1)


def centred_gram(x):
    centred = x - x.max(0)
    return centred.T @ centred


@each_machine
@pytest.mark.parametrize(
    "function, shapes, whole",
    [
        (search, [(31, 48), (100_003, 48)], 31 * 100_003),
        (nearest_both_ways, [(1501, 12), (2503, 12)], 1501 * 2503),
        (centred_gram, [(200_003, 13)], 200_003 * 13),
    ],
    ids=["search", "both ways", "gram"],
)
def test_the_terms_of_a_long_reduction_are_never_whole(
    monkeypatch, machine, function, shapes, whole
):
    use_machine(monkeypatch, machine)
    rng = np.random.default_rng(0)
    large, small = (
        [rng.integers(-1, 2, [min(n, most) for n in each]).astype(np.float32) for each in shapes]
        for most in (whole, 67)
    )
    assert largest_buffer(agrees(vd.kernel(function), function, large, small)) < whole / 8
