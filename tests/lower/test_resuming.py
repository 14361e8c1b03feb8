"""A recurrence that is stored outside a loop goes on from the step at which it stopped."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, scheduled, stores, use_machine


def scan(x, name, reach=1):
    @vd.recurrence(x.shape, x.dtype, over="t", name=name)
    def y(y, t, j):
        return x[t, j] + vd.where(t < reach, 1, 3 * y[t - reach, j])

    return y


READS = {
    "the same step": lambda y, i, j, n: y[i, j],
    "a window": lambda y, i, j, n: vd.where(i >= 3, y[i, j] - y[i - 3, j], 0),
    "ahead": lambda y, i, j, n: y[vd.minimum(i + 5, n - 1), j],
    "backwards": lambda y, i, j, n: y[n - 1 - i, j],
    "slower": lambda y, i, j, n: y[i // 3, j],
    "faster": lambda y, i, j, n: vd.where(2 * i < n, y[2 * i, j], 7),
    "round and round": lambda y, i, j, n: y[i % 4, j],
    "there and back": lambda y, i, j, n: y[vd.minimum(i, n - 1 - i), j],
    "now and then": lambda y, i, j, n: vd.where(i % 3 == 1, y[i, j], 0),
    "the first step too": lambda y, i, j, n: y[i, j] + y[0, j],
    "a column further": lambda y, i, j, n: y[i, j] + y[i, vd.maximum(j - 1, 0)],
    "columns again": lambda y, i, j, n: y[vd.minimum(2 * i, n - 1), j % 2],
    "a diagonal": lambda y, i, j, n: y[vd.minimum(i + j, n - 1), j],
}
WIDE, KEPT = "f.split('j', 64).reorder('jo', 'i', 'ji')", "y.store_at('f', 'jo')"
PLACES = [
    f"{WIDE}; {KEPT}.compute_at('f', 'i')",
    "f.split('j', 4).reorder('jo', 'i', 'ji').parallel('jo').vectorize('ji')\n"
    f"{KEPT}.compute_at('f', 'i').vectorize('j', 4)",
    f"{WIDE}.split('i', 3); {KEPT}.compute_at('f', 'ii').reorder('j', 't')",
    f"{WIDE}.split('i', 3); {KEPT}.compute_at('f', 'io').unroll('t', 2)",
    f"{WIDE}; {KEPT}.compute_at('f', 'ji')",
    f"{WIDE}.split('i', 2).split('ji', 4).reorder('io', 'jio', 'jii', 'ii')\n"
    f"{KEPT}.compute_at('f', 'jii')",
    f"{WIDE}.reorder('ji', 'i'); {KEPT}.compute_at('f', 'i')",
]


def reader(read, reach=1):
    @vd.kernel
    def kernel(x):
        y = scan(x, "y", reach)
        return vd.func(x.shape, lambda i, j: read(y, i, j, x.shape[0]), name="f")

    return kernel


def cases(*shapes):
    return [(data(*shape, dtype=np.int32),) for shape in shapes]


@pytest.mark.parametrize("text", PLACES, ids=range(len(PLACES)))
@pytest.mark.parametrize("read", READS)
def test_it_is_right_however_it_is_read(read, text):
    kernel = reader(READS[read], reach=1 + len(read) % 3)
    agrees(scheduled(kernel, text), kernel.reference, *cases((14, 6), (1, 1), (4, 9), (0, 3)))


@pytest.mark.parametrize("read, kept", [("the same step", 2), ("a window", 4)])
def test_each_step_is_computed_once_and_only_the_last_are_kept(read, kept):
    lowered = scheduled(reader(READS[read]), PLACES[0]).lower(data(50, 6, dtype=np.int32))
    assert stores(lowered)["y"] == 50 * 6
    assert buffers(lowered)["y"] == (kept, 6)


def chain(x):
    first = scan(x, "first")
    return scan(first * first - x, "second", 2) - first


@pytest.mark.parametrize("rows", [1001, None])
@pytest.mark.parametrize("body", [chain, lambda x: scan(scan(x, "first"), "second")])
def test_scans_down_the_columns_keep_step_with_their_reader(monkeypatch, body, rows):
    use_machine(monkeypatch, "avx2")
    kernel, x = vd.kernel(body), data(1001, 1500, dtype=np.int32)
    compiled = kernel.compile(vd.Spec((rows, 1500), np.int32))
    assert compiled.loops.count("parallel for") == 1
    assert buffers(compiled)["first"][0] == 2
    same(compiled(x), scheduled(kernel, "first.compute_root(); second.compute_root()")(x))


@vd.kernel
def smoothed(x):
    y, last = scan(x, "y"), x.shape[0] - 1

    @vd.recurrence(x.shape, x.dtype, over="t", reverse=True)
    def z(z, t, j):
        return y[t, j] + vd.where(t == last, 0, 3 * z[t + 1, j])

    return z


OUT_OF_STEP = {
    "by a reversed scan": smoothed,
    "backwards too": reader(lambda y, i, j, n: y[i, j] + y[n - 1 - i, j]),
}


@pytest.mark.parametrize("kernel", OUT_OF_STEP.values(), ids=OUT_OF_STEP)
def test_a_scan_that_is_read_out_of_step_is_not_started_again_for_each_row(monkeypatch, kernel):
    use_machine(monkeypatch, "avx2")
    assert "store_at" not in str(kernel.lower(vd.Spec((1001, 1500), np.int32)).schedule)


def test_a_scan_whose_columns_move_with_the_row_is_not_started_again_for_each(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def less_the_diagonal(x):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def y(y, b, t, j):
            return x[b, t, j] + vd.where(t == 0, 1, 3 * y[b, t - 1, j])

        return vd.func(x.shape, lambda b, i, j: y[b, i, j] - y[b, i, i])

    lowered = less_the_diagonal.lower(vd.Spec((8, 1001, 1500), np.int32))
    assert "store_at" not in str(lowered.schedule)


def test_a_result_large_enough_to_stream_does_not_keep_its_scan_from_sliding(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def widened(x):
        y = scan(x, "y")
        return vd.func((x.shape[0], 2 * x.shape[1]), lambda i, j: y[i, j // 2])

    assert buffers(widened.lower(vd.Spec((1000, 4100), np.float32)))["y"][0] == 2
