"""Choices that follow from how stages read each other."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import each_machine, open_sizes, spec, use_machine


@vd.kernel
def nearest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(2).named("apart").argmin(1)


@vd.kernel
def pulls(places, masses):
    apart = places[None] - places[:, None]
    weight = (masses * vd.floor(vd.sqrt((apart * apart).sum(2)))).named("weight")
    return (apart * weight[..., None]).sum(1)


@vd.kernel
def echo(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y, c, t):
        past = lambda n: vd.where(t >= n, y[c, t - n], 0)
        return vd.extend(x)[c, t - 2] + x[c, t] + past(1) - past(2)

    return y


@vd.kernel
def warping(query, series):
    @vd.recurrence(
        (series.shape[0], query.size + 1, series.shape[1] + 1), np.float32, over=("i", "j")
    )
    def d(d, b, i, j):
        best = vd.minimum(vd.minimum(d[b, i - 1, j], d[b, i - 1, j - 1]), d[b, i, j - 1])
        return vd.where((i > 0) & (j > 0), abs(query[i - 1] - series[b, j - 1]) + best, 0)

    return d[:, -1, -1]


@vd.kernel
def twice_around(x):
    def step(t, name):
        torus = vd.extend(t, "wrap")
        near = lambda i, j: torus[i - 1, j] * torus[i + 1, j] + torus[i, j - 1] * torus[i, j + 1]
        return vd.func(t.shape, near, name=name)

    return step(step(x, "first"), "second")


@vd.kernel
def colours(x):
    return vd.stack([(x * n + x * x).named(f"piece{n}") for n in (2, 3, 4)], axis=-1)


@vd.kernel
def cofactors(a):
    at = lambda b, i, j: a[b, i % 3, j % 3]
    minor = lambda b, i, j: at(b, i + 1, j + 1) * at(b, i + 2, j + 2) - at(b, i + 1, j + 2)
    return vd.func(a.shape, minor, name="minors")


@vd.kernel
def groups(x):
    return x.sum((1, 3)).named("totals")


CASES = {
    "nearest": (nearest, [(1031, 7), (67, 7)]),
    "pulls": (pulls, [(301, 3), (301,)]),
    "echo": (echo, [(23, 1001)]),
    "warping": (warping, [(19,), (301, 23)]),
    "twice around": (twice_around, [(403, 701)]),
    "colours": (colours, [(101, 203)]),
    "cofactors": (cofactors, [(5003, 3, 3)]),
    "groups": (groups, [(9, 301, 6, 7)]),
}


@each_machine
@pytest.mark.parametrize("name", CASES)
def test_the_result_is_right(monkeypatch, machine, name):
    use_machine(monkeypatch, machine)
    kernel, shapes = CASES[name]
    arguments = [data(*shape) for shape in shapes]
    wanted = kernel.reference(*arguments)
    for specs in (arguments, open_sizes(*arguments)):
        same(kernel.compile(*specs)(*arguments), wanted)


def lowered(monkeypatch, kernel, *shapes):
    use_machine(monkeypatch, "avx2")
    return kernel.lower(*[spec(*shape) for shape in shapes])


def test_a_register_tile_feeds_its_readers_terms_and_packs_once_for_all_of_them(monkeypatch):
    loops = lowered(monkeypatch, nearest, (9000, 12), (500, 12)).loops
    assert "allocate apart[5, 16]" in loops
    assert re.search(r"allocate points_cache(.*\n)*.*in 0\.\.100:\n *allocate apart", loops)


def test_a_weight_that_a_few_results_share_is_held_one_pass_at_a_time(monkeypatch):
    loops = lowered(monkeypatch, pulls, (3001, 3), (3001,)).loops
    assert int(*re.findall(r"allocate weight\[(\d+)\]", loops)) <= 32


def test_the_rows_of_a_scalar_recurrence_take_turns(monkeypatch):
    loops = lowered(monkeypatch, echo, (46, 24001)).loops
    assert re.search(r"for y\.t\w* in .*\n(.*\n)? *(unrolled|vectorized) for y\.c", loops)


def test_a_strip_that_every_step_reads_is_turned_once(monkeypatch):
    assert "series_cache" in lowered(monkeypatch, warping, (67,), (6001, 83)).loops


def test_a_producer_that_wraps_is_not_computed_whole_in_the_tiles_at_its_ends(monkeypatch):
    assert re.match(r"allocate first", lowered(monkeypatch, twice_around, (1202, 1406)).loops)


def test_the_pieces_of_a_stack_are_not_stored(monkeypatch):
    assert "allocate" not in lowered(monkeypatch, colours, (700, 1000)).loops


def test_a_batch_of_small_matrices_has_its_lanes_across_the_batch(monkeypatch):
    loops = lowered(monkeypatch, cofactors, (50000, 3, 3)).loops
    assert re.search(r"unrolled for minors\.i.*\n *unrolled for minors\.j.*\n *vectorized", loops)


def test_sums_with_one_vector_of_terms_at_a_time_take_turns(monkeypatch):
    assert "unrolled for totals.i1" in lowered(monkeypatch, groups, (26, 1369, 6, 7)).loops


def test_a_triangle_is_not_tabulated_for_every_length_that_data_could_have():
    @vd.kernel
    def nested(lengths):
        below = vd.func(lambda r: vd.sum(r, lambda k: k % 7), name="below")
        return vd.func(lengths.size, lambda i: vd.sum(lengths[i], lambda r: below[r]))

    lengths = np.uint16([3, 0, 40])
    assert "65535" not in nested.lower(lengths).loops
    same(nested(lengths), nested.reference(lengths))


def test_a_recurrence_that_the_sizes_leave_unread_needs_no_order():
    @vd.kernel
    def delayed(a):
        @vd.recurrence(a.shape, a.dtype, over=1)
        def h(h, i, j):
            before = vd.func(a.shape[0], lambda c: vd.where(j > 0, h[c, j - 1], 1))
            return a[i, j] * vd.extend(before, "symmetric")[i - 1]

        late = vd.func(lambda i, j: h[i, j] + 1)
        return vd.func(a.shape, lambda i, j: vd.where(j >= 3, late[i, j - 3], a[i, j]))

    same(delayed(data(3, 1)), data(3, 1))


def test_the_sums_that_share_a_producer_leave_it_some_registers(monkeypatch):
    loops = lowered(monkeypatch, pulls, (3001, 3), (3001,)).loops
    assert re.search(r"allocate \S+\.state\S*\[3, 16\]", loops)


def test_the_two_moments_of_a_window_share_one_loop(monkeypatch):
    @vd.kernel
    def spread(x):
        down = lambda f, name: (f[:-4] + f[1:-3] + f[2:-2] + f[3:-1] + f[4:]).named(name)
        along = lambda f: f[:, :-4] + f[:, 1:-3] + f[:, 2:-2] + f[:, 3:-1] + f[:, 4:]
        first = along(down(x, "first"))
        return 25 * along(down((x * x).named("squares"), "second")) - first * first

    schedule = "".join(str(lowered(monkeypatch, spread, (1203, 1805)).schedule).split())
    assert 's["squares"].inline()' in schedule
    assert 'compute_with("second","i1i")' in schedule
    x = data(150, 1805)
    same(spread(x), spread.reference(x))


def test_sums_beside_an_extreme_share_their_loops_with_each_other(monkeypatch):
    @vd.kernel
    def summed(x):
        return x.sum(0).named("first"), (x * x).sum(0).named("second"), x.min(0), x.max(0)

    schedule = "".join(str(lowered(monkeypatch, summed, (90_000, 19)).schedule).split())
    assert schedule.count('.join("first")') == 3
    x = data(90_000, 19)
    for got, want in zip(summed(x), (x.sum(0), (x * x).sum(0), x.min(0), x.max(0)), strict=True):
        same(got, want)


def test_a_producer_in_a_reductions_loop_is_no_twin_of_one_in_the_tile(monkeypatch):
    @vd.kernel
    def ratios(x, w, v):
        def weighted(f, by):
            return lambda j, c: vd.sum(x.shape[1], lambda k: by[c, k] * f[j, k])

        falling = vd.func(x.shape, lambda j, k: vd.exp(-x[j, k]))
        rising = vd.func(x.shape, lambda j, k: vd.exp(x[j, k]))
        below = vd.func((x.shape[0], 4), weighted(falling, v))
        return vd.func(below.shape, lambda j, c: weighted(rising, w)(j, c) / below[j, c])

    assert "compute_with" not in str(
        lowered(monkeypatch, ratios, (4096, 512), *[(4, 512)] * 2).schedule
    )


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_a_mesh_adds_each_face_to_its_corners_in_unrolled_scalar_code(monkeypatch, columns):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def kernel(values, faces):
        point = lambda f, k, c: ((faces[f, k], c), values[f, c])
        return vd.scatter((101, columns), (*faces.shape, columns), point, fill=2, name="total")

    values = data(30_011, columns)
    faces = np.random.default_rng(0).integers(101, size=(30_011, 3), dtype=np.int32)
    wanted, compiled = np.full((101, columns), 2, np.float32), kernel.compile(values, faces)
    np.add.at(wanted, faces, values[:, None])
    same(compiled(values, faces), wanted)
    assert "unrolled for total." in compiled.loops
