"""Reductions, folds and scatters, across tiles, lanes and threads."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, nests, open_sizes, scheduled, stores
from lower.subjects import horner, horner_numpy, matmul
from vecdsl import target

PRODUCTS = [[(9, 21), (21, 19)], [(1, 1), (1, 1)], [(4, 0), (0, 8)], [(8, 8), (8, 16)]]
REGISTER_TILE = "c.tile(i=4, j=8).reorder('k', 'ii', 'ji').unroll('ii').vectorize('ji')"
CHUNKS = min(4 * target.current().cores, 256)


@pytest.mark.parametrize(
    "text, states",
    [
        ("c", [()]),
        ("c.reorder('k', 'j')", [(19,)]),
        ("c.reorder('k', 'i', 'j').parallel('i')", [(9, 19)]),
        (REGISTER_TILE, [(4, 8)]),
        (
            f"{REGISTER_TILE}.split('k', 8).reorder('io', 'ko', 'jo', 'ki')",
            [(3, 4, 8), (4, 8)],
        ),
        ("c.vectorize('k', 8)", [(8,)]),
        ("c.vectorize('k', 5).unroll('j', 2).reorder('ko', 'ji')", [(2, 5)]),
        ("c.parallel('k')", [(CHUNKS,), ()]),
        (
            "c.vectorize('k', 4).parallel('ko').reorder('ko', 'i', 'j')",
            [(CHUNKS, 9, 19), (9, 19, 4)],
        ),
    ],
)
def test_accumulators_cover_the_loops_inside_a_reduction(text, states):
    found = list(buffers(agrees(scheduled(matmul, text), np.matmul, *PRODUCTS)).values())
    assert (found[0], found[-1]) == (states[0], states[-1])


@pytest.mark.skipif(target.host().architecture != "x86_64", reason="reads x86 assembly")
def test_an_unrolled_and_vectorized_tile_stays_in_registers():
    assembly = scheduled(matmul, REGISTER_TILE).lower(data(64, 100), data(100, 64)).assembly
    loops = re.findall(r"(?ms)^(\.LBB\w+):\n((?:(?!^\.LBB).)*?)j\w+\s+\1$", assembly)
    (body,) = [body for _, body in loops if re.search("fmadd|mulps", body)]
    assert len(re.findall("fmadd|mulps", body)) >= 4
    assert not re.search(r"mm\d+, [^%\n]*\(|%rsp", body)


def test_a_result_is_computed_once_along_a_loop_that_it_does_not_depend_on():
    @vd.kernel
    def centred(a):
        row = lambda y: vd.sum(a.shape[1], lambda k: a[y, k])
        return vd.func(a.shape, lambda y, x: a[y, x] - row(y), name="g")

    kernel = scheduled(centred, "g.reorder('k', 'x').vectorize('x', 4)")
    numpy = lambda a: a - a.sum(1, keepdims=True)
    lowered = agrees(kernel, numpy, [(5, 11)], [(1, 1)], [(2, 0)])
    assert stores(lowered) == {"g.state": 5 * (1 + 11), "g": 5 * 11}


def reducing(name):
    @vd.kernel
    def kernel(a):
        row = lambda i: getattr(vd, name)(a.shape[1], lambda k: a[i, k])
        return vd.func(a.shape[0], row, name="f")

    return kernel


ACROSS_K = [
    "f.vectorize('k', 8)",
    "f.vectorize('k', 3).parallel('ko')",
    # Each lane takes a run of terms, so a later lane meets its terms sooner.
    "f.split('k', 16).reorder('ki', 'ko').vectorize('ko')",
    "f.split('k', 5).reorder('ki', 'ko', 'i').parallel('ki').vectorize('i')",
]


@pytest.mark.parametrize("text", ACROSS_K[:2])
@pytest.mark.parametrize(
    "name, dtype",
    [
        ("sum", "int8"),
        ("prod", "int64"),
        ("mean", "float64"),
        ("max", "float32"),
        ("min", "uint16"),
        ("any", "bool"),
        ("all", "bool"),
    ],
)
def test_idle_lanes_and_chunks_hold_the_identity(text, name, dtype):
    def rows(n):
        found = 2 * np.abs(data(4, n)) + 1
        if dtype == "bool":
            return np.array([found > 0, found < 0, found > 7, found > 1])[:, 0]
        return (found if dtype == "uint16" else -found).astype(dtype)

    numpy = lambda a: getattr(np, name)(a, 1)
    agrees(scheduled(reducing(name), text), numpy, *[[rows(n)] for n in (43, 1, 2, 8, 100)])


@pytest.mark.parametrize("text", ACROSS_K)
@pytest.mark.parametrize("name", ["argmax", "argmin", "max"])
def test_the_first_tie_and_the_first_nan_win_across_lanes_and_chunks(text, name):
    n, best = 43, -1 if name == "argmin" else 1
    first, second = np.triu_indices(n)

    def planted(early, late):
        rows = np.zeros((len(first), n), np.float32)
        rows[np.arange(len(rows)), first], rows[np.arange(len(rows)), second] = early, late
        return rows

    pairs = [(best, best), (np.nan, np.nan), (best * np.inf, np.nan), (np.nan, best * np.inf)]
    rows = np.vstack([*[planted(*pair) for pair in pairs], np.full((1, n), -best * np.inf, "f")])
    numpy = lambda a: getattr(np, name)(a, 1)
    agrees(scheduled(reducing(name), text), numpy, [rows], [rows[:, :2].copy()])


@pytest.mark.parametrize("text", ACROSS_K)
def test_argmax_tells_no_terms_from_terms_that_equal_the_identity(text):
    kernel = scheduled(reducing("argmax"), text).compile(vd.Spec((2, None), "int8"))
    same(kernel(np.zeros((2, 0), np.int8)), np.int64([-1, -1]))
    same(kernel(np.full((2, 37), -128, np.int8)), np.int64([0, 0]))


@pytest.mark.parametrize("factor, kept", [(63, 0), (64, 64)])
def test_a_split_of_a_float_sum_by_64_sums_each_block_by_itself(factor, kept):
    # One at a time, each 1 is lost in rounding.
    a = np.float32([[2**24, *[0] * (factor - 1), *[1] * factor]])
    same(scheduled(reducing("sum"), f"f.split('k', {factor})")(a), np.float32([2**24 + kept]))


@pytest.mark.parametrize(
    "text", ["f.vectorize('i', 4)", "f.reorder('k', 'i').unroll('k', 3).parallel('i')"]
)
def test_the_steps_of_a_fold_keep_their_order(text):
    agrees(scheduled(horner, text), horner_numpy, [(9, 10)], [(1, 1)], [(5, 7)], [(3, 0)])


@pytest.mark.parametrize(
    "text",
    [
        "f",
        "f.vectorize('i', 8)",
        "f.vectorize('i', 8).reorder('k', 'ii')",
        "f.split('i', 8).vectorize('ii', 4).unroll('iio').reorder('k', 'iio', 'iii')",
        "f.vectorize('i', 8).parallel('io').unroll('k', 4)",
    ],
)
def test_a_fold_is_left_once_all_its_lanes_are_done(text):
    @vd.kernel
    def collatz(a):
        step = lambda s, k: (vd.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)
        steps = lambda i: vd.fold(1 << 24, (a[i], 0), step, until=lambda s: s[0] == 1)[1]
        return vd.func(a.shape, steps, name="f")

    steps = lambda n: 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)
    numpy = lambda a: np.int64([steps(n) for n in a])
    lowered = agrees(scheduled(collatz, text), numpy, *[[np.arange(1, n)] for n in (30, 2, 9, 1)])
    assert "break if" in lowered.loops


@pytest.mark.parametrize("text", ["f.vectorize('i', 8)", "f.vectorize('i', 8).reorder('k', 'ii')"])
def test_a_lane_that_is_done_reads_no_further(text):
    @vd.kernel
    def next_zero(a):
        step = lambda s, k: (s[0] + 1, a[s[0] + 1])
        find = lambda i: vd.fold(1000, (i, a[i]), step, until=lambda s: s[1] == 0)[0]
        return vd.func(a.shape, find, name="f")

    kernel, a = scheduled(next_zero, text), np.int32([1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0])
    same(kernel(a), np.int64([1, 1, *[10] * 9]))
    with pytest.raises(vd.BoundsError):
        kernel(a ^ 1)


def scattering(combine):
    @vd.kernel
    def kernel(at, values):
        write = lambda k: (at[k], values[k], at[k] >= 0)
        return vd.scatter(7, at.shape[0], write, combine=combine, fill=2, name="h")

    return kernel


COLLIDING = ["h.vectorize('k', 8)", "h.parallel('k')", "h.vectorize('k', 4).parallel('ko')"]


@pytest.mark.parametrize("text", COLLIDING)
@pytest.mark.parametrize("combine", ["add", "max", "min"])
def test_writes_that_collide_in_lanes_or_threads_all_count(text, combine):
    def numpy(at, values):
        found, ufunc = np.full(7, 2, np.float32), {"add": "add"}.get(combine, f"{combine}imum")
        getattr(np, ufunc).at(found, at[at >= 0], values[at >= 0])
        return found

    cases = [[data(n, dtype=np.int32), data(n, 1)[:, 0] - 1] for n in (100_003, 1, 13, 0)]
    cases.append([np.full(50_001, 6, np.int32), np.ones(50_001, np.float32)])
    lowered = agrees(scheduled(scattering(combine), text), numpy, *cases)
    copies = {"h.copy": (min(8 * target.current().cores, 16), 7)} if "parallel" in text else {}
    assert {name: each for name, each in buffers(lowered).items() if name != "h.total"} == copies


@pytest.mark.parametrize("column", [lambda j: j, lambda j: 40 - 2 * j, lambda j: j // 2])
@pytest.mark.parametrize("combine, dtype", [("add", "float16"), ("max", "int8"), ("add", "bool")])
def test_lanes_update_a_row_together_only_if_their_elements_differ(column, combine, dtype):
    @vd.kernel
    def kernel(at, rows):
        write = lambda k, j: ((at[k], column(j)), rows[k, j], rows[k, j] != 1)
        return vd.scatter((7, 41), rows.shape, write, combine=combine, name="h")

    cases = [[abs(data(n, dtype=int)), data(n, m).astype(dtype)] for n, m in [(30, 21), (9, 3)]]
    agrees(scheduled(kernel, "h.vectorize('j', 8)"), kernel.reference, *cases)


@pytest.mark.parametrize("text", COLLIDING)
def test_one_of_the_writers_of_a_set_wins_and_there_are_no_copies(text):
    kernel, at = scheduled(scattering("set"), text), data(10_001, dtype=np.int64)
    writers = kernel(at, np.arange(len(at)))
    same(at[writers[:5]], np.arange(5))
    same(writers[5:], np.int64([2, 2]))
    lowered = kernel.lower(*open_sizes(at, at))
    assert buffers(lowered) == {}
    assert ("parallel" in nests(lowered, "h")[-1]) == ("parallel" in text)


def test_results_have_the_same_bits_for_any_number_of_threads(fresh_process):
    source = """
        import numpy as np, vecdsl as vd
        from lower.scheduled import scheduled
        from vecdsl import target

        x = np.random.default_rng(0).standard_normal(400_003, np.float32)
        at = (x * 1000).astype(int) % 7
        total = vd.kernel(lambda x, at: vd.sum(x.shape[0], lambda k: x[k], name="h"))
        bins = vd.kernel(lambda x, at: vd.scatter(7, x.shape, lambda k: (at[k], x[k]), name="h"))
        for kernel in (total, bins):
            for each in (kernel, scheduled(kernel, "h.vectorize('k', 8).parallel('ko')")):
                assert "parallel" in each.lower(x, at).loops or target.current().cores == 1
                print(*{each(x, at).tobytes().hex() for _ in range(20)}, sep="|")
    """
    one, *more = (fresh_process(source, VECDSL_NUM_THREADS=n) for n in ("1", "2", "7"))
    assert more == [one, one]
    assert len(one.split()) == 4


@pytest.mark.parametrize("text", ["", "y.vectorize('k', 8)"])
@pytest.mark.parametrize("size, count", [(100, 5_000), (1 << 20, 70_000)])
def test_a_crowded_element_of_a_scatter_is_summed_accurately(text, size, count):
    @vd.kernel
    def summed(ids, x, fill):
        return vd.scatter(fill.shape, x.size, lambda k: (ids[k], x[k]), fill=fill, name="y")

    ids, x = np.full(count, 5, np.int32), np.full(count, 0.1, np.float32)
    args, kernel = (ids, x, np.ones(size, np.float32)), scheduled(summed, text)
    for specs in args, open_sizes(*args):
        got = kernel.compile(*specs)(*args)
        assert got[5] == pytest.approx(1 + x.sum(dtype=float), rel=1e-6)
        assert np.count_nonzero(got - 1) == 1


@pytest.mark.parametrize("text", ["", "wide.compute_root()"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_folds_state_may_guard_the_reads_of_a_stage_with_no_shape(text, dtype):
    @vd.kernel
    def chase(x):
        wide = vd.extend(x * 2, "wrap", name="wide")

        def step(state, _):
            below = lambda k: vd.where(k < state.astype(np.int32), wide[k], 0)
            return (state + vd.sum(9, below)) % 7

        return vd.func(x.size, lambda i: vd.fold(3, x[i], step))

    x = np.arange(1, 6, dtype=dtype)
    same(scheduled(chase, text)(x), chase.reference(x))


@pytest.mark.parametrize("lanes", [8, 32, 48])
@pytest.mark.parametrize("is_first", [True, False], ids=["product first", "zero first"])
def test_products_that_a_condition_drops_leave_no_trace(lanes, is_first):
    @vd.kernel
    def gated(a, b):
        def term(i, j, k):
            gate, product = b[k, j] == 0, a[i, k] * b[k, j]
            return vd.where(~gate, product, 0) if is_first else vd.where(gate, 0, product)

        return vd.func((7, 101), lambda i, j: vd.sum(9, lambda k: term(i, j, k)), name="y")

    a, b = data(7, 9), data(9, 101)
    b[4], wanted = 0, np.delete(a, 4, 1) @ np.delete(b, 4, 0)
    a[:, 4] = np.inf
    text = f"y.tile(i=4, j={lanes}).reorder('k', 'ii', 'ji').unroll('ii').vectorize('ji')"
    same(scheduled(gated, text)(a, b), wanted)
