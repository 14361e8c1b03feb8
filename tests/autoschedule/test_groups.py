"""Convolutions within groups of channels, whose lanes must keep in step with the groups."""

import math
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import each_machine, spec, use_machine


@vd.kernel
def grouped(x, w):
    group = w.shape[2]

    @vd.func((x.shape[0] - 2, x.shape[1] - 2, x.shape[2]))
    def y(i, j, f):
        term = lambda a, b, c: x[i + a, j + b, f // group * group + c] * w[a, b, c, f]
        return vd.sum((3, 3, group), term)

    return y


def grouped_numpy(x, w):
    group = w.shape[2]
    windows = sliding_window_view(x.reshape(*x.shape[:2], -1, group), (3, 3), (0, 1))
    y = np.einsum("ijgcab,abcgf->ijgf", windows, w.reshape(3, 3, group, -1, group))
    return y.reshape(*y.shape[:2], -1)


# With an even number of groups, the middle channel ends one.
@each_machine
@pytest.mark.parametrize("group, groups", [(4, 32), (4, 19), (8, 16), (6, 20), (24, 4), (24, 5)])
def test_lanes_keep_in_step_with_the_groups(monkeypatch, machine, group, groups):
    use_machine(monkeypatch, machine)
    x, w = data(21, 39, group * groups), data(3, 3, group, group * groups)
    compiled = grouped.compile(x, w)
    same(compiled(x, w), grouped_numpy(x, w))
    if lanes := re.search(r"vectorized for y\.fi in 0\.\.(\d+)", compiled.loops):
        assert math.gcd(int(lanes[1]), group) == min(int(lanes[1]), group)
    assert "masked.gather" not in compiled.source


@pytest.mark.parametrize("groups", [19, 32])
def test_neighbouring_pixels_share_their_shuffled_loads(monkeypatch, groups):
    use_machine(monkeypatch, "avx2")
    loops = grouped.lower(spec(21, 39, 4 * groups), spec(3, 3, 4, 4 * groups)).loops
    assert re.search(r"unrolled for y\.[ab] .*\n *unrolled for y\.[ij]i", loops)
