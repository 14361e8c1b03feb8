"""The rows of a register tile combine their lanes together."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, each_machine, nests, scheduled, use_machine

SHAPES = [(19, 37), (8, 16), (1, 1), (3, 70), (0, 5)]


def tile(rows, lanes):
    loops = f"split('i0', {rows}).split('k0', {lanes}).reorder('i0o', 'k0o', 'i0i', 'k0i')"
    return f"y.{loops}.unroll('i0i').vectorize('k0i')"


@each_machine
@pytest.mark.parametrize("rows, lanes", [(4, 2), (5, 8), (8, 16), (12, 64)])
@pytest.mark.parametrize(
    "method, dtype",
    [("sum", "float32"), ("min", "float64"), ("max", "int8"), ("argmax", "float32")],
)
def test_each_row_gets_its_own_result(monkeypatch, machine, rows, lanes, method, dtype):
    use_machine(monkeypatch, machine)
    kernel = scheduled(vd.kernel(lambda x: getattr(x, method)(1).named("y")), tile(rows, lanes))
    cases = [[data(*shape).astype(dtype)] for shape in SHAPES]
    assert "y.rows" in agrees(kernel, lambda x: getattr(x, method)(1), *cases).loops


def test_a_nan_stays_in_its_row():
    x = data(11, 37)
    x[2, 36] = x[9, 0] = np.nan
    same(scheduled(vd.kernel(lambda x: x.max(1).named("y")), tile(8, 16))(x), x.max(1))


def test_a_tile_with_two_sides_and_two_sums():
    @vd.kernel
    def both(a, b):
        sums = lambda i, j: vd.sum(a.shape[1], lambda k: a[i, k] * b[j, k])
        most = lambda i, j: vd.max(a.shape[1], lambda k: a[i, k] + b[j, k])
        shape = a.shape[0], b.shape[0]
        return vd.func(shape, sums, name="y"), vd.func(shape, most, name="z")

    loops = "tile(i=3, j=4).split('k', 16).reorder('io', 'jo', 'ko', 'ii', 'ji', 'ki')"
    kernel = scheduled(both, f"z.join('y'); y.{loops}.unroll('ii').unroll('ji').vectorize('ki')")
    numpy = lambda a, b: (a @ b.T, (a[:, None] + b).max(2))
    agrees(kernel, numpy, [(7, 21), (9, 21)], [(1, 40), (4, 40)])


@pytest.mark.parametrize(
    "place, kind", [("inline()", "vectorized"), ("compute_at('y', 'i0i')", "unrolled")]
)
def test_the_results_make_a_vector_unless_a_stage_is_placed_among_them(place, kind):
    @vd.kernel
    def kernel(x):
        first = (x[:, 0] * 2).named("first")
        total = lambda i0: vd.sum(x.shape[1], lambda k0: x[i0, k0]) + first[i0]
        return vd.func(x.shape[0], total, name="y")

    kernel = scheduled(kernel, f"{tile(8, 16)}; first.{place}")
    exact = agrees(kernel, lambda x: x.sum(1) + x[:, 0] * 2, [(19, 37)], [(1, 1)])
    assert nests(exact, "y")[0].endswith(f"{kind} y.i0i")
