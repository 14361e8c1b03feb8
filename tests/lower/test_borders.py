"""Vectors that hang over the end of a row, where an index is clamped, wrapped or mirrored."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.fenced import fenced
from lower.scheduled import agrees, each_machine, open_sizes, scheduled, use_machine

MODES = ("edge", "wrap", "reflect", "symmetric")
LOOPS = "f.split('j', {}).reorder('i', 'jo', 'k', 'ji').vectorize('ji')"


def window(mode, radius):
    @vd.kernel
    def kernel(x):
        wide = vd.extend(x, mode)
        term = lambda i, j: vd.max(2 * radius + 1, lambda k: wide[i, j + k - radius])
        return vd.func(x.shape, term, name="f")

    def numpy(x):
        wide = np.pad(x, [(0, 0), (radius, radius)], mode)
        return np.lib.stride_tricks.sliding_window_view(wide, 2 * radius + 1, 1).max(2)

    return kernel, numpy


@each_machine
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype, lanes, radius", [("float32", 16, 2), ("uint8", 32, 5)])
def test_a_window_is_right_at_its_borders_and_stays_in_its_array(
    monkeypatch, machine, mode, dtype, lanes, radius
):
    use_machine(monkeypatch, machine)
    kernel, numpy = window(mode, radius)
    kernel, rng = scheduled(kernel, LOOPS.format(lanes)), np.random.default_rng(0)
    arrays = [rng.integers(250, size=(3, n)).astype(dtype) for n in (70, 1, 2, 3, 16, 33)]
    agrees(kernel, numpy, *[[each] for each in arrays])
    general = kernel.compile(*open_sizes(arrays[0]))
    for x in arrays:
        for side in "start", "end":
            same(general(fenced(x, side)), numpy(x))


@pytest.mark.parametrize("mode", MODES)
def test_the_lanes_within_a_border_take_one_masked_load(monkeypatch, mode):
    use_machine(monkeypatch, "avx512")
    kernel = scheduled(window(mode, 1)[0], LOOPS.format(16))
    assert "masked.load" in kernel.lower(*open_sizes(data(1, 1))).source


@each_machine
@pytest.mark.parametrize("shift", [0, 1, -1, 20, -45, 2**40 + 3])
def test_a_remainder_that_moves_either_way_is_right(monkeypatch, machine, shift):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def kernel(x, s):
        n = x.shape[0]
        term = lambda i: vd.sum(3, lambda k: x[(i + k + s) % n] - 2 * x[(s - i) % n])
        return vd.func(50, term, name="f")

    kernel = scheduled(kernel, "f.split('i', 16).reorder('io', 'k', 'ii').vectorize('ii')")
    for n in 1, 3, 16, 37:
        x, i = data(n), np.arange(50)
        same(
            kernel(x, shift), sum(x[(i + k + shift) % n] - 2 * x[(shift - i) % n] for k in range(3))
        )
