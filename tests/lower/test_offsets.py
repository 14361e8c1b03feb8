"""Offsets from data that all the lanes share: loops split by them, and narrow comparisons."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import agrees, each_machine, scheduled, spec, use_machine

EXTREMES = [2**32 - 1, 2**32, -(2**40), 2**63 - 1, 2**63 - 20, -(2**63), 20 - 2**63]


def shifted(mode):
    @vd.kernel
    def moved(x, by):
        wide = vd.extend(x, mode) if mode else x
        shape = x.shape[0], x.shape[1] - 9 * (not mode)
        return vd.func(shape, lambda i, j: wide[i, j + by[i]], name="g")

    return scheduled(moved, "g.vectorize('j', 16)")


@each_machine
@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect"])
@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_each_row_is_shifted_by_its_own_amount(monkeypatch, machine, mode, dtype):
    use_machine(monkeypatch, machine)
    by = np.array([0, 1, -1, 16, -17, 100, -127], dtype)

    def numpy(x, by):
        wide = np.pad(x, [(0, 0), (128, 128)], mode)
        return np.take_along_axis(wide, np.arange(x.shape[1]) + by[:, None] + 128, 1)

    agrees(shifted(mode), numpy, *[[data(len(by), n), by] for n in (301, 2, 16, 35)])


def test_the_middle_of_a_shifted_row_is_read_in_plain_vectors():
    source = shifted("wrap").lower(spec(9, 1001), vd.Spec((9,), "int32")).source
    assert "load <16 x float>" in source


@pytest.mark.parametrize("by", EXTREMES)
def test_a_huge_shift_reads_nothing_outside(by):
    x, by = guarded(data(1, 301), "end"), np.array([by])
    same(shifted("constant")(x, by), np.zeros_like(x))
    with pytest.raises(vd.BoundsError):
        shifted(None)(x, by)


def test_a_sum_with_a_float_that_saturated_wraps():
    below = lambda s: vd.func(100, lambda j: j + vd.floor(s).astype("int64") < 5, name="g")
    same(scheduled(vd.kernel(below), "g.vectorize('j', 64)")(1e30), np.arange(100) > 0)


def test_a_sum_of_data_and_a_float_that_saturated_wraps():
    @vd.kernel
    def negative(a):
        large = lambda i: ((i + 1).astype("float64") * 1e30).astype("int64")
        return vd.func((2, 32), lambda i, j: a[0].astype("int64") + large(i) + j < 0, name="g")

    got = scheduled(negative, "g.vectorize('j')")(np.int32([-9]))
    same(got, np.broadcast_to(np.arange(32) > 9, (2, 32)))


@each_machine
@pytest.mark.parametrize("lanes", [8, 24, 64])
def test_lanes_are_compared_with_any_scalar(monkeypatch, machine, lanes):
    use_machine(monkeypatch, machine)
    tests = lambda j, n: (j < n, n <= 3 * j, 70 - j == n, j // 2 != n, j + n < 5)
    marks = lambda n: vd.func((n.size, 131), lambda i, j: tests(j, n[i]), name="g")
    kernel = scheduled(vd.kernel(marks), f"g.vectorize('j', {lanes})")
    for n in (
        np.array([*EXTREMES, -1, 0, 63, 64, 130, 2**14, 2**16]),
        np.int32([-(2**31), -9, 2**31 - 1]),
    ):
        for got, want in zip(kernel(n), tests(np.arange(131), n[:, None]), strict=True):
            same(got, want)
