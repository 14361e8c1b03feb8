"""How much a stream of calls compiles."""

import itertools

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, doubled, same
from vecdsl.jit import executable
from vecdsl.jit.variants import MOST_LAYOUTS, Specialization
from vecdsl.lang.expr import size
from vecdsl.lower.variant import DENSE


def test_only_sizes_seen_to_vary_become_run_time_values():
    sizes, state, fixed = [size(name) for name in "abcde"], Specialization(), []
    for extents in ["11111", "11111", "21111", "11111", "31112", "12111"]:
        state = state.covering(dict(zip(sizes, map(int, extents), strict=True)), (DENSE,))
        fixed.append("".join(each.attr for each in state.extents))
    assert fixed == ["abcde", "abcde", "bcde", "bcde", "bcd", ""]


def test_any_stream_of_shapes_compiles_at_most_four_times(compiles):
    double = vd.kernel(doubled)
    for shape in itertools.product([2, 1, 0], repeat=5):
        same(double(data(*shape)), data(*shape) * 2)
    assert compiles() == 4


def test_scalars_compile_nothing(compiles):
    affine = vd.kernel(lambda x, a, n, flag: vd.where(flag, x * a, x + n))
    for n in range(-3, 4):
        same(affine(data(5), n / 4, n, n > 0), data(5) * (n / 4) if n > 0 else data(5) + n)
    assert compiles() == 1


def test_a_dense_call_does_not_settle_for_strided_code(compiles):
    double, x = vd.kernel(doubled), data(8, 16)
    for view in [x[::2, ::2], x[:4, :8], x[:4, :8].copy()] * 2:
        same(double(view), view * 2)
    assert compiles() == 3


def test_layouts_compile_a_bounded_number_of_times(compiles):
    add, x = vd.kernel(lambda a, b: a + b), data(8, 8)
    views = [x[:4, :4].copy(), x[:4, :4], x[:4, :4].T, x[::2, ::-2]]
    for a, b in list(itertools.product(views, views)) * 2:
        same(add(a, b), a + b)
    assert compiles() == 1 + MOST_LAYOUTS + 1


def test_an_int_may_be_any_int64(compiles):
    mix = vd.kernel(lambda x, seed: (x + seed) * 3 // 3)
    x = np.arange(20)
    for seed in [2**31 - 1, 2**31, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63), 5]:
        same(mix(x, seed), (x + seed) * 3 // 3)
    assert compiles() == 2


@pytest.mark.parametrize("compiled", [False, True])
def test_a_large_int_may_bound_a_loop(compiled):
    total = vd.kernel(lambda n: vd.sum(vd.range(n, n + 3), lambda k: k))
    total = total.compile(1) if compiled else total
    for n in [1, 2**40, -(2**41), 2, 2**40]:
        assert total(n) == 3 * n + 3


def test_a_large_int_may_be_an_index_or_a_slice():
    x = data(5)
    pick, head = vd.kernel(lambda x, n: x[n % x.size] + x[n - 1]), vd.kernel(lambda x, n: x[:n])
    assert pick(x, 2) == x[2] + x[1]
    with pytest.raises(vd.BoundsError):
        pick(x, 2**32 + 2)
    for n in [2, 2**32 + 2, 2**63 - 1]:
        same(head(x, n), x[:n])


def watched(kernel, monkeypatch):
    """A function that calls `kernel` for a shape, and gives the code that ran."""
    ran, bind = [], executable.bind

    def noting(library, signature, constants):
        entry = bind(library, signature, constants)

        def call(arguments, out):
            result = entry(arguments, out)
            ran.extend([library] * (type(result) is not int))
            return result

        return call

    def library_for(*shape):
        same(kernel(data(*shape)), data(*shape) * 2)
        return ran[-1]

    monkeypatch.setattr(executable, "bind", noting)
    return library_for


@pytest.mark.parametrize("trials", [0, 1, 2, 9])
def test_the_first_large_shape_keeps_code_of_its_own(trials, compiles, monkeypatch):
    code_for = watched(vd.kernel(doubled), monkeypatch)
    small = [code_for(n, n + 1) for n in range(2, 2 + trials)]
    large = code_for(300, 301)
    others = [code_for(*shape) for shape in [(20, 30), (301, 300), (5, 5), (400, 400)]]
    assert large not in (*small, *others)
    assert code_for(300, 301) is large
    assert compiles() <= 4


def test_after_a_large_call_only_its_own_changes_count(compiles):
    double = vd.kernel(doubled)
    for shape in [(3, 4), (300, 301), (17, 301), (900, 301), (1, 301)]:
        same(double(data(*shape)), data(*shape) * 2)
    assert compiles() == 3
    same(double(data(300, 5)), data(300, 5) * 2)
    assert compiles() == 4


def test_a_large_call_compiles_nothing_for_sizes_that_were_left_open(compiles):
    double = vd.kernel(doubled).compile(vd.Spec((None, None), "float32"))
    for shape in [(3, 4), (300, 301)]:
        same(double(data(*shape)), data(*shape) * 2)
    assert compiles() == 1


def test_a_large_call_leaves_code_that_serves_its_neighbours(compiles):
    double = vd.kernel(doubled)
    for rows in (10, 20, 100_000, 100_001, 7):
        same(double(data(rows, 3)), data(rows, 3) * 2)
    assert compiles() == 3
