"""`prefetch` of the rows that an argument picks."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.fenced import fenced
from lower.scheduled import open_sizes, scheduled, spec, use_machine


@vd.kernel
def bags(table, ids):
    return vd.func(
        (ids.shape[0], table.shape[1]),
        lambda i, d: vd.sum(ids.shape[1], lambda k: table[ids[i, k], d]),
        name="g",
    )


@vd.kernel
def spread(rows, ids):
    return vd.scatter(
        (50, rows.shape[1]), rows.shape, lambda i, d: ((ids[i], d), rows[i, d]), name="g"
    )


def picks(*shape):
    return fenced(np.random.default_rng(shape).integers(0, 50, shape, dtype=np.int32), "end")


def test_looking_ahead_stops_at_the_end_of_the_indices():
    text = "g.split('d', 16).reorder('k', 'di').vectorize('di').prefetch('table', 512)"
    table, kernel = data(50, 37), scheduled(bags, text)
    general = kernel.compile(*open_sizes(table, picks(1, 1)))
    for shape in [(9, 3), (1, 1), (2, 200), (4, 0), (0, 4)]:
        ids = picks(*shape)
        same(general(table, ids), table[ids].sum(1))
    for ids in (picks(9, 3), picks(2, 200)):
        exact = kernel.compile(table, ids)
        same(exact(table, ids), table[ids].sum(1))
        assert "llvm.prefetch" in exact.source
    ids[1, 150] = 2**31 - 1
    with pytest.raises(vd.BoundsError, match="table"):
        exact(table, ids)


def test_a_scatter_fetches_its_own_rows():
    rows, ids, want = data(70, 37), picks(70), np.zeros((50, 37), np.float32)
    np.add.at(want, ids, rows)
    compiled = scheduled(spread, "g.vectorize('d', 16).prefetch('g', 512)").compile(rows, ids)
    same(compiled(rows, ids), want)
    assert "llvm.prefetch" in compiled.source


def test_the_automatic_schedule_fetches_rows_of_large_tables_alone(monkeypatch):
    use_machine(monkeypatch, "avx2")
    ids = vd.Spec((4096, 20), "int32")
    assert "prefetch('table'" in str(bags.lower(spec(200_000, 64), ids).schedule).replace('"', "'")
    assert "prefetch('table'" not in str(bags.lower(spec(200, 64), ids).schedule).replace('"', "'")
