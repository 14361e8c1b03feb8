"""Tall windows move down narrow strips, and slide under several outputs or under a total."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, largest_buffer, spec, use_machine

SIDE, IMAGE = 9, (1203, 1501)
OTHERS = (SIDE, SIDE), (SIDE + 1, 300), (700, 131)


def box(x):
    rows, columns = (n - SIDE + 1 for n in x.shape)
    along = vd.func((x.shape[0], columns), lambda i, j: vd.sum(SIDE, lambda k: x[i, j + k]))
    return vd.func((rows, columns), lambda i, j: vd.sum(SIDE, lambda k: along[i + k, j]))


def box_in_numpy(x):
    return sliding_window_view(sliding_window_view(x, SIDE, 1).sum(2), SIDE, 0).sum(2)


def moments(box, x):
    return box(x) + box(x * x)


PROGRAMS = {
    "one output": moments,
    "two outputs": lambda box, x: (moments(box, x), box(x).astype(np.float32)[:, :, None] * 2),
    "a total": lambda box, x: abs(moments(box, x)).max(),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_windows_keep_only_a_few_short_rows(monkeypatch, program):
    use_machine(monkeypatch, "avx2")
    kernel = vd.kernel(lambda x: program(box, x))
    cases = [(shape,) for shape in (IMAGE, *OTHERS)]
    compiled = agrees(kernel, lambda x: program(box_in_numpy, x), *cases)
    assert largest_buffer(compiled) <= 16 * 256


def test_the_products_of_a_windows_moments_get_no_buffer(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def covariance(a, b):
        return box((a * b).named("product")) - box(a) * box(b)

    compiled = agrees(
        covariance,
        lambda a, b: box_in_numpy(a * b) - box_in_numpy(a) * box_in_numpy(b),
        (IMAGE, IMAGE),
    )
    assert "product" not in buffers(compiled)


@pytest.mark.parametrize("mode", ["constant", "edge"])
@pytest.mark.parametrize("side", [7, 11])
def test_sums_over_padded_rows_are_not_cut_into_strips(monkeypatch, mode, side):
    use_machine(monkeypatch, "avx2")

    def blurred(x):
        def along(t, axis):
            e = vd.extend(t, mode)
            at = lambda i, j, k: (i + k * (1 - axis), j + k * axis)
            return vd.func(x.shape, lambda i, j: vd.sum(side, lambda k: e[at(i, j, k - side // 2)]))

        return along(along(x, 1), 0)

    def in_numpy(x):
        windows = sliding_window_view(np.pad(x, side // 2, mode), side, 1).sum(2)
        return sliding_window_view(windows, side, 0).sum(2)

    kernel, x = vd.kernel(lambda x: blurred(blurred(x) - x)), data(*IMAGE)
    same(kernel(x), in_numpy(in_numpy(x) - x))
    rows = [extents for extents in buffers(kernel.lower(x)).values() if len(extents) == 2]
    assert max(extents[1] for extents in rows) >= IMAGE[1]


def test_the_taps_of_a_window_prefetch_once(monkeypatch):
    use_machine(monkeypatch, "avx2")

    def requests(stride):
        @vd.kernel
        def summed(x):
            return vd.func(64, lambda i: vd.sum(4, lambda k: x[stride * i + k]), name="y")

        s = vd.Schedule()
        s["y"].split("i", 8).reorder("io", "k", "ii").unroll("k").vectorize("ii").prefetch("x", 64)
        return re.findall(r"prefetch .*", summed.with_schedule(s).lower(spec(300)).loops)

    assert requests(1) == ["prefetch 64 bytes after x[y.io * 8 + y.ii + 3]"]
    assert "y.k" in requests(2)[0]
