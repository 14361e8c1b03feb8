"""Scatters. Hardware has atomics for few types, and the neighbours of a narrow one must survive."""

import numpy as np
import pytest

import vecdsl as vd
from gpu.edges import DTYPES, FLOATS
from gpu.running import check, integers, noise, run

BINS = 7


@vd.kernel
def binned(ids, *arrays, combine):
    def scattered(x):
        return vd.scatter(BINS, ids.size, lambda k: (ids[k], x[k]), combine, fill=x[0])

    return tuple(map(scattered, arrays))


def contended():
    """Bin 2 gets nothing."""
    return np.int32([0, 1, 3, 4, 5, 6])[integers(601, low=0, high=6, dtype=int)]


def test_add_in_every_dtype():
    """Integers wrap, and the floats' partial sums are exact even in bfloat16."""
    small, large = integers(601, low=-1, high=2), integers(601, low=-(2**62), high=2**62, dtype=int)
    arrays = [(small if dtype in FLOATS else large).astype(dtype) for dtype in DTYPES]
    check(binned, contended(), *arrays, combine="add", rtol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("combine", ["max", "min"])
def test_extremes_in_every_dtype(combine):
    ids, large = contended(), integers(601, low=-(2**62), high=2**62, dtype=int)
    floats = np.where(ids == 4, -np.abs(noise(601)), noise(601))
    floats[[np.flatnonzero(ids == place)[9] for place in (0, 1, 3)]] = np.nan, -np.nan, np.inf
    arrays = [(floats if dtype in FLOATS else large).astype(dtype) for dtype in DTYPES]
    check(binned, ids, *arrays, combine=combine, rtol=0)


def test_set_keeps_one_writer_in_every_dtype():
    ids = contended()
    arrays = [(10 * ids + np.arange(ids.size) % 3).astype(dtype) for dtype in DTYPES]
    for got, x in zip(run(binned, ids, *arrays, combine="set"), arrays, strict=True):
        assert got.dtype == x.dtype
        for place, value in enumerate(got):
            assert value in (x[:1] if place == 2 else x[ids == place]), (x.dtype, place)


def test_conditions_several_axes_and_tables_too_large_for_shared_memory():
    @vd.kernel
    def tables(ids, x):
        pair = lambda i, j: ((ids[i, j] % 5, j), x[i, j], x[i, j] > 0)
        wide = lambda i, j: (ids[i, j] * 70, x[i, j], ids[i, j] >= 0)
        rows = vd.scatter((5, x.shape[1]), x.shape, pair, fill=x[:5])
        return rows / rows.max(), vd.scatter(70_000, x.shape, wide)

    check(tables, integers(41, 37, low=-100, high=1000, dtype=np.int64), integers(41, 37))


@pytest.mark.parametrize("size", [10_000, None])
def test_a_crowded_element_of_a_large_result_is_summed_accurately(size):
    @vd.kernel
    def summed(ids, x, fill):
        return vd.scatter(size or fill.size, x.size, lambda k: (ids[k], x[k]))

    for count in 3, 70_000, 50_000:
        ids, x = np.full(count, 5, np.int32), np.full(count, 0.1, np.float32)
        got = run(summed, ids, x, np.zeros(9_000 + count % 7, np.float32))
        assert got[5] == pytest.approx(x.sum(dtype=float), rel=1e-6)
        assert np.count_nonzero(got) == 1


def test_denormal_terms_count():
    x = np.float32([1e-40, 2e-40, 0, 1e-37, -0.99e-37])
    check(binned, np.int32([0, 1, 1, 3, 3]), x, combine="add", rtol=1e-5, atol=0)
