"""Reads at and past the edges. A fault on the device is a `BoundsError`, and does no harm."""

import numpy as np
import pytest

import vecdsl as vd
from gpu.running import TARGET, check, integers

MODES = ("constant", "edge", "wrap", "reflect", "symmetric")
FAR = [-1, 50, 2**31, 2**32 + 1, -(2**62)]


def test_every_mode_of_extend():
    @vd.kernel
    def padded(x):
        wide, shape = [vd.extend(x, mode) for mode in MODES], [n + 24 for n in x.shape]
        return vd.func(tuple(shape), lambda i, j: tuple(each[i - 12, j - 12] for each in wide))

    check(padded, integers(5, 37), against=lambda x: [np.pad(x, 12, mode) for mode in MODES])


def test_where_guards_a_read():
    lookup = vd.kernel(lambda x, ids: vd.where((ids >= 0) & (ids < x.size), x[ids], -9))
    check(lookup, integers(50), np.int64([0, 49, *FAR]))


def gather(x, ids):
    return x[ids]


def scatter(x, ids):
    return vd.scatter(x.size, ids.size, lambda k: (ids[k], x[0]))


def summed_gather(x, ids):
    """The threads that find no fault must not wait at a barrier for the one that does."""
    return x[ids].sum()


@pytest.mark.sanitized
@pytest.mark.parametrize("function", [gather, scatter, summed_gather])
def test_an_index_from_data_is_checked_and_the_device_stays_usable(function):
    kernel, x = vd.kernel(function), integers(50)
    ids = integers(1001, low=0, high=50, dtype=np.int64)
    for index in FAR:
        with pytest.raises(vd.BoundsError, match="test_bounds.py"):
            kernel.on(TARGET)(x, np.where(np.arange(ids.size) == 777, index, ids))
    check(kernel, x, ids)


def test_a_recurrence_may_read_only_earlier_elements():
    @vd.kernel
    def depths(parents):
        @vd.recurrence(parents.shape, np.int32, over="i")
        def depth(depth, i):
            return vd.where(parents[i] < 0, 0, depth[parents[i]] + 1)

        return depth

    with pytest.raises(vd.BoundsError, match="depth"):
        depths.on(TARGET)(np.int32([-1, 0, 3, 1]))
    check(depths, np.int32([-1, 0, 1, 1]))


def test_a_fault_that_shapes_decide():
    shifted = vd.kernel(lambda x, n: vd.func(n, lambda i: x[i + 1], name="shifted"))
    with pytest.raises(vd.BoundsError, match="shifted"):
        shifted.on(TARGET)(integers(50), 50)
    check(shifted, integers(50), 49)
