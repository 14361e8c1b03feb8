"""Lanes that meet in one element, and what partial vectors load or leave out."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, each_machine, scheduled, use_machine

UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum}


@each_machine
@pytest.mark.parametrize("lanes", [3, 16, 48])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
@pytest.mark.parametrize("how", UFUNCS)
def test_a_row_goes_to_one_element(monkeypatch, machine, how, dtype, lanes):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def totals(x, ids):
        term = lambda n, j: (ids[n], x[n, j])
        return vd.scatter(7, x.shape, term, combine=how, fill=1, name="y")

    def numpy(x, ids):
        y = np.ones(7, dtype)
        UFUNCS[how].at(y, ids, UFUNCS[how].reduce(x, 1, dtype))
        return y

    x, ids = (20 * data(23, 37)).astype(np.int32).astype(dtype), np.arange(23) * 3 % 5
    agrees(scheduled(totals, f"y.vectorize('j', {lanes})"), numpy, [x, ids])


@each_machine
@pytest.mark.parametrize("columns", [1, 3, 10, 15, 21])
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8", "bool"])
def test_the_known_end_of_a_row_is_updated_in_pieces(monkeypatch, machine, dtype, columns):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def highest(x, ids):
        term = lambda n, j: ((ids[n], j), x[n, j])
        return vd.scatter((7, x.shape[1]), x.shape, term, combine="max", fill=0, name="y")

    def numpy(x, ids):
        y = np.zeros((7, columns), dtype)
        np.maximum.at(y, ids, x)
        return y

    x, ids = (2 * data(23, columns)).astype(np.int32).astype(dtype), np.arange(23) * 3 % 5
    agrees(scheduled(highest, "y.vectorize('j', 16)"), numpy, [x, ids])


@each_machine
def test_a_partial_vector_gathers_once_for_all_its_terms(monkeypatch, machine):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def weighted(points, w):
        @vd.func(points.shape[0])
        def y(i):
            return vd.sum(w.size, lambda k: vd.abs(points[i, 0] - w[k]) * points[i, 5])

        return y

    def numpy(points, w):
        return (np.abs(points[:, :1] - w) * points[:, 5:6]).sum(1)

    kernel = scheduled(weighted, "y.split('i', 32).reorder('io', 'k', 'ii').vectorize('ii')")
    compiled = agrees(kernel, numpy, [(45, 7), (9,)], [(3, 7), (5,)], [(3, 6), (0,)])
    assert "steady" in compiled.source


@each_machine
@pytest.mark.parametrize("width", [65, 80, 100, 113])
def test_functions_at_the_known_end_of_a_row(monkeypatch, machine, width):
    use_machine(monkeypatch, machine)
    kernel = vd.kernel(lambda x: (vd.log(x * x + 1) + vd.sin(x)).named("y"))
    x, got = data(3, width), np.full((3, width), np.nan, np.float32)
    scheduled(kernel, "y.vectorize('i1', 64)").compile(x)(x, out=got)
    np.testing.assert_allclose(got, np.log(x * x + 1) + np.sin(x), atol=1e-5)


@each_machine
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("how", ["argmin", "argmax"])
@pytest.mark.parametrize("text", ["y", "y.vectorize('k0', 8)", "y.vectorize('i0', 32)"])
def test_a_search_keeps_the_first_of_any_nans_and_zeros(monkeypatch, machine, text, how, dtype):
    use_machine(monkeypatch, machine)
    bits = np.dtype(dtype).str.replace("f", "u")
    nans = (np.array([np.nan, -np.nan], dtype).view(bits)[:, None] + np.uint8([0, 5])).view(dtype)
    values = np.concatenate([nans.ravel(), np.array([0.0, -0.0, np.inf, -np.inf] * 9, dtype)])
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.choice(part, (45, 19)) for part in (values, values[4:], values[4:6])])
    kernel = vd.kernel(lambda x: getattr(x, how)(1).named("y"))
    same(scheduled(kernel, text)(x), getattr(x, how)(1))
