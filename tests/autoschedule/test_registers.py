"""Lanes are few enough to stay in registers, and short rows are taken several at a time."""

import re
from functools import reduce

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import agrees, buffers, each_machine, spec, use_machine


def lanes(lowered):
    return max(map(int, re.findall(r"<(\d+) x (?:float|i16)>", lowered.source)))


def around(x):
    return [x[a : x.shape[0] - 4 + a, b : x.shape[1] - 4 + b] for a in range(5) for b in range(5)]


def peaks(library, x):
    """Each neighbour is needed twice, so all are held at once."""
    most, least = (reduce(each, around(x)) for each in (library.maximum, library.minimum))
    return (x[2:-2, 2:-2] == most) | (x[2:-2, 2:-2] == least)


@pytest.mark.parametrize("machine, vector", [("avx512", 16), ("avx2", 8)])
def test_a_map_that_holds_many_values_takes_one_vector_of_them(monkeypatch, machine, vector):
    use_machine(monkeypatch, machine)
    kernel = vd.kernel(lambda x: peaks(vd, x))
    assert lanes(agrees(kernel, lambda x: peaks(np, x), [(40, 1030)], [(5, 9)])) == vector
    summed = vd.kernel(lambda x: sum(around(x)) > 0)
    assert lanes(summed.lower(spec(40, 1028))) > vector


def test_a_cheap_stage_is_inlined_if_its_reader_loads_the_same_elements():
    def sorted_columns(library, x):
        a, b, c = x[:-2], x[1:-1], x[2:]
        low, high = library.minimum(a, b), library.maximum(a, b)
        middle = library.maximum(low, library.minimum(high, c))
        ranks = library.minimum(low, c), middle, library.maximum(high, c)
        return sum(rank[:, :-2] - rank[:, 1:-1] + rank[:, 2:] for rank in ranks)

    kernel = vd.kernel(lambda x: sorted_columns(vd, x))
    assert not buffers(agrees(kernel, lambda x: sorted_columns(np, x), [(300, 515)]))


def centred(x):
    return x - x.max(1, keepdims=True)


@each_machine
def test_short_rows_are_reduced_several_at_a_time_in_small_tiles(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    kernel = vd.kernel(lambda x: centred(centred(x) * x))
    exact = agrees(kernel, lambda x: centred(centred(x) * x), [(20_011, 47)], [(3, 2)])
    tiles = [extents for name, extents in buffers(exact).items() if "." not in name]
    assert ".rows" in exact.loops
    assert all(rows % 16 == 0 and rows <= 256 for rows, *_ in tiles)


def test_long_rows_are_reduced_one_at_a_time():
    assert ".rows" not in vd.kernel(centred).lower(spec(2000, 1024)).loops


def test_a_product_fetches_the_short_rows_that_are_its_terms():
    kernel = vd.kernel(lambda x, y: x.T @ y)
    schedule = kernel.lower(spec(300_000, 13), spec(300_000, 13)).schedule
    assert {"x", "y"} == {each.source for each in schedule.directives if each.method == "prefetch"}
    vd.check(kernel.with_schedule(schedule), data(999, 13), data(999, 13), against=kernel)
