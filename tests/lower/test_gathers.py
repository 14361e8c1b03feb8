"""Lanes that lie apart: tables in registers, and neighbours that are gathered together."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.fenced import fenced
from lower.scheduled import each_machine, open_sizes, scheduled, spec, use_machine

rng = np.random.default_rng(0)
DTYPES = ["uint8", "int16", "float16", "float32", "int32", "float64"]


def numbers(dtype, *shape):
    return rng.integers(0, 120, shape).astype(dtype)


@vd.kernel
def look_up(table, at):
    return vd.func(at.size, lambda i: vd.where(at[i] >= 0, table[at[i]], 0), name="g")


@each_machine
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size, lanes", [(8, 8), (24, 12), (104, 64), (328, 16), (1024, 32)])
def test_a_table_is_read_to_its_last_byte_and_no_further(monkeypatch, machine, dtype, size, lanes):
    use_machine(monkeypatch, machine)
    count = size // np.dtype(dtype).itemsize - (size < 1024)
    table, at = (
        numbers(dtype, max(count, 1)),
        rng.permutation(np.arange(-3, max(count, 1)).repeat(9)),
    )
    compiled = scheduled(look_up, f"g.vectorize('i', {lanes})").compile(table, at)
    for side in ("start", "end"):
        same(compiled(guarded(table, side), at), np.where(at >= 0, table[at.clip(0)], 0))


def test_only_a_small_table_is_permuted(monkeypatch):
    use_machine(monkeypatch, "avx2")
    source = lambda n: look_up.lower(spec(n), vd.Spec((999,), "int32")).source
    assert "avx2.permd" in source(32)
    assert "avx2.permd" not in source(33)


def test_a_place_past_a_table_is_refused():
    with pytest.raises(vd.BoundsError):
        scheduled(look_up, "g.vectorize('i', 16)")(numbers("float32", 5), np.arange(32) % 6)


@each_machine
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns", [(0, 1), (2, 0, 1), (0, 3), (0, 1, 2, 3, 4, 5, 8)], ids=str)
def test_neighbours_reach_both_ends_of_their_array(monkeypatch, machine, dtype, columns):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def beside(x, at):
        return vd.func(at.size, lambda i: tuple(x[at[i] + n] for n in columns), name="g")

    x, last = numbers(dtype, 2003), 2002 - max(columns)
    at = np.int32([0, last, *rng.integers(0, last, 67)])
    kernel = scheduled(beside, f"g.vectorize('i', {4 if len(columns) == 3 else 32})")
    for compiled in (kernel.compile(x, at), kernel.compile(*open_sizes(x, at))):
        for side in ("start", "end"):
            for got, n in zip(compiled(guarded(x, side), at), columns, strict=True):
                same(got, x[at + n])


def test_a_neighbour_is_not_read_before_its_check():
    pair = lambda x, at: vd.func(at.size, lambda i: x[at[i]] + x[at[i] + 1], name="g")
    kernel, x = scheduled(vd.kernel(pair), "g.vectorize('i', 16)"), numbers("float32", 2048)
    with pytest.raises(vd.BoundsError):
        kernel(guarded(x, "end"), np.arange(2016, 2048))


def test_a_row_from_data_takes_one_load_for_each_lane(monkeypatch):
    use_machine(monkeypatch, "avx2")
    total = lambda x, at: vd.func(at.size, lambda i: sum(x[at[i], n] for n in range(4)), name="g")
    kernel = scheduled(vd.kernel(total), "g.vectorize('i', 8)")
    source = kernel.lower(spec(5000, 4), vd.Spec((4096,), "int32")).source
    assert "load <4 x float>" in source
    assert "load float," not in source


@vd.kernel
def edges(points, ends):
    shape = ends.shape[0], points.shape[1]
    f = vd.func(shape, lambda i, c: points[ends[i, 1], c] - points[ends[i, 0], c], name="f")
    return vd.func(shape, lambda i, c: f[i, c] * points[ends[i, 0], shape[1] - 1 - c], name="g")


@each_machine
@pytest.mark.parametrize(
    "dtype, columns", [("float32", 3), ("float64", 4), ("uint8", 3), ("int16", 7)]
)
@pytest.mark.parametrize(
    "text",
    [
        "",
        "f.inline(); g.vectorize('i', 8).reorder('c', 'ii').unroll('c')",
        "g.vectorize('i', 16).reorder('c', 'ii').unroll('c')\n"
        "f.compute_at('g', 'io').reorder('c', 'i').unroll('c').vectorize('i')",
    ],
)
def test_a_row_is_gathered_once_for_several_statements(monkeypatch, machine, dtype, columns, text):
    use_machine(monkeypatch, machine)
    points, ends = numbers(dtype, 700, columns), rng.integers(0, 700, (1003, 2), "int32")
    ends[:2] = [[0, 699], [699, 0]]
    compiled = scheduled(edges, text).compile(points, ends)
    first, second = points[ends[:, 0]], points[ends[:, 1]]
    for side in ("start", "end"):
        same(compiled(guarded(points, side), ends), (second - first) * first[:, ::-1])
    if text and dtype == "float32":
        assert "load <3 x float>" in compiled.source
    for bad in (-1, 700):
        ends[500, 0] = bad
        with pytest.raises(vd.BoundsError):
            compiled(guarded(points, "end"), ends)


@vd.kernel
def scores(weights, letters):
    k = weights.shape[0]
    total = lambda i: vd.sum(k, lambda j: weights[j, letters[i + j]], dtype=weights.dtype)
    return vd.func(letters.size - k + 1, total, name="g")


@each_machine
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns, lanes", [(1, 8), (3, 16), (20, 8), (31, 24)])
def test_a_short_row_of_a_large_table_is_permuted(monkeypatch, machine, dtype, columns, lanes):
    own = use_machine(monkeypatch, machine)
    weights, letters = numbers(dtype, 300, columns) % 3, rng.integers(0, columns, 500, "uint8")
    kernel = scheduled(scores, f"g.vectorize('i', {lanes}).reorder('j', 'ii')")
    compiled, wanted = kernel.compile(weights, letters), scores.reference(weights, letters)
    for side in ("start", "end"):
        same(compiled(guarded(weights, side), letters), wanted)
    if dtype == "float32" and own.architecture == "x86_64":
        assert "perm" in compiled.source
    letters[400] = columns
    with pytest.raises(vd.BoundsError):
        compiled(guarded(weights, "end"), letters)


def test_a_row_that_a_guard_protects_is_not_read(monkeypatch):
    @vd.kernel
    def shifted(table, at):
        value = lambda y, x: vd.where(y < table.shape[0], table[y, at[x]], -1)
        return vd.func((table.shape[0] + 40, at.size), value, name="g")

    table, at = numbers("float32", 100, 6), rng.integers(0, 6, 64)
    found = scheduled(shifted, "g.vectorize('x', 8)").compile(table, at)(guarded(table, "end"), at)
    same(found, np.pad(table[:, at], [(0, 40), (0, 0)], constant_values=-1))


@pytest.mark.parametrize("dtype", ["uint32", "float32"])
@pytest.mark.parametrize("lanes, count", [(32, 17), (64, 20), (64, 49)])
def test_a_mask_that_is_partly_constant_loads_no_other_lane(monkeypatch, dtype, lanes, count):
    @vd.kernel
    def totals(a, limits):
        step = lambda x: lambda s, k: s + a[x].astype("float64")
        total = lambda y, x: vd.fold(3, 0.0, step(x), until=lambda s: s > limits[y, x])
        g = vd.func(total, name="g")
        return vd.func(limits.shape, lambda y, x: vd.where(limits[y, x] > 0, g[y, x], 0))

    use_machine(monkeypatch, "avx2")
    a, limits = numbers(dtype, count), numbers("float64", 5, lanes)
    limits[:, count:] = 0
    compiled = scheduled(totals, f"g.vectorize('x', {lanes})").compile(a, limits)
    same(compiled(guarded(a, "end"), limits), totals.reference(a, limits))


@vd.kernel
def upwind(u, v):
    def slope(i, j):
        down = (v[i, j] > 1).astype(np.int32)
        return u[i + down, j + vd.where(v[i, j] > 0, 2, vd.where(v[i, j] < 0, 0, 1))]

    return vd.func(v.shape, slope, name="f")


@each_machine
def test_a_choice_among_a_few_neighbours_reads_only_the_chosen_and_gathers_none(
    monkeypatch, machine
):
    use_machine(monkeypatch, machine)
    kernel, u, v = scheduled(upwind, "f.vectorize('j', 16)"), data(6, 39), data(5, 37)
    i, j = np.indices(v.shape)
    for compiled in (kernel.compile(u, v), kernel.compile(*open_sizes(u, v))):
        same(compiled(u, v), u[i + (v > 1), j + np.sign(v).astype(int) + 1])
    same(compiled(fenced(u[:5, :37].copy(), "end"), -1 - v * v), u[:5, :37])
    with pytest.raises(vd.BoundsError):
        compiled(u[:5, :37].copy(), 1 + v * v)
    if machine:
        assert "gather" not in kernel.lower(u, v).source
