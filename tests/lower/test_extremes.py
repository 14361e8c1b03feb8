"""Trees of minima and maxima pass on a NaN from any leaf, and states are stored whole."""

import re
from functools import reduce

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import each_machine, scheduled, use_machine


def middle(library, a, b, c, *_):
    low, high = library.minimum(a, b), library.maximum(a, b)
    return library.maximum(low, library.minimum(high, c))


TREES = {
    "middle": middle,
    "chain": lambda library, *x: reduce(library.maximum, x),
    "chain from the right": lambda library, *x: reduce(lambda a, b: library.minimum(b, a), x),
    "numbers": lambda library, a, b, *_: library.minimum(
        library.maximum(-1, a), library.minimum(library.maximum(b, a), 2)
    ),
    "a node that is used twice": lambda library, a, b, c, *_: (
        library.minimum(library.maximum(a, b), c) + library.maximum(a, b)
    ),
    "a constant NaN": lambda library, a, b, *_: library.maximum(library.minimum(a, np.nan), b),
}


@each_machine
@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("text", ["g", "g.vectorize('i', 16)"])
def test_a_nan_at_any_leaf_is_passed_on(monkeypatch, machine, tree, dtype, text):
    use_machine(monkeypatch, machine)
    x = np.random.default_rng(0).integers(-9, 9, (70, 90)).astype(dtype)
    np.fill_diagonal(x, np.nan)
    element = lambda a, i: tree(vd, *[a[n, i] for n in range(len(x))])
    kernel = vd.kernel(lambda a: vd.func(a.shape[1], lambda i: element(a, i), name="g"))
    np.testing.assert_array_equal(scheduled(kernel, text)(x), tree(np, *x))


@pytest.mark.parametrize("extreme", [vd.minimum, vd.maximum])
def test_of_two_zeros_it_is_the_second(extreme):
    zeros = np.float32([0.0, -0.0] * 20)
    assert np.signbit(vd.kernel(lambda a, b: extreme(a, b))(-zeros, zeros)).tolist() == [0, 1] * 20


@pytest.mark.parametrize("name", ["minimum", "maximum"])
@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("text", ["g.vectorize('i', 16)", "g.unroll('i', 2)"])
def test_a_constant_zero_counts_as_any_other(name, zero, text):
    x, extreme = np.float32([0.0, -0.0, np.nan, 1, -1] * 9), getattr(vd, name)
    both = lambda a: (extreme(a, zero), extreme(zero, a), extreme(extreme(a, -a), zero))
    kernel = vd.kernel(lambda a: vd.func(a.size, lambda i: both(a[i]), name="g"))
    for got, want in zip(scheduled(kernel, text)(x), kernel.reference(x), strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(want[x == 0]))


def test_states_in_memory_get_no_masked_store_without_avx512(monkeypatch):
    use_machine(monkeypatch, "avx2")
    best = lambda a: vd.func(a.shape[1], lambda j: vd.argmax(99, lambda k: a[k, j]), name="g")
    kernel = scheduled(vd.kernel(best), "g.split('j', 16).reorder('k', 'jo').vectorize('ji')")
    x = data(99, 512)
    assert not re.search(r"maskmov", kernel.lower(x).assembly)
    np.testing.assert_array_equal(kernel(x), x.argmax(0))


@each_machine
@pytest.mark.parametrize("name", ["min", "max"])
@pytest.mark.parametrize("terms", [2, 9, 40])
def test_a_nan_in_any_unrolled_term_is_passed_on(monkeypatch, machine, name, terms):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def kernel(a):
        each = lambda i: getattr(vd, name)(a.shape[0], lambda k: a[k, i])
        return vd.func(a.shape[1], each, name="f")

    a = data(terms, 77)
    a[range(terms), range(terms)] = np.nan
    text = "f.split('i', 32).reorder('io', 'k', 'ii').vectorize('ii').unroll('k').prefetch('a', 64)"
    np.testing.assert_array_equal(scheduled(kernel, text)(a), getattr(a, name)(0))
