"""Interpolations and other reads at places that data or floats decide, and their gradients."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import agrees, each_machine, largest_buffer, scheduled, spec, use_machine


@vd.kernel
def doubled(x):
    """Bilinear, at places whose weights are exact."""
    wide = vd.extend(x, "edge")

    @vd.func((2 * x.shape[0], 2 * x.shape[1], x.shape[2]))
    def large(i, j, c):
        y, u = i * np.float32(0.5), j * np.float32(0.5)
        p, q = vd.floor(y).astype(np.int32), vd.floor(u).astype(np.int32)
        s, t = y - vd.floor(y), u - vd.floor(u)
        rows = [wide[r, q, c] * (1 - t) + wide[r, q + 1, c] * t for r in (p, p + 1)]
        return rows[0] * (1 - s) + rows[1] * s

    return large


def weights(n):
    found, at = np.zeros((2 * n, n), np.float32), np.arange(2 * n)
    np.add.at(found, (at, at // 2), 1 - at % 2 / 2)
    np.add.at(found, (at, np.minimum(at // 2 + 1, n - 1)), at % 2 / 2)
    return found


@each_machine
@pytest.mark.parametrize("shape", [(21, 33, 3), (9, 14, 24), (1, 1, 1)])
def test_resizing_and_its_gradient_are_right(monkeypatch, machine, shape):
    use_machine(monkeypatch, machine)
    x, down, across = data(*shape), weights(shape[0]), weights(shape[1])
    large = np.einsum("ip,jq,pqc->ijc", down, across, x)
    same(doubled.compile(x)(x), large)
    (got,) = vd.vjp(doubled).compile(x, large)(x, large)
    same(got, np.einsum("ip,jq,ijc->pqc", down, across, large))


def test_lanes_run_along_the_channels_and_not_along_an_index_that_floats_decide(monkeypatch):
    use_machine(monkeypatch, "avx512")
    assert "gather" not in doubled.lower(spec(101, 133, 24)).source


def test_the_corners_of_an_interpolation_share_one_scatter_and_store_nothing(monkeypatch):
    use_machine(monkeypatch, "avx512")
    specs = spec(101, 133, 24), spec(202, 266, 24)
    gradient = vd.vjp(doubled)
    assert gradient.stages(*specs)["d_x"][-1] == "read"
    lowered = gradient.lower(*specs)
    assert "vectorized for d_x.c" in lowered.loops
    assert largest_buffer(lowered) < 202 * 266 * 24


def test_more_reads_than_one_scatter_takes_all_count():
    kernel = vd.kernel(lambda x, ids: sum((k + 1) * x[ids[:, k]] for k in range(11)))
    ids = np.random.default_rng(0).integers(7, size=(40, 11))
    x, dy, wanted = data(7), data(40), np.zeros(7, np.float32)
    np.add.at(wanted, ids, dy[:, None] * np.arange(1, 12, dtype=np.float32))
    same(vd.vjp(kernel, wrt=(0,))(x, ids, dy)[0], wanted)


@each_machine
def test_a_table_of_colours_gives_all_its_channels_to_one_look_up(monkeypatch, machine):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def kernel(table, ids):
        term = lambda i, c: vd.sum(8, lambda k: table[ids[i] + k, c] * (k + 1))
        return vd.func((ids.size, 3), term, name="f")

    table, ids = data(5000, 3), np.random.default_rng(0).integers(4990, size=3001, dtype=np.int32)
    compiled = kernel.compile(table, ids)
    same(compiled(table, ids), sum(table[ids + k] * (k + 1) for k in range(8)))
    assert "unrolled for f.c" in compiled.loops


def test_a_dear_bin_is_worked_out_for_a_tile_before_its_updates():
    @vd.kernel
    def counts(x):
        bins = (vd.sqrt(vd.abs(x)) * 4).astype(np.int32).named("bins")
        return vd.scatter(32, x.size, lambda k: (bins[k], 1), name="y")

    def numpy(x):
        return np.bincount((np.sqrt(np.abs(x)) * 4).astype(np.int32), minlength=32)

    compiled = agrees(counts, numpy, [(300_007,)], [(5,)])
    assert "compute_at" in str(compiled.schedule)
    assert "bins[" in compiled.loops
    # In the user's loops it would have no tile, and be stored whole.
    assert "bins[" not in scheduled(counts, "y.parallel('k')").lower(spec(300_007)).loops


@each_machine
@pytest.mark.parametrize("side", ["start", "end"])
def test_a_guarded_look_up_in_a_short_row_needs_no_gather(monkeypatch, machine, side):
    host = use_machine(monkeypatch, machine)

    @vd.kernel
    def looked_up(table, rows, letters):
        wide = vd.extend(table)
        return vd.func(letters.shape, lambda i, j: wide[rows[i], letters[i, j]])

    table, rows = guarded(data(300, 4), side), np.array([0, 299, 300, -1, 2**62, 17])
    letters = np.random.default_rng(0).integers(-1, 6, (6, 64))
    compiled = looked_up.compile(table, rows, letters)
    same(compiled(table, rows, letters), looked_up.reference(table, rows, letters))
    assert "gather" not in compiled.source or not host.permutes(4, 4)
