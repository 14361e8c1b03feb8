"""Register tiles with two sides, and those of folds."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import vecdsl as vd
from example_kernels import data
from lower.scheduled import agrees, each_machine, nests, spec, use_machine


def _rows(lowered, name):
    """The axes along which the states are unrolled, where they take in their terms."""
    return set(re.findall(rf"unrolled {name}\.(\w)", nests(lowered, f"{name}.state")[-1]))


@vd.kernel
def filter_gradient(x, dy):
    def element(r, s, c, o):
        return vd.sum(dy.shape[:2], lambda i, j: x[i + r, j + s, c] * dy[i, j, o])

    return vd.func((3, 3, x.shape[2], dy.shape[2]), element, name="g")


@vd.kernel
def dots(a, b):
    element = lambda p, q: vd.sum(a.shape[1], lambda k: a[p, k] * b[q, k])
    return vd.func((a.shape[0], b.shape[0]), element, name="g")


@vd.kernel
def queues(x, rates):
    def element(n, k):
        return vd.fold(x.shape[1], 0.0, lambda s, t: vd.maximum(s + x[n, t] - rates[k], 0))

    return vd.func((x.shape[0], rates.size), element, name="g")


@each_machine
def test_a_short_side_gets_a_second(monkeypatch, machine):
    lanes = use_machine(monkeypatch, machine).vector_bytes // 4

    def numpy(x, dy):
        return np.einsum("ijcrs,ijo->rsco", sliding_window_view(x, (3, 3), (0, 1)), dy)

    cases = ((23, 41, 3), (21, 39, lanes)), ((3, 3, 1), (1, 1, 5)), ((9, 4, 7), (7, 2, 19))
    assert len(_rows(agrees(filter_gradient, numpy, *cases), "g") - {"j"}) == 2


@each_machine
def test_lanes_along_the_terms_share_both_operands(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    cases = ((7, 2051), (6, 2051)), ((1, 3), (2, 3)), ((0, 40), (5, 40)), ((5, 0), (3, 0))
    assert _rows(agrees(dots, lambda a, b: a @ b.T, *cases), "g") == {"p", "q"}


@each_machine
@pytest.mark.parametrize("count", [3, 8, 37])
def test_a_long_fold_takes_its_steps_in_order_for_several_rows(monkeypatch, machine, count):
    use_machine(monkeypatch, machine)

    def numpy(x, rates):
        lengths = np.zeros((len(x), count), np.float32)
        for column in x.T:
            lengths = np.maximum(lengths + column[:, None] - rates, 0)
        return lengths

    rates = data(count)
    cases = [(data(*shape), rates) for shape in ((203, 1301), (1, 1), (19, 0), (33, 17))]
    assert _rows(agrees(queues, numpy, *cases), "g") - {"t"}


def test_a_short_fold_unrolls_its_steps_instead(monkeypatch):
    use_machine(monkeypatch, "avx2")
    assert _rows(queues.lower(spec(2003, 11), spec(48)), "g") == {"t"}


def test_a_producer_keeps_its_tile_if_single_rows_would_lose_the_first_cache(monkeypatch):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def likeness(x, y):
        return vd.exp(-abs(x[:, None] - y).sum(2).named("g"))

    assert _rows(likeness.lower(spec(1201, 27), spec(703, 27)), "g") == {"i"}
