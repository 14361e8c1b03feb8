"""Where producers are computed and stored, and how much of them."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, nests, open_sizes, scheduled, stores
from lower.subjects import blur, blur_numpy, matmul, pair, pair_numpy, scan, scan_numpy

# At the first of these shapes, `blur` gives 19 x 20 elements and reads 21 x 20 of `f`.
IMAGES = [[(21, 21)], [(3, 2)], [(10, 17)], [(11, 9)], [(2, 5)], [(7, 1)]]
STRIPS = "g.split('y', 8); f.store_at('g', 'yo')"


@pytest.mark.parametrize(
    "text, nest, extents, count",
    [
        ("g; f", "f.y, f.x", (21, 20), 21 * 20),
        ("g; f.compute_root()", "f.y, f.x", (21, 20), 21 * 20),
        ("g; f.compute_at('g', 'y')", "g.y, f.y, f.x", (3, 20), 19 * 3 * 20),
        ("g; f.compute_at('g', 'x')", "g.y, g.x, f.y", (3,), 19 * 20 * 3),
        (
            "g.tile(y=8, x=8).parallel('yo'); f.compute_at('g', 'xo')",
            "parallel g.yo, g.xo, f.y, f.x",
            (10, 8),
            (10 + 10 + 5) * 20,
        ),
        (
            "g.vectorize('x', 8); f.compute_at('g', 'xi')",
            "g.y, g.xo, vectorized g.xi, f.y",
            (3,),
            19 * 20 * 3,
        ),
        (f"{STRIPS}.compute_at('g', 'yi')", "g.yo, g.yi, f.y, f.x", (4, 20), (10 + 10 + 5) * 20),
        (f"{STRIPS}.compute_at('g', 'x')", "g.yo, g.yi, g.x, f.y", (4, 20), (10 + 10 + 5) * 20),
        (
            f"{STRIPS}.compute_at('g', 'yi').vectorize('y', 2)",
            "g.yo, g.yi, f.yo, vectorized f.yi, f.x",
            (20, 10),
            (10 + 10 + 5) * 20,
        ),
        (
            "g.split('y', 8).unroll('yi', 2); f.store_at('g', 'yo').compute_at('g', 'yio')",
            "g.yo, g.yio, f.y, f.x",
            (4, 20),
            (10 + 10 + 5) * 20,
        ),
        (
            "g.reorder('x', 'y'); f.store_at('g', 'x').compute_at('g', 'y')",
            "g.x, g.y, f.y",
            (4,),
            21 * 20,
        ),
    ],
)
def test_a_producer_is_computed_where_it_is_placed_over_what_is_read(text, nest, extents, count):
    lowered = agrees(scheduled(blur, text), blur_numpy, *IMAGES)
    assert nests(lowered, "f") == [nest]
    assert buffers(lowered) == {"f": extents}
    assert stores(lowered) == {"f": count, "g": 19 * 20}


def test_an_inlined_stage_has_no_loops_and_no_buffer():
    lowered = agrees(scheduled(blur, "g; f.inline()"), blur_numpy, *IMAGES)
    assert (buffers(lowered), stores(lowered)) == ({}, {"g": 19 * 20})


def test_an_inlined_reduction_is_run_at_each_read():
    @vd.kernel
    def centred(a):
        f = vd.func(a.shape[0], lambda i: vd.sum(a.shape[1], lambda k: a[i, k]), name="f")
        return vd.func(a.shape, lambda y, x: a[y, x] - f[y], name="g")

    numpy = lambda a: a - a.sum(1, keepdims=True)
    lowered = agrees(scheduled(centred, "g.vectorize('x', 4); f.inline()"), numpy, *IMAGES)
    assert nests(lowered, "f.state")[-1] == "g.y, g.xo, vectorized g.xi, f.k"


def reading(reads):
    """A kernel whose element `x` of `n` is `reads(f, x, n)`, and the same in Python."""

    @vd.kernel
    def kernel(a):
        f = vd.func(lambda i: 3 * i + 1, name="f")
        return vd.func(a.shape, lambda x: a[x] + reads(vd, f, x, a.shape[0]), name="g")

    class Ramp:
        def __getitem__(self, i):
            return 3 * i + 1

    return kernel, lambda a: a + reads(np, Ramp(), np.arange(len(a)), len(a))


VECTORS = [[data(n, dtype=np.int64)] for n in (21, 1, 2, 8, 9, 40, 0)]


@pytest.mark.parametrize(
    "reads, at_root, in_pieces",
    [
        (lambda m, f, x, n: f[x - 3] + f[x + 2], 26, 13 + 13 + 10),
        (lambda m, f, x, n: f[2 * x], 41, 15 + 15 + 9),
        (lambda m, f, x, n: f[x // 3], 7, 3 + 4 + 2),
        (lambda m, f, x, n: f[n - 1 - x], 21, 21),
        (lambda m, f, x, n: f[x % 5], 5, 15),
        (lambda m, f, x, n: f[m.clip(x, 4, 9)], 6, 4 + 2 + 1),
        (lambda m, f, x, n: m.where(x < 5, f[x], 0), 5, 5),
        (lambda m, f, x, n: m.where((x >= 6) & (x < 10), f[x + 100], 0), 4, 4),
        (lambda m, f, x, n: m.where(x < 18, 0, f[x]), 3, 3),
        (lambda m, f, x, n: m.where(x > 0, f[x - 1], f[x]), 20, 7 + 9 + 6),
        (lambda m, f, x, n: m.where(n > 30, f[x], 0), 0, 0),
    ],
    ids=[
        "stencil",
        "stride",
        "repeat",
        "flip",
        "wrap",
        "clamp",
        "below",
        "between",
        "otherwise",
        "either",
        "never",
    ],
)
def test_the_region_is_what_the_indices_and_their_guards_reach(reads, at_root, in_pieces):
    kernel, numpy = reading(reads)
    for text, most in [("g; f", at_root), ("g.split('x', 8); f.compute_at('g', 'xo')", in_pieces)]:
        assert stores(agrees(scheduled(kernel, text), numpy, *VECTORS))["f"] <= most


@pytest.mark.parametrize(
    "reads, count, ring",
    [
        (lambda m, f, x, n: f[x] - f[x + 2], 23, 4),
        (lambda m, f, x, n: f[x - 4] - f[x], 25, 8),
        (lambda m, f, x, n: f[n - x] - f[n - x - 2], 23, 4),
        (lambda m, f, x, n: f[2 * x] - f[2 * x + 3], 44, 4),
        (lambda m, f, x, n: f[-2 * x] - f[3 - 2 * x], 44, 4),
        (lambda m, f, x, n: f[x // 2] - f[x // 2 + 1], 12, 2),
        (lambda m, f, x, n: f[m.maximum(x - 1, 0)] - f[m.minimum(x + 1, n - 1)], 21, 4),
        (lambda m, f, x, n: m.where(x > 0, f[x - 1], 0) + f[x], 21, 2),
    ],
    ids=["up", "behind", "down", "up-by-two", "down-by-two", "slowly", "clamped", "guarded"],
)
def test_a_window_slides_in_a_ring_and_computes_each_element_once(reads, count, ring):
    kernel, numpy = reading(reads)
    text = "g.split('x', 32); f.store_at('g', 'xo').compute_at('g', 'xi')"
    lowered = agrees(scheduled(kernel, text), numpy, *VECTORS)
    assert (stores(lowered)["f"], buffers(lowered)) == (count, {"f": (ring,)})


@pytest.mark.parametrize(
    "reads",
    [
        lambda m, f, x, n: f[x % 5] - f[x % 5 + 2],
        lambda m, f, x, n: f[m.abs(x - 9)] - f[m.abs(x - 9) + 2],
        lambda m, f, x, n: f[x] - f[n - x],
        lambda m, f, x, n: f[x] - f[2 * x],
        lambda m, f, x, n: m.where(x % 4 == 3, f[x] - f[x + 2], 0),
        lambda m, f, x, n: m.where(x < 7, f[x + 9], f[x] - f[x + 2]),
    ],
    ids=["sawtooth", "there-and-back", "shrinking", "growing", "skipping", "jumping"],
)
def test_a_window_that_moves_irregularly_holds_what_is_read(reads):
    kernel, numpy = reading(reads)
    text = "g.split('x', 32); f.store_at('g', 'xo').compute_at('g', 'xi')"
    agrees(scheduled(kernel, text), numpy, *VECTORS)


def test_windows_slide_within_windows():
    @vd.kernel
    def thrice(a):
        e = vd.func(lambda x: a[x] - a[x + 2], name="e")
        f = vd.func(lambda x: e[x] - e[x + 2], name="f")
        return vd.func(a.shape[0] - 6, lambda x: f[x] - f[x + 2], name="g")

    slide = ".store_at('g', 'xo').compute_at('g', 'xi')"
    kernel = scheduled(thrice, f"g.split('x', 32); f{slide}; e{slide}")
    numpy = lambda a: a[:-6] - 3 * a[2:-4] + 3 * a[4:-2] - a[6:]
    lowered = agrees(kernel, numpy, [(30,)], [(7,)], [(77,)])
    assert stores(lowered) == {"e": 28, "f": 26, "g": 24}
    assert all(extent <= 8 for (extent,) in buffers(lowered).values())


def test_a_window_of_run_time_length_slides_without_a_ring():
    @vd.kernel
    def correlate(a, w):
        f = vd.func(lambda i: a[i] * 2, name="f")
        n = a.shape[0] - w.shape[0] + 1
        return vd.func(n, lambda x: vd.sum(w.shape[0], lambda k: f[x + k] * w[k]), name="g")

    kernel = scheduled(correlate, "g.split('x', 64); f.store_at('g', 'xo').compute_at('g', 'xi')")
    numpy = lambda a, w: np.correlate(2 * a, w)
    assert stores(agrees(kernel, numpy, [(40,), (5,)], [(90,), (17,)], [(3,), (3,)]))["f"] == 40
    loops = kernel.lower(*open_sizes(data(1), data(1))).loops
    assert "0 < g.xi" in loops
    assert "%" not in loops


def test_a_window_that_a_loop_does_not_move_is_computed_once():
    @vd.kernel
    def scaled(a, b):
        f = vd.func(lambda i: b[i] + 1, name="f")
        return vd.func(a.shape, lambda y, x: a[y, x] * f[x], name="g")

    kernel = scheduled(scaled, "g.split('y', 16); f.store_at('g', 'yo').compute_at('g', 'yi')")
    lowered = agrees(kernel, lambda a, b: a * (b + 1), [(9, 5), (5,)], [(35, 3), (3,)])
    assert stores(lowered)["f"] == 5


@pytest.mark.parametrize("shape, extents", [((10,), {"f": (10,)}), (None, {})])
def test_what_data_indexes_is_computed_whole_or_else_at_each_read(shape, extents):
    @vd.kernel
    def squares(at):
        square = lambda i: i * i
        f = vd.func(shape, square, name="f") if shape else vd.func(square, name="f")
        return vd.func(at.shape, lambda x: f[at[x]], name="g")

    kernel = scheduled(squares, "g.vectorize('x', 4); f.compute_at('g', 'xo')")
    lowered = agrees(kernel, np.square, *[[np.abs(a) * 2] for (a,) in VECTORS])
    assert {name: each for name, each in buffers(lowered).items() if each} == extents


def test_a_recurrence_is_computed_whole_only_along_its_dependences():
    @vd.kernel
    def middle(a):
        r = scan(a)
        return vd.func((2, a.shape[1]), lambda y, x: r[y + 1, x], name="g")

    kernel = scheduled(middle, "g.split('x', 4); r.compute_at('g', 'xo')")
    lowered = agrees(kernel, lambda a: scan_numpy(a)[1:3], [(6, 10)], [(3, 1)])
    assert stores(lowered)["r"] == 2 * 6 * 10
    assert all(nest.startswith("g.y, g.xo, r.t") for nest in nests(lowered, "r"))


def test_a_scatter_is_computed_whole_wherever_it_is_placed():
    @vd.kernel
    def counts(at):
        h = vd.scatter(9, at.shape[0], lambda k: (at[k] + 4, 1), name="h")
        return vd.func(8, lambda x: h[x] - h[x + 1], name="g")

    kernel = scheduled(counts, "g.split('x', 4); h.store_at('g', 'xo').compute_at('g', 'xi')")
    lowered = agrees(kernel, lambda at: -np.diff(np.bincount(at + 4, minlength=9)), *VECTORS)
    assert buffers(lowered) == {"h": (9,)}
    assert nests(lowered, "h")[-1] == "g.xo, g.xi, h.k"


@pytest.mark.parametrize(
    "text, nest", [("r; step", "r.t, step.c"), ("r; step.compute_at('r', 'j')", "r.t, r.j")]
)
def test_a_func_in_a_recurrence_stays_inside_a_step(text, nest):
    lowered = agrees(scheduled(scan, text), scan_numpy, *IMAGES)
    assert nests(lowered, "step") == [nest]


@pytest.mark.parametrize(
    "text, p, q",
    [
        ("q; p.compute_with('q', 'i')", "q.i, p.x", "q.i, q.j"),
        ("q; p.compute_with('q', 'j')", "q.i, q.j", "q.i, q.j"),
        ("q; p.parallel('y').compute_with('q', 'i')", "parallel q.i, p.x", "parallel q.i, q.j"),
        (
            "q.vectorize('j', 4); p.split('x', 4).compute_with('q', 'ji')",
            *["q.i, q.jo, vectorized q.ji"] * 2,
        ),
        ("q.split('i', 2); p.split('y', 3).compute_with('q', 'io')", "q.io, p.yi, p.x", None),
    ],
)
def test_stages_of_different_shapes_share_their_loops(text, p, q):
    cases = [[(7, 10), (9, 5)], [(9, 5), (2, 13)], [(0, 3), (2, 2)], [(4, 4), (3, 0)]]
    lowered = agrees(scheduled(pair, text), pair_numpy, *cases)
    assert (nests(lowered, "p"), nests(lowered, "q")) == ([p], [q or "q.io, q.ii, q.j"])
    assert lowered.loops.count(f"for {p.split(', ')[0].split()[-1]} in") == 1
    assert stores(lowered) == {"p": 70, "q": 45}


def test_stages_that_share_a_loop_share_a_producer_in_it():
    @vd.kernel
    def both(a):
        f = vd.func(a.shape, lambda y, x: a[y, x] * 2, name="f")
        return (f + 1).named("p"), f.sum(1).named("q")

    kernel = scheduled(both, "q; p.compute_with('q', 'i0'); f.compute_at('q', 'i0')")
    lowered = agrees(kernel, lambda a: (2 * a + 1, 2 * a.sum(1)), *IMAGES)
    assert (buffers(lowered)["f"], stores(lowered)["f"]) == ((21,), 21 * 21)


@pytest.mark.parametrize(
    "text, name, nest, extents",
    [
        ("cache_read('b', at='jo'); b_cache", "b", "c.jo, b_cache.i0, b_cache.i1", (10, 8)),
        ("cache_read('a', at='io'); a_cache", "a", "c.jo, c.io, a_cache.i0, a_cache.i1", (4, 10)),
        ("cache_read('b', at='k'); b_cache", "b", "c.jo, c.io, c.k, b_cache.i1", (8,)),
        (
            "cache_read('a', at='io'); a_cache.reorder('i1', 'i0').vectorize('i0')",
            "a",
            "c.jo, c.io, a_cache.i1, vectorized a_cache.i0",
            (10, 4),
        ),
    ],
)
def test_a_cache_is_a_packed_copy_that_is_read_in_place_of_its_source(text, name, nest, extents):
    tiled = "c.tile(i=4, j=8).reorder('jo', 'io', 'k', 'ii', 'ji').vectorize('ji')"
    cases = [[(9, 10), (10, 19)], [(1, 1), (1, 1)], [(4, 0), (0, 8)], [(5, 3), (3, 8)]]
    lowered = agrees(scheduled(matmul, f"{tiled}.{text}"), np.matmul, *cases)
    assert (nests(lowered, f"{name}_cache"), buffers(lowered)[f"{name}_cache"]) == ([nest], extents)
    (use,) = [line for line in lowered.loops.splitlines() if "+ c.state[" in line]
    assert f" {name}_cache[" in use
    assert f" {name}[" not in use


def test_a_stage_can_be_cached_and_so_can_what_an_inlined_stage_reads():
    for text, name, extents in [("f", "f", (3, 20)), ("f.inline()", "a", (3, 21))]:
        kernel = scheduled(blur, f"{text}; g.cache_read({name!r}, at='y')")
        assert buffers(agrees(kernel, blur_numpy, *IMAGES))[f"{name}_cache"] == extents


@pytest.mark.parametrize(
    "text", ["g; f", "g.parallel('x'); f.compute_at('g', 'x')", "g.vectorize('x'); f"]
)
def test_a_temporary_that_no_memory_can_hold_is_a_memory_error(text):
    @vd.kernel
    def corners(a, n):
        f = vd.func(lambda i, j, k: i + j + k, name="f")
        return vd.func(a.shape, lambda x: a[x] + f[x, 0, 0] + f[x + n, n, n], name="g")

    kernel, a = scheduled(corners, text), np.zeros(2, np.int64)
    # The second wraps around to a small number of bytes in 64 bits.
    for n in (2**17, 2**22 - 1, 2**31 - 1):
        with pytest.raises(MemoryError):
            kernel(a, n)
    same(kernel(a, 5), np.int64([15, 17]))


def test_a_read_that_a_guard_ties_to_the_first_element_does_not_widen_other_tiles():
    @vd.kernel
    def differences(a):
        f = vd.func(a.shape, lambda i: a[i] * 2, name="f")
        return vd.func(a.shape, lambda i: vd.where(i < 1, f[i], f[i] - f[i - 1]), name="g")

    kernel = scheduled(differences, "g.split('i', 10); f.compute_at('g', 'io')")
    lowered = agrees(kernel, lambda a: np.diff(2 * a, prepend=np.float32(0)), [(100,)], [(7,)])
    assert stores(lowered)["f"] == 109


@pytest.mark.parametrize("size", [1003, None])
def test_a_long_chain_of_vectors_of_unlike_widths_stays_within_its_tile(size):
    @vd.kernel
    def chain(a):
        for n in range(30):
            a = vd.func(a.shape, lambda i, a=a: a[i] + 1, name=f"f{n}")
        return a

    text = ["f29.split('i', 64).vectorize('ii', 4).parallel('io')"]
    text += [f"f{n}.compute_at('f29', 'io').vectorize('i', {8 << n % 3})" for n in range(29)]
    compiled = scheduled(chain, "\n".join(text)).compile(vd.Spec((size,), "float32"))
    same(compiled(data(1003)), data(1003) + 30)
    assert not any(extents in ((1003,), ("a.shape[0]",)) for extents in buffers(compiled).values())


def test_sums_that_only_some_columns_want_can_share_all_their_loops():
    @vd.kernel
    def columns(p, x):
        def column(c):
            total = lambda i: vd.sum(x.size, lambda k: x[k] * p[i, c])
            return vd.func(p.shape, lambda i, j: vd.where(j == c, total(i), 0), name=f"f{c}")

        return column(0), column(1)

    loops = "split('k', 32).split('j', 8).reorder('i', 'ko', 'ki', 'jo', 'ji').vectorize('ki')"
    kernel = scheduled(columns, f"f1.{loops}; f0.{loops}.compute_with('f1', 'ji')")
    wanted = lambda p, x: tuple(np.where(np.arange(3) == c, p * x.sum(), 0) for c in range(2))
    agrees(kernel, wanted, [(5, 3), (101,)])
