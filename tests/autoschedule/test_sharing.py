"""Outputs share their tiles, and stages that are read here and there get no buffer."""

import re

import numpy as np
import pytest

import vecdsl as vd
from autoschedule.pipelines import PIPELINES
from example_kernels import data, same
from lower.scheduled import buffers, largest_buffer, nests, open_sizes, use_machine


@vd.kernel
def gated(gates, c):
    i, f, g, o = (gates[:, k * c.shape[1] : (k + 1) * c.shape[1]] for k in range(4))
    new = vd.sigmoid(f) * c + vd.sigmoid(i) * vd.tanh(g)
    return new, vd.sigmoid(o) * vd.tanh(new)


@vd.kernel
def weight_norm(v, g):
    return v * (g / vd.sqrt((v * v).sum(1)))[:, None]


ROWS = 1031
GRADIENTS = {
    "gates": (gated, [(ROWS, 512), *[(ROWS, 128)] * 3]),
    "layer norm": (PIPELINES["layer norm"].kernel, [(ROWS, 300), (300,), (ROWS, 300)]),
    "weight norm": (weight_norm, [(ROWS, 747), (ROWS,), (ROWS, 747)]),
}


@pytest.mark.parametrize("kernel, shapes", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize("machine", ["", "avx2"])
def test_several_gradients_take_one_pass_and_no_large_temporary(
    monkeypatch, kernel, shapes, machine
):
    use_machine(monkeypatch, machine)
    args = [np.random.default_rng(n).standard_normal(s, np.float32) for n, s in enumerate(shapes)]
    compiled = vd.vjp(kernel).compile(*args)
    vd.check(compiled, *args, against=vd.vjp(kernel).reference)
    assert compiled.loops.count("parallel for") == 1
    assert largest_buffer(compiled) <= ROWS * shapes[-1][1] // 8


def test_a_guessed_number_of_rows_is_not_taken_for_the_known_number_of_columns(monkeypatch):
    use_machine(monkeypatch, "avx512")
    batch, row = vd.Spec((None, 1024), np.float32), vd.Spec((1024,), np.float32)
    lowered = vd.vjp(PIPELINES["layer norm"].kernel).lower(batch, row, batch)
    assert lowered.loops.count("parallel for") == 1


def test_a_scan_is_not_repeated_for_each_tile_of_an_unknown_length(monkeypatch):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def table(x):
        scan = vd.recurrence(x.shape, x.dtype, over="j", name="across")
        across = scan(lambda r, i, j: x[i, j] + vd.where(j > 0, r[i, j - 1], 0))
        scan = vd.recurrence(x.shape, x.dtype, over="i")
        return scan(lambda c, i, j: across[i, j] + vd.where(i > 0, c[i - 1, j], 0))

    x = data(9, 2100)
    compiled = table.compile(*open_sizes(x))
    same(compiled(x), x.cumsum(1).cumsum(0))
    assert all(nest.startswith("parallel across.") for nest in nests(compiled, "across"))


def test_lanes_do_not_run_across_the_rows_of_a_sparse_matrix(monkeypatch):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def product(starts, columns, x):
        def y(i, j):
            return vd.sum(vd.range(starts[i], starts[i + 1]), lambda k: x[columns[k], j])

        return vd.func((starts.size - 1, x.shape[1]), y)

    lowered = product.lower(np.arange(2001), np.arange(2000), data(2000, 33))
    assert "vectorized for y.j" in lowered.loops


def test_a_product_fused_into_a_strip_keeps_its_register_tile(monkeypatch):
    use_machine(monkeypatch, "avx512")
    gradient, a = vd.vjp(vd.kernel(lambda a, b: vd.maximum(a @ b, 0)), 1), data(64, 64)
    wide = data(64, 4096)
    lowered = gradient.lower(a, wide, wide)
    assert 's["t0"]\n    .compute_at' in str(lowered.schedule)
    assert not any("strip" in nest for nest in nests(lowered, "t0.state"))


def test_rows_are_scattered_in_vectors_with_no_copies_of_a_large_table(monkeypatch):
    use_machine(monkeypatch, "avx512")
    gradient = vd.vjp(vd.kernel(lambda table, ids: table[ids]))
    args = data(500, 64), abs(data(1500, dtype=int)), data(1500, 64)
    vd.check(gradient, *args)
    lowered = gradient.lower(*args)
    assert nests(lowered, "d_table")[-1].endswith("vectorized d_table.i1_1")
    assert not buffers(lowered)


def test_outputs_that_share_tiles_may_differ_in_length_at_run_time():
    @vd.kernel
    def both(a, b):
        e = vd.exp(vd.sin(a))
        return e + 1, e[: b.shape[0]] * b, e.sum(0)

    a = data(700, 90)
    compiled = both.compile(*open_sizes(a, a))
    assert "compute_with" in str(compiled.schedule)
    for rows in (0, 3, 700):
        vd.check(compiled, a, a[:rows], against=both.reference)


def test_a_func_that_narrow_integers_index_is_not_computed_over_their_whole_range():
    @vd.kernel
    def warp(a, y, x):
        e = vd.extend(a, "edge")
        box = vd.func(lambda i, j: vd.sum((3, 3), lambda u, v: e[i + u - 1, j + v - 1]))
        return vd.func(y.shape, lambda i, j: box[y[i, j], x[i, j]])

    vd.check(warp, data(5, 6), *data(2, 20, 30, dtype=np.int16))


def test_reads_far_apart_do_not_compute_all_that_lies_between():
    @vd.kernel
    def ends(a):
        f = vd.func(lambda i: vd.sum(a.size, lambda k: a[k] * (i % 7)))
        return vd.func(50, lambda i: f[i] + f[i + 10**12])

    vd.check(ends, data(4, dtype=int))


def test_the_diagonal_of_a_product_is_all_that_is_computed():
    @vd.kernel
    def diagonal(a, b):
        c = a @ b
        return vd.func(len(a), lambda i: c[i, i])

    a, b = data(300, 20), data(20, 300)
    same(diagonal(a, b), np.diag(a @ b))
    assert largest_buffer(diagonal.lower(a, b)) < 300


def test_a_window_whose_width_is_an_argument_is_taken_to_be_narrow():
    @vd.kernel
    def pool(a, w):
        return vd.func(a.size // w, lambda i: vd.max(w, lambda k: a[i * w + k]), name="g")

    a = data(1 << 20)
    same(pool(a, 4), a.reshape(-1, 4).max(1))
    assert "vectorized for g.k" not in pool.lower(a, 4).loops


def test_the_last_of_several_writers_wins_a_long_scatter():
    kernel = vd.kernel(lambda i: vd.scatter(5, i.size, lambda k: (i[k], k), "set"))
    at = abs(data(1 << 20, dtype=int))
    assert "parallel" not in kernel.lower(at).loops
    same(kernel(at), np.int64([np.flatnonzero(at == n)[-1] for n in range(5)]))


def ragged(a, n):
    return vd.func(1, lambda i: vd.sum(n[i], lambda k: a[k]))


def scattered(a, n):
    return vd.scatter(1, a.size, lambda k: (n[0] * 0, a[k]))


@pytest.mark.parametrize("function", [ragged, scattered])
def test_a_long_ragged_sum_or_scatter_stays_accurate(function):
    a = np.full(1 << 22, 0.1, np.float32)
    (got,) = vd.kernel(function)(a, np.int64([a.size]))
    assert abs(got / a.sum(dtype=np.float64) - 1) < 2e-6


def test_a_copy_is_packed_once_for_all_the_axes_that_share_it():
    @vd.kernel
    def convolution(x, w):
        def y(b, i, f):
            return vd.sum((len(w), w.shape[2]), lambda u, k: x[b, i + u, k] * w[u, f, k])

        return vd.func((len(x), x.shape[1] - len(w) + 1, w.shape[1]), y)

    x, w = data(60, 30, 16), data(3, 64, 16)
    compiled = convolution.compile(x, w)
    same(compiled(x, w), sum(x[:, u : u + 28] @ w[u].T for u in range(3)))
    assert "w_cache" in buffers(compiled)
    assert compiled.loops.index("allocate w_cache") < compiled.loops.index("for y.b")


def test_sums_that_others_read_share_the_pass_of_a_large_gradient():
    @vd.kernel
    def normalized(x, mean, variance):
        return vd.maximum((x - mean) * vd.rsqrt(variance), 0)

    x, dy, mean = data(4, 28, 28, 96), data(4, 28, 28, 96)[::-1].copy(), data(96)
    arguments = x, mean, np.full(96, 4, np.float32), dy
    compiled = vd.vjp(normalized).compile(*arguments)
    passed = dy * (np.sign(x - mean) + 1) / 2
    want = passed / 2, -passed.sum((0, 1, 2)) / 2, -(passed * (x - mean)).sum((0, 1, 2)) / 16
    for got, each in zip(compiled(*arguments), want, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-4, atol=1e-3)
    assert compiled.loops.count("parallel for") == 1


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "open"])
def test_reductions_of_the_same_terms_share_their_loops(monkeypatch, exact):
    use_machine(monkeypatch, "avx2")
    spread, x = vd.kernel(lambda x: x.max(1) - x.min(1)), data(ROWS, 150)
    compiled = spread.compile(*[x] if exact else open_sizes(x))
    same(compiled(x), np.ptp(x, 1))
    assert ".join(" in str(compiled.schedule)


def test_passes_over_long_rows_go_row_by_row(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def deviation(x):
        centred = x - x.mean(1, keepdims=True).named("mean")
        return vd.sqrt((centred * centred).mean(1))

    lowered = deviation.lower(vd.Spec((20_000, 300), np.float32))
    assert largest_buffer(lowered) <= 64


def test_a_filter_gradient_takes_each_image_from_memory_once(monkeypatch):
    use_machine(monkeypatch, "avx2")
    shapes = (8, 224, 224, 3), (7, 7, 3, 64), (8, 112, 112, 64)
    gradient = vd.vjp(vd.kernel(lambda x, w: vd.ops.conv2d(x, w, 2, "SAME")), 1)
    loops = gradient.lower(*[vd.Spec(each, np.float32) for each in shapes]).loops
    assert "parallel for d_w." not in loops
    assert "chunk" in loops


def test_rows_of_a_padded_window_share_their_loads(monkeypatch):
    use_machine(monkeypatch, "avx2")
    kernel = vd.kernel(lambda x, w: vd.ops.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME"))
    args = data(2, 19, 21, 40), data(3, 3, 40, 1)
    compiled = kernel.compile(*args)
    vd.check(compiled, *args, against=kernel.reference)
    assert "unrolled for depthwise.i" in compiled.loops


def test_a_dear_chain_of_cheap_maps_is_computed_once(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def both(x):
        for _ in range(20):
            x = x * 0.5 + 1
        y = x.named("y")
        return y.sum(1), y.max(0)

    assert "allocate y[" in both.lower(data(ROWS, 64)).loops


WHOLE = {
    "least and most": lambda x: (x.min(), x.max()),
    "of three kinds": lambda x: (x.min(), x.max(), x.sum()),
    "of columns": lambda x: (x.min(0), x.max(0), x.sum(0)),
    "in a formula": lambda x: (x.max() - x.min(),),
}


@pytest.mark.parametrize("formula", WHOLE.values(), ids=WHOLE)
def test_reductions_of_a_whole_array_take_it_from_memory_together(monkeypatch, formula):
    use_machine(monkeypatch, "avx2")
    x = data(4 * ROWS, 300)
    compiled = vd.kernel(formula).compile(x)
    same(compiled(x), tuple(map(np.asarray, formula(x))))
    assert compiled.loops.count("parallel for") == 1


def test_the_gradients_of_a_norm_over_channels_take_one_channel_at_a_time(monkeypatch):
    def normalized(x, gain):
        centred = x - x.mean(axis=(0, 2), keepdims=True)
        return centred * vd.rsqrt((centred**2).mean(axis=(0, 2), keepdims=True)) * gain[:, None]

    use_machine(monkeypatch, "avx2")
    rng, gradient = np.random.default_rng(0), vd.vjp(vd.kernel(normalized))
    args = [rng.standard_normal(s, np.float32) for s in [(32, 24, 784), (24,), (32, 24, 784)]]
    compiled = gradient.compile(*args)
    vd.check(compiled, *args, against=gradient.reference)
    assert compiled.loops.count("parallel for") == 1


@pytest.mark.parametrize("n", [1024, None])
def test_the_gradients_of_a_square_array_share_its_rows(monkeypatch, n):
    use_machine(monkeypatch, "avx2")
    specs = [vd.Spec(shape, "float32") for shape in [(n, n), (n,), (n, n)]]
    lowered = vd.vjp(PIPELINES["layer norm"].kernel).lower(*specs)
    gain = [name for name in lowered.schedule.mentioned if name.startswith("d_g")]
    assert re.search(rf"vectorized for {gain[0]}\.i0i* ", lowered.loops)
    assert lowered.loops.count("parallel for") == 1


@pytest.mark.parametrize("rows", [3, 5, 17])
def test_a_few_long_rows_of_odd_length_have_threads(monkeypatch, rows):
    use_machine(monkeypatch, "avx2")
    lowered = vd.kernel(lambda x: x * x + 1).lower(vd.Spec((rows, 200_003), "float32"))
    assert int(re.search(r"parallel for \S+ in 0\.\.(\d+)", lowered.loops)[1]) >= 8


def test_guessed_sizes_leave_room_for_the_slices_of_a_row(monkeypatch):
    use_machine(monkeypatch, "avx2")
    assert "parallel for" in gated.lower(*open_sizes(data(1, 4), data(1, 1))).loops


def test_padding_is_not_stored_for_all_that_a_16_bit_length_could_reach():
    @vd.kernel
    def nested(a, lengths):
        wide = vd.extend(a, "reflect")
        diagonal = vd.func(lambda i, j: vd.sum(a.shape[0], lambda k: wide[k + j, j + 1] + i))
        return vd.func(lengths.size, lambda i: vd.sum((i, lengths[i]), lambda r, j: diagonal[r, j]))

    lowered = nested.lower(vd.Spec((None, 5), "float64"), vd.Spec((None,), "int16"))
    assert all(len(extents) < 2 for extents in buffers(lowered).values())
