"""Reductions whose ranges move with an index: triangles, bands and lags."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, each_machine, innermost_loops, spec, use_machine

WIDTH = 50
ENDS = {
    "lower": (lambda i, n: (0, i + 1), np.tril),
    "upper": (lambda i, n: (i, n), np.triu),
    "band": (
        lambda i, n: (i, vd.minimum(i + WIDTH, n)),
        lambda a: np.triu(np.tril(a, WIDTH - 1)),
    ),
}


def product(ends):
    @vd.kernel
    def part(a, b):
        terms = lambda i: vd.range(*ends(i, a.shape[0]))
        return vd.func(b.shape, lambda i, j: vd.sum(terms(i), lambda k: a[i, k] * b[k, j]))

    return part


@vd.kernel
def lags(frames, window):
    x = frames * window
    term = lambda f, lag: vd.sum(x.shape[1] - lag, lambda t: x[f, t] * x[f, t + lag])
    return vd.func((x.shape[0], 17), term)


@each_machine
@pytest.mark.parametrize("name", ENDS)
def test_a_product_with_a_part_of_a_matrix_is_right(monkeypatch, machine, name):
    use_machine(monkeypatch, machine)
    ends, keep = ENDS[name]
    cases = [((n, n), (n, m)) for n, m in [(301, 70), (1, 1), (7, 131), (0, 3)]]
    agrees(product(ends), lambda a, b: keep(a) @ b, *cases)


@pytest.mark.parametrize("columns", [40, 1000])
@pytest.mark.parametrize("name", ENDS)
def test_such_a_product_has_a_register_tile_and_no_gather(monkeypatch, name, columns):
    use_machine(monkeypatch, "avx512")
    assembly = product(ENDS[name][0]).lower(spec(3000, 3000), spec(3000, columns)).assembly
    tile = max(innermost_loops(assembly), key=lambda body: body.count("vfmadd"))
    assert tile.count("vfmadd") >= 20
    assert "gather" not in tile


@each_machine
def test_neighbouring_lags_share_their_loads(monkeypatch, machine):
    use_machine(monkeypatch, machine)

    def numpy(frames, window):
        x = frames * window
        return np.stack([(x[:, : x.shape[1] - k] * x[:, k:]).sum(1) for k in range(17)], 1)

    exact = agrees(lags, numpy, [(1001, 441), (441,)], [(3, 17), (17,)])
    assert 'unroll("lagi")' in str(exact.schedule)


def test_many_small_triangles_have_lanes_across_the_batch(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def inversions(x):
        later = lambda r, i: vd.sum(i, lambda j: vd.sign(x[r, j] - x[r, i]))
        return vd.func(x.shape[0], lambda r: vd.sum(x.shape[1], lambda i: later(r, i)))

    x = data(1003, 29)
    compiled = inversions.compile(x)
    same(compiled(x), np.tril(np.sign(x[:, None] - x[:, :, None]), -1).sum((1, 2)))
    assert "vectorized for f0.j.r" in compiled.loops
