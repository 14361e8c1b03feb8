"""Large operands come from memory once, and a reader does not cramp its producer."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import (
    buffers,
    each_machine,
    largest_buffer,
    nests,
    open_sizes,
    spec,
    use_machine,
)


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def dense(is_turned):
    @vd.kernel
    def layer(x, w):
        weight = (lambda k, j: w[j, k]) if is_turned else (lambda k, j: w[k, j])
        shape = x.shape[0], w.shape[not is_turned]
        z = vd.func(
            shape, lambda i, j: vd.sum(x.shape[1], lambda k: x[i, k] * weight(k, j)), name="z"
        )
        return vd.maximum(z, 0)

    return layer


@each_machine
@pytest.mark.parametrize("rows", [2, 3, 7, 12, 19])
@pytest.mark.parametrize("is_turned", [False, True], ids=["by columns", "by rows"])
def test_a_layer_on_a_few_rows_is_right(monkeypatch, machine, rows, is_turned):
    use_machine(monkeypatch, machine)
    x, w = whole_numbers(rows, 1531), whole_numbers(1531, 2003)
    given = np.ascontiguousarray(w.T) if is_turned else w
    same(dense(is_turned)(x, given), np.maximum(x @ w, 0))


@pytest.mark.parametrize("rows", [7, 19])
@pytest.mark.parametrize("is_turned", [False, True], ids=["by columns", "by rows"])
def test_a_few_rows_share_each_weight(monkeypatch, rows, is_turned):
    use_machine(monkeypatch, "avx2")
    loops = dense(is_turned).lower(spec(rows, 3001), spec(3001, 3001)).loops
    assert re.search(
        r"(unrolled|vectorized) for z\.ii? in .*\n(.*for .*\n)*.*\bx(_cache)?\[", loops
    )


def test_strips_down_a_large_array_take_a_few_of_its_rows_together(monkeypatch):
    use_machine(monkeypatch, "avx2")
    loops = dense(False).lower(spec(12, 2003), spec(2003, 3001)).loops
    assert re.search(r"for z\.ko+ in 0\.\.126:\n(.*\n)*?.* for z\.j\w*o in ", loops)


def test_a_pool_leaves_a_convolution_its_register_tile(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def pooled(x, w):
        @vd.func((x.shape[0], w.shape[0], 59, 59))
        def z(b, f, i, j):
            return vd.sum(w.shape[1:], lambda c, u, v: x[b, c, i + u, j + v] * w[f, c, u, v])

        pool = lambda b, f, i, j: vd.max((2, 2), lambda u, v: z[b, f, 2 * i + u, 2 * j + v])
        return vd.func((*z.shape[:2], 29, 29), pool)

    assert "unrolled for z.f" in pooled.lower(spec(37, 6, 63, 63), spec(10, 6, 5, 5)).loops


def test_scans_along_two_axes_go_image_by_image(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def areas(a):
        @vd.recurrence(a.shape, a.dtype, over="j")
        def across(across, b, i, j):
            return a[b, i, j] + vd.where(j == 0, 0, across[b, i, j - 1])

        @vd.recurrence(a.shape, a.dtype, over="i")
        def down(down, b, i, j):
            return across[b, i, j] + vd.where(i == 0, 0, down[b, i - 1, j])

        return down

    assert np.prod(buffers(areas.lower(spec(130, 201, 301)))["across"]) < 130 * 201 * 301 // 8


@vd.kernel
def cholesky(a):
    @vd.recurrence(a.shape, a.dtype, over=("i", "j"))
    def low(low, b, i, j):
        rest = a[b, i, j] - vd.sum(j, lambda k: low[b, i, k] * low[b, j, k])
        return vd.where(j > i, 0, vd.where(j == i, vd.sqrt(rest), rest / low[b, j, j]))

    return low


@each_machine
@pytest.mark.parametrize("batch, order", [(1001, 4), (403, 19)])
def test_a_batch_of_factorizations_has_lanes_across_it_and_no_checks(
    monkeypatch, machine, batch, order
):
    use_machine(monkeypatch, machine)
    a = np.random.default_rng(0).uniform(-0.5, 0.5, (batch, order, order))
    a = a + a.transpose(0, 2, 1) + (order + 1) * np.eye(order)
    compiled = cholesky.compile(a)
    np.testing.assert_allclose(compiled(a), np.linalg.cholesky(a), atol=1e-12)
    assert all("vectorized low.b" in nest for nest in nests(compiled, "low") or [""])
    assert "raise" not in compiled.loops


@vd.kernel
def filtered(a, c):
    @vd.recurrence(a.shape, a.dtype, over="i")
    def low(low, b, i):
        return a[b, i] + vd.sum(c.size, lambda k: vd.where(i > k, c[k] * low[b, i - 1 - k], 0))

    return low


@pytest.mark.parametrize(
    "kernel, shapes",
    [(cholesky, [(n, m, m)]) for n in (32, 128, 1000) for m in (24, 64, 120, 256)]
    + [(filtered, [(n, m), (256,)]) for n in (16, 32, 128, 1000) for m in (2000, 15_000, 50_000)],
)
@each_machine
def test_a_batch_of_recurrences_keeps_its_threads_and_is_not_copied_whole(
    monkeypatch, machine, kernel, shapes
):
    cores = use_machine(monkeypatch, machine).cores
    lowered = kernel.lower(*[spec(*shape) for shape in shapes])
    assert all(nest.startswith("parallel") for nest in nests(lowered, "low")) or cores == 1
    assert largest_buffer(lowered) < np.prod(shapes[0])


@each_machine
def test_a_softmax_over_channels_keeps_its_exponentials_in_cache(monkeypatch, machine):
    use_machine(monkeypatch, machine)

    def softmax(library, x):
        e = library.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    x = whole_numbers(4, 21, 157, 157)
    compiled = vd.kernel(lambda x: softmax(vd, x)).compile(x)
    assert largest_buffer(compiled) < x.size / 32
    np.testing.assert_allclose(compiled(x), softmax(np, x), rtol=1e-5)
    assert nests(compiled, next(iter(buffers(compiled))))[0].count(".i1") == 0


def test_a_small_reader_does_not_put_a_large_reduction_on_one_core(monkeypatch):
    use_machine(monkeypatch, "avx2")
    scale = vd.kernel(lambda x: vd.rsqrt((x * x).sum((1, 2))))
    counts = re.findall(r"parallel for \S+ in 0\.\.(\d+)", scale.lower(spec(9, 121, 121, 30)).loops)
    assert max(map(int, counts)) >= 8


def test_sums_for_each_channel_of_each_image_take_whole_cache_lines(monkeypatch):
    use_machine(monkeypatch, "avx2")
    sums = vd.kernel(lambda x, y: vd.sigmoid((x * y).sum((1, 2)).named("total")))
    loops = sums.lower(spec(31, 45, 45, 52), spec(31, 45, 45, 52)).loops
    assert not re.search(r"unrolled for total\.i0", loops)


def test_a_long_chain_of_functions_is_cut_inside_a_tile_if_registers_are_few(monkeypatch):
    use_machine(monkeypatch, "avx2")
    chain = lambda library, x: library.exp(-library.tanh(library.log1p(abs(x))))
    x = whole_numbers(1 << 20)
    compiled = vd.kernel(lambda x: chain(vd, x)).compile(x)
    assert 0 < largest_buffer(compiled) <= x.size / 16
    np.testing.assert_allclose(compiled(x), chain(np, x), rtol=1e-5)


def softplus(library, x):
    return library.log1p(library.exp(x))


CUT = {
    "two functions": softplus,
    "products": lambda library, x: library.tanh(0.8 * (x + 0.04 * x * x * x)),
    "mean": lambda library, x: softplus(library, x).mean(),
    "row sums": lambda library, x: softplus(library, x).sum(1),
    "maximum": lambda library, x: softplus(library, x).max(),
}


@pytest.mark.parametrize("function", CUT.values(), ids=CUT)
@pytest.mark.parametrize("exact", [True, False], ids=["exact", "open"])
def test_a_map_or_reduction_is_cut_ahead_of_a_function_within_a_tile(monkeypatch, function, exact):
    use_machine(monkeypatch, "avx2")
    x = np.random.default_rng(0).standard_normal((1003, 1021), np.float32)
    compiled = vd.kernel(lambda x: function(vd, x)).compile(x if exact else open_sizes(x)[0])
    assert "compute_at" in str(compiled.schedule)
    assert "compute_root" not in str(compiled.schedule)
    np.testing.assert_allclose(compiled(x), function(np, x.astype(np.float64)), rtol=1e-5)


def test_what_could_not_stay_in_a_tile_is_not_cut(monkeypatch):
    use_machine(monkeypatch, "avx2")
    pairs = vd.kernel(lambda x: softplus(vd, x[:, None] - x).sum())
    assert largest_buffer(pairs.lower(data(5000))) < 5000

    @vd.kernel
    def mapped(x):
        y = vd.exp(x)
        return vd.func(x.size, lambda i: vd.log1p(y[i]), name="out")

    theirs = vd.Schedule()
    theirs["out"].vectorize("i", 8)
    assert not buffers(mapped.with_schedule(theirs).lower(data(1 << 20)))


def test_a_loop_is_cut_into_no_more_pieces_than_a_tile_takes(monkeypatch):
    use_machine(monkeypatch, "avx2")
    series = vd.kernel(lambda x: sum(vd.exp(x * k) for k in range(2, 62)).sum())
    assert "compute_root" not in str(series.lower(spec(1 << 21)).schedule)


def test_a_function_in_a_sum_has_four_vectors_under_way(monkeypatch):
    use_machine(monkeypatch, "avx2")
    density = vd.kernel(lambda x, y: vd.exp(-vd.square(x[:, None] - y)).sum(1))
    assert "<32 x float>" in density.lower(data(2000), data(1000)).source


@each_machine
@pytest.mark.parametrize("how", ["sum", "max", "argmin"])
def test_a_wide_sweep_takes_in_rows_that_are_left_over(monkeypatch, machine, how):
    use_machine(monkeypatch, machine)
    x = whole_numbers(1003, 2101)
    same(vd.kernel(lambda x: getattr(x, how)(0))(x), getattr(x, how)(0))


def test_a_packed_copy_that_leaves_the_first_cache_is_shared_by_a_register_tile(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def strided(x, w):
        wide = vd.extend(x, name="wide")
        term = lambda b, i, j, f, u, v, c: wide[b, 2 * i + u - 1, 2 * j + v - 1, c] * w[u, v, c, f]
        return vd.func(
            (8, 56, 56, 64),
            lambda b, i, j, f: vd.sum((3, 3, 64), lambda u, v, c: term(b, i, j, f, u, v, c)),
        )

    shapes = (8, 112, 112, 64), (3, 3, 64, 64), (8, 56, 56, 64)
    assert "unrolled for d_wide." in vd.vjp(strided).lower(*[spec(*e) for e in shapes]).loops
