"""Choices that follow from the latency of a CPU's arithmetic and of its memory."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import largest_buffer, nests, spec, use_machine


@pytest.fixture(autouse=True)
def avx2(monkeypatch):
    return use_machine(monkeypatch, "avx2")


def test_one_row_of_long_sums_takes_eight_vectors():
    @vd.kernel
    def filtered(x, taps):
        element = lambda t: vd.sum(taps.size, lambda k: x[t + k] * taps[k])
        return vd.func(x.size - taps.size + 1, element, name="y")

    assert "allocate y.state[64]" in filtered.lower(spec(100_003), spec(41)).loops
    x, taps = data(100_003), data(41)
    same(filtered(x, taps), np.correlate(x, taps))


@pytest.mark.parametrize(
    "function, cache_fills, streams",
    [(abs, 0.9, False), (abs, 1.4, True), (vd.tanh, 0.9, True)],
)
def test_light_work_streams_only_well_past_the_cache(avx2, function, cache_fills, streams):
    length = int(cache_fills * avx2.last_cache_bytes) // 8
    schedule = vd.kernel(lambda x: function(x)).lower(spec(length)).schedule
    assert ("stream" in str(schedule)) == streams


def test_the_rows_of_a_tall_window_share_their_loads():
    @vd.kernel
    def rolling(x):
        element = lambda i, j: vd.sum(15, lambda k: x[i + k, j])
        return vd.func((x.shape[0] - 14, x.shape[1]), element, name="y")

    assert re.search(r"unrolled for y\.i", rolling.lower(spec(901, 1003)).loops)
    x = data(901, 1003)
    same(rolling(x), sum(x[k : k + 887] for k in range(15)))


@pytest.mark.parametrize("rows, lanes", [(1024, 16), (1000, 8)])
def test_a_transposition_at_a_round_pitch_writes_whole_lines(rows, lanes):
    turned = vd.kernel(lambda x: (x.T + 1).named("y"))
    assert f'split("i1", {lanes})' in str(turned.lower(spec(rows, 777)).schedule)
    same(turned(data(rows, 777)), data(rows, 777).T + 1)


def _scanned(x, step=lambda new, old: new - old):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y, b, t, j):
        return vd.where(t == 0, x[b, t, j], step(x[b, t, j], y[b, t - 1, j]))

    return y


def _strips(lowered):
    """How many tasks the outermost loop gives to threads."""
    found = re.search(r"parallel for \S+ in 0\.\.(\d+)", lowered.loops)
    return int(found[1]) if found else 1


@pytest.mark.parametrize(
    "shape, tasks",
    [
        ((1, 9001, 50), 1),
        ((1, 2001, 601), 1),
        ((1, 2001, 512), 2),
        ((1, 501, 2049), 2),
        ((4, 1001, 250), 4),
        ((3, 101, 3333), 12),
    ],
)
def test_threads_share_a_light_step_only_in_long_and_even_parts(shape, tasks):
    kernel, x = vd.kernel(lambda x: _scanned(x)), data(*shape)
    assert _strips(kernel.lower(x)) == tasks
    same(kernel(x), kernel.reference(x))


def test_threads_share_a_short_step_that_takes_much_work():
    step = lambda new, old: vd.sin(new + old) * vd.exp(-old * old) + vd.log1p(new * new)
    assert _strips(vd.kernel(lambda x: _scanned(x, step)).lower(spec(1, 9001, 50))) > 1


def test_scans_of_short_rows_keep_step_on_one_core():
    kernel, x = vd.kernel(lambda x: _scanned(_scanned(x))), data(1, 20_001, 100)
    assert str(kernel.lower(x).schedule).count("store_at") == 1
    same(kernel(x), kernel.reference(x))


def test_large_items_of_an_open_batch_are_a_task_each():
    lowered = vd.kernel(lambda x: _scanned(x)).lower(spec(None, 500, 300))
    assert "parallel for y.b in" in lowered.loops


def _time_major(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y, t, b, j):
        return x[t, b, j] + vd.where(t > 0, y[t - 1, b, j], 0)

    return y


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("depth", [1, 2])
def test_wide_rows_are_shared_behind_a_short_axis(avx2, batch, depth):
    kernel = vd.kernel(lambda x: _time_major(_time_major(x) if depth == 2 else x))
    x = data(60, batch, 20_001)
    assert _strips(kernel.lower(x)) >= avx2.cores
    same(kernel(x), x.cumsum(0).cumsum(0) if depth == 2 else x.cumsum(0))


def test_an_open_batch_within_each_step_keeps_its_items_together():
    schedule = vd.kernel(_time_major).lower(spec(2000, None, 8)).schedule
    assert int(re.search(r'split\("b", (\d+)\)', str(schedule))[1]) > 1


@pytest.mark.parametrize(
    "shape, fetches",
    [((16, 64, 80, 80), True), ((2, 64, 80, 80), False), ((256, 4, 80, 80), False)],
    ids=["many channels", "in cache", "few channels"],
)
def test_a_register_tile_fetches_ahead_in_many_far_rows(monkeypatch, shape, fetches):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def mix(x, w):
        term = lambda b, f, i, j: vd.sum(x.shape[1], lambda c: x[b, c, i, j] * w[f, c])
        return vd.func((x.shape[0], w.shape[0], *x.shape[2:]), term)

    x, w = data(*shape), data(4, shape[1])
    compiled = mix.compile(x, w)
    assert ("prefetch" in compiled.loops) == fetches
    same(compiled(x, w), np.einsum("bcij,fc->bfij", x, w))


def test_lanes_that_keep_in_step_with_a_quotient_are_not_shifted_for_streaming(monkeypatch):
    use_machine(monkeypatch, "avx512")
    tripled = vd.kernel(lambda x, y: vd.func(x.shape, lambda i, j: x[i, j] * y[i, j // 3]))
    lowered = tripled.lower(vd.Spec((9001, 999), "float32"), vd.Spec((9001, 333), "float32"))
    assert "gather" not in lowered.source


@pytest.mark.parametrize("columns", [3, 10, 20])
@pytest.mark.parametrize("elements, fetches", [(1 << 21, True), (1 << 12, False)])
def test_short_rows_that_are_turned_are_fetched_ahead(monkeypatch, columns, elements, fetches):
    use_machine(monkeypatch, "avx2")
    x = data(elements // columns, columns)
    compiled = vd.kernel(lambda x: x.argmax(1)).compile(x)
    assert ("llvm.prefetch" in compiled.source) == fetches
    same(compiled(x), x.argmax(1))


def test_a_scan_fetches_ahead_along_long_rows(monkeypatch):
    use_machine(monkeypatch, "avx2")
    scan = vd.kernel(lambda x: vd.ops.cumsum(x, axis=1))
    assert "llvm.prefetch" in scan.lower(spec(1501, 2001)).source
    assert "llvm.prefetch" not in scan.lower(spec(16, 2001)).source


@pytest.mark.parametrize("row", [130, 1001])
def test_the_long_pieces_of_a_concatenation_are_not_stored(row):
    formula = lambda join, x: join([x * x + x, x * x * x - x, 3 * x + 1, x * x - 2], 1)
    compiled = vd.kernel(lambda x: formula(vd.concatenate, x)).compile(x := data(37, row))
    assert "allocate" not in compiled.loops
    same(compiled(x), formula(np.concatenate, x))


def test_each_slice_of_a_large_array_is_fetched_by_a_stage_that_reads_it():
    @vd.kernel
    def gated(x):
        a, b = vd.tanh(x[:, :1024]).named("a"), vd.sigmoid(x[:, 1024:]).named("b")
        return a * b, a + b

    @vd.kernel
    def product(x):
        return x[:, :1024] * x[:, 1024:]

    for kernel in gated, product:
        places = re.findall(r"prefetch \d+ bytes after x(.*)", kernel.lower(spec(4096, 2048)).loops)
        assert sorted(each.endswith("+ 1024]") for each in places) == [False, True]


def test_each_piece_has_lanes_where_tiles_cut_a_concatenation():
    def windows(x, width):
        total = lambda i, j: vd.sum(width, lambda k: x[i, j + k])
        return vd.func((len(x), x.shape[1] - 8), total, name=f"of{width}")

    kernel = vd.kernel(lambda x: vd.concatenate([windows(x, n) for n in (5, 7, 9)], 1))
    compiled = kernel.compile(x := data(16, 100_000))
    assert all("vectorized" in nests(compiled, f"of{n}")[0] for n in (5, 7, 9))
    pieces = [sum(x[:, k : k + 99_992] for k in range(n)) for n in (5, 7, 9)]
    same(compiled(x), np.concatenate(pieces, 1))


def test_a_bare_count_takes_many_points_in_each_pass():
    counts = vd.kernel(lambda x: vd.scatter(256, x.size, lambda k: (x[k], 1)))
    x = data(100_003).astype(np.uint8)
    same(counts(x), np.bincount(x, minlength=256))
    assert re.search(r"unrolled for \S+ in 0\.\..*32\b", counts.lower(x).loops)


def _rows_scanned(x, step):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y, b, t):
        return step(vd.where(t > 0, y[b, t - 1], 0) + x[b, t])

    return y


@pytest.mark.parametrize("rows, lanes", [(1501, 16), (70, 8)])
def test_a_scan_along_many_rows_hides_its_steps_with_two_vectors(rows, lanes):
    kernel = vd.kernel(lambda x: _rows_scanned(x, lambda total: vd.clip(total, -5, 5)))
    compiled, x = kernel.compile(spec(rows, 1003)), data(rows, 1003)
    assert re.search(rf"vectorized for y\.b\w* in 0\.\.(min\(.*, )?{lanes}\)?:", compiled.loops)
    same(compiled(x), kernel.reference(x))


@pytest.mark.parametrize("functions", [1, 3])
def test_costly_terms_of_short_rows_are_turned_and_not_gathered(monkeypatch, functions):
    use_machine(monkeypatch, "avx512")

    def total(x, library=vd):
        return sum(library.tanh(x + k) for k in range(functions)).sum(1)

    compiled, x = vd.kernel(lambda x: total(x)).compile(spec(4096, 37)), data(4096, 37)
    assert "masked.gather" not in compiled.source
    np.testing.assert_allclose(compiled(x), total(x, np), atol=1e-4)


def test_a_recurrence_stays_in_the_tiles_of_its_gradients():
    @vd.kernel
    def gated(x, gate):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def h(h, n, t, c):
            return vd.tanh(x[n, t, c] + vd.where(t > 0, h[n, t - 1, c], 0)) * gate[n, t, c]

        return h

    lowered = vd.vjp(gated).lower(*[spec(64, 151, 130)] * 3)
    assert largest_buffer(lowered) <= 8 * 151 * 130
