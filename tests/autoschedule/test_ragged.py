"""Sums over ranges that data decides, as the rows of a sparse matrix have."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, each_machine, nests, use_machine

ROWS, COLUMNS = 301, 5003


@vd.kernel
def product(starts, columns, entries, x):
    @vd.func((starts.size - 1, x.shape[1]))
    def y(i, j):
        return vd.sum(vd.range(starts[i], starts[i + 1]), lambda k: entries[k] * x[columns[k], j])

    return y


def matrix(starts, columns, entries, x):
    dense = np.zeros((len(starts) - 1, len(x)))
    np.add.at(dense, (np.repeat(np.arange(len(dense)), np.diff(starts)), columns), entries)
    return dense


def product_numpy(*arrays):
    return (matrix(*arrays) @ arrays[-1]).astype(np.float32)


def case(width, count=4001):
    """Some rows are empty, and one is longer than a block of terms."""
    rng = np.random.default_rng(width)
    starts = np.sort([0, 0, *rng.integers(300, count, ROWS - 2), count]).astype(np.int32)
    return starts, rng.integers(COLUMNS, size=count), data(count), data(COLUMNS, width)


@each_machine
@pytest.mark.parametrize("width", [24, 64, 100, 200])
def test_lanes_run_along_the_dense_rows_inside_the_terms(monkeypatch, machine, width):
    use_machine(monkeypatch, machine)
    compiled = agrees(product, product_numpy, case(width), case(3))
    inner = [each.split(", ")[-2:] for each in nests(compiled, "y.state#1") if "y.k" in each]
    assert inner
    assert all("y.k" in terms and lanes.startswith("vectorized y.j") for terms, lanes in inner)


def test_a_column_out_of_range_is_an_error():
    starts, columns, *rest = case(100)
    columns[2000] = COLUMNS
    with pytest.raises(vd.BoundsError):
        product(starts, columns, *rest)


@each_machine
def test_an_entrys_gradient_sums_its_row_in_lanes(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    (starts, columns, _, x), dy = (arrays := case(50)), data(ROWS, 50)
    gradient = vd.vjp(product, wrt=2)
    assert "vectorized for d_entries.j" in gradient.lower(*arrays, dy).loops
    rows = np.repeat(np.arange(ROWS), np.diff(starts))
    same(gradient(*arrays, dy), (dy[rows] * x[columns]).sum(1))
