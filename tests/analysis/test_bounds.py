"""Which reads are proved safe, checked once per call, or checked as they happen."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same, take
from lower.scheduled import open_sizes, scheduled

A = np.arange(10, 20)


def mapping(element):
    return vd.kernel(lambda a, b: vd.func(b.shape, lambda i: element(a, b, i), name="g"))


def loops(kernel, *args):
    return kernel.lower(*open_sizes(*args)).loops


def raises(message):
    return pytest.raises(vd.BoundsError, match=rf"^test_bounds.py:\d+: {re.escape(message)}")


@pytest.mark.parametrize(
    "element",
    [
        lambda a, b, i: b[b.shape[0] - 1 - i],
        lambda a, b, i: b[i // 2] + b[(i + 3) % b.shape[0]],
        lambda a, b, i: vd.where(i > 0, b[i - 1], 0),
        lambda a, b, i: vd.where(i >= a.shape[0], 0, a[i]),
        lambda a, b, i: vd.where((b[i] >= 0) & (b[i] < a.shape[0]), a[b[i]], 0),
        lambda a, b, i: b[vd.clip(b[i], 0, b.shape[0] - 1)],
        lambda a, b, i: vd.extend(a)[b[i]],
        lambda a, b, i: vd.sum(i + 1, lambda k: b[i - k]),
    ],
    ids=[
        "flip",
        "wrap",
        "guard",
        "otherwise",
        "guarded-data",
        "clamped-data",
        "extended",
        "triangle",
    ],
)
def test_a_read_that_is_always_in_range_is_not_checked(element):
    kernel, b = mapping(element), np.int64([3, -1, 10, 9, 0, 2**62, -(2**63), 1, 2, 3, 4, 5])
    assert "raise" not in loops(kernel, A, b)
    same(kernel(A, b), kernel.reference(A, b))


@pytest.mark.parametrize(
    "element, longest, side",
    [
        (lambda a, b, i: a[i + 1], 9, "past the end"),
        (lambda a, b, i: a[3 * i], 4, "past the end"),
        (lambda a, b, i: a[6 - i], 7, "before the start"),
        (lambda a, b, i: a[i - 1], 0, "before the start"),
        (lambda a, b, i: vd.sum(3, lambda k: a[i + k]), 8, "past the end"),
        (lambda a, b, i: vd.sum(i, lambda k: a[k]), 11, "past the end"),
    ],
    ids=["shift", "stride", "flip", "negative", "window", "triangle"],
)
def test_a_bound_that_sizes_decide_is_checked_once_and_exactly(element, longest, side):
    kernel = scheduled(mapping(element), "g").compile(*open_sizes(A, A))
    assert "raise" not in kernel.loops
    fits, out = np.zeros(longest, int), np.full(longest + 1, 77)
    same(kernel(A, fits), mapping(element).reference(A, fits))
    with raises(f"'g' reads 'a' out of range, {side} of axis 0. Guard the read with vd.where"):
        kernel(A, np.zeros(longest + 1, int), out=out)
    same(out, np.full(longest + 1, 77))


@pytest.mark.parametrize("text", ["taken", "taken.vectorize('i', 8).parallel('io')"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_an_index_from_data_is_checked_wherever_it_lies(text, dtype):
    kernel, good, limits = scheduled(take, text), np.arange(19, dtype=dtype) % 10, np.iinfo(dtype)
    for position in (0, 7, 8, 18):
        for index in (10, limits.max, *([-1, limits.min] if limits.min else [])):
            at = good.copy()
            at[position] = index
            with pytest.raises(vd.BoundsError, match="'taken' reads 'table' out of range"):
                kernel(A, at)
    same(kernel(A, good), A[good])


def test_an_index_past_a_row_does_not_reach_the_next_row():
    kernel = mapping(lambda a, b, i: a[0, b[i]])
    with raises("'g' reads 'a' out of range, past the end of axis 1."):
        kernel(A.reshape(2, 5), np.int64([5]))


def test_only_where_guards_a_read():
    with raises("'g' reads 'a' out of range, before the start"):
        mapping(lambda a, b, i: (i > 0) & (a[i - 1] > 0))(A, A)


@pytest.mark.parametrize(
    "placement", ["inline()", "vectorize('j', 4)", "compute_at('g', 'io').vectorize('j')"]
)
@pytest.mark.parametrize(
    "read",
    [
        lambda a, at: a[at],
        lambda a, at: vd.sum(1, lambda k: a[at + k]),
        lambda a, at: vd.fold(3, 0, lambda held, k: a[at + k], until=lambda held: held > 0),
    ],
    ids=["element", "sum", "fold"],
)
def test_a_stage_with_no_shape_fails_only_where_it_is_read(placement, read):
    @vd.kernel
    def evens(a, at):
        f = vd.func(lambda j: read(a, at[j]), name="f")
        return vd.func(at.shape[0] // 2, lambda i: f[2 * i], name="g")

    kernel = scheduled(evens, f"g.split('i', 4); f.{placement}")
    at = np.int64([0, 99, 9, -1, 2, 10, 3, 2**40, 4, -7])
    same(kernel(A, at), A[at[::2]])
    at[8] = 10
    with raises("'f' reads 'a' out of range, past the end"):
        kernel(A, at)


def test_the_error_names_the_read_that_failed():
    kernel = mapping(lambda a, b, i: vd.where(i == 0, a[b[i]], b[b[i]]))
    for b, message in [
        ([-1, 0], "'a' out of range, before the start"),
        ([10, 0], "'a' out of range, past the end"),
        ([9, 2], "'b' out of range, past the end"),
    ]:
        with raises(f"'g' reads {message}"):
            kernel(A, np.int64(b))


def test_a_range_that_data_makes_endless_ends_at_its_first_bad_read(fresh_process):
    source = """
        import numpy as np, vecdsl as vd

        kernel = vd.kernel(lambda a, n: vd.func(1, lambda i: vd.sum(n[i], lambda k: a[k])))
        try:
            kernel(np.ones(10), np.int64([2**60]))
        except vd.BoundsError as error:
            print(error)
    """
    assert "reads 'a' out of range, past the end" in fresh_process(source)


@pytest.mark.parametrize("text", ["h", "h.vectorize('k', 4).parallel('ko')"])
def test_a_scatter_checks_only_the_writes_that_it_makes(text):
    @vd.kernel
    def counts(at):
        return vd.scatter(3, at.shape, lambda k: (at[k], 1, at[k] != 99), name="h")

    kernel = scheduled(counts, text)
    same(kernel(np.int64([0, 99, 2, 2, 99])), np.int64([1, 0, 2]))
    for index, side in [(3, "past the end"), (-1, "before the start")]:
        with raises(f"'h' writes out of range, {side} of axis 0. Give the write a condition"):
            kernel(np.int64([0, 99, 2, 2, index]))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_may_read_only_earlier_elements(reverse):
    @vd.kernel
    def depths(parent):
        @vd.recurrence(parent.shape, "int64", over="i", reverse=reverse)
        def r(r, i):
            return vd.where(parent[i] < 0, 0, r[parent[i]] + 1)

        return r

    def call(parents):
        parents = np.int64(parents)
        flipped = np.where(parents < 0, -1, 3 - parents)[::-1].copy()
        return depths(flipped)[::-1] if reverse else depths(parents)

    same(call([-1, 0, 1, 1]), np.int64([0, 1, 2, 2]))
    for parents in ([-1, 0, 2, 1], [-1, 3, 1, 0]):
        with raises("'r' reads an element of the recurrence 'r' that is not earlier."):
            call(parents)


@pytest.mark.parametrize("text", ["", "g.compute_root()", "g.inline()"])
def test_where_guards_a_whole_tensor_gather_and_its_gradient(text):
    @vd.kernel
    def masked(table, ids):
        return vd.where(ids != -1, (table[ids].named("g") ** 2).sum(1), 0)

    kernel, table = scheduled(masked, text), np.float32([[1, 2], [3, 4]])
    same(kernel(table, np.int64([1, -1, 0])), np.float32([25, 0, 5]))
    same(
        vd.vjp(kernel, 0)(table, np.int64([1, -1]), np.ones(2, np.float32)),
        table * [[False], [True]] * 2,
    )
    with pytest.raises(vd.BoundsError):
        kernel(table, np.int64([1, -2]))


def test_a_func_that_two_axes_of_int16_index_gets_no_buffer_wherever_it_is_placed():
    @vd.kernel
    def warp(a, at):
        e = vd.extend(a, "wrap", name="e")
        return vd.func(len(at), lambda i: e[at[i, 0], at[i, 1]])

    a, at = np.arange(12).reshape(3, 4), np.int16([[-1, 5], [30_000, -30_001]])
    same(scheduled(warp, "e.compute_root()")(a, at), a[at[:, 0] % 3, at[:, 1] % 4])


def test_nor_does_one_that_is_read_along_ranges_which_end_at_int16_data():
    @vd.kernel
    def corner_sums(a, ends):
        e = vd.extend(a, "wrap", name="e")
        return vd.func(len(ends), lambda i: vd.sum((ends[i, 0], ends[i, 1]), lambda y, x: e[y, x]))

    a, ends = np.arange(12).reshape(3, 4), np.int16([[2, 3], [0, 5], [3, 8]])
    kernel = scheduled(corner_sums, "e.compute_root()")
    assert "32767" not in kernel.lower(a, ends).loops
    same(kernel(a, ends), np.array([18, 0, 132]))


def test_extents_with_many_clamps_become_sizes_and_stay_right():
    def slopes(x, concatenate=np.concatenate):
        for _ in range(2):
            x = concatenate([x[1:2] - x[:1], x[2:] - x[:-2], x[-1:] - x[-2:-1]])
        return x

    compiled = vd.kernel(lambda x: slopes(x, vd.concatenate)).compile(*open_sizes(A))
    assert "extent(" in compiled.loops
    for n in 2, 3, 10:
        same(compiled(A[:n] ** 3), slopes(A[:n] ** 3))


@pytest.mark.parametrize(
    "wanted", [lambda a, i: a.size > 4, lambda a, i: a[i] > 9, lambda a, i: i > 4]
)
def test_a_scalar_reduction_is_out_of_range_only_where_it_is_chosen(wanted):
    def element(a, b, i):
        return vd.where(wanted(b, i), vd.sum(5, lambda k: a[k]), 0) + vd.sum(2, lambda k: a[k])

    for kernel in mapping(element), mapping(element).compile(*open_sizes(A, A)):
        same(kernel(A[:3], -A[:4]), np.full(4, 21))
        same(kernel(A[:1], A[:0]), A[:0])
        with pytest.raises(vd.BoundsError):
            kernel(A[:3], A)


@pytest.mark.parametrize("depth", [1, 2])
def test_so_is_one_that_reads_through_funcs_with_no_shape(depth):
    @vd.kernel
    def repeated(a, count):
        def scaled(inner):
            return vd.func(lambda j: inner[j] * 2)

        source = a
        for _ in range(depth):
            source = scaled(source)
        least = lambda: vd.min(a.size, lambda k: source[count - 2])
        return vd.func(count, lambda i: vd.max(count, lambda k: a[0] + i) + least())

    for kernel in repeated, repeated.compile(*open_sizes(A), 0):
        same(kernel(A, 0), np.zeros(0, np.int64))
        same(kernel(A, 2), A[0] * (1 + 2**depth) + np.arange(2))
        with pytest.raises(vd.BoundsError):
            kernel(A, 1)


def best_score(weights, letters, places):
    score = lambda p: vd.sum(3, lambda k: weights[k, letters[p + k]])
    return vd.func(1, lambda _: vd.max(6, lambda p: places(p, score)))


@pytest.mark.parametrize(
    "places, is_all",
    [
        (lambda p, score: score(p), True),
        (lambda p, score: vd.where(p != 3, score(p), 0), False),
    ],
    ids=["all", "some"],
)
def test_a_lifted_reduction_raises_at_once_only_if_all_of_it_counts(places, is_all):
    kernel = vd.kernel(lambda weights, letters: best_score(weights, letters, places))
    weights, letters = np.arange(12.0).reshape(3, 4), np.arange(8) % 4
    same(kernel(weights, letters), kernel.reference(weights, letters))
    assert is_all == (
        ": int32" not in scheduled(kernel, "s['f0.k'].compute_root()").lower(weights, letters).loops
    )
    letters[7] = 4
    with pytest.raises(vd.BoundsError, match="weights"):
        kernel(weights, letters)


@pytest.mark.parametrize(
    "read",
    [
        lambda f: vd.func(4, lambda i: f[2 * i, 0]),
        lambda f: vd.func(4, lambda i: f[2 * i, i] + f[0, 0]),
        lambda f: vd.func((7, 2), lambda i, j: vd.where(i != 1, f[i, j], 0)),
        lambda f: vd.func(7, lambda i: f[i, i]),
        lambda f: vd.func(7, lambda i: vd.sum(i // 2, lambda k: f[i, k])),
    ],
    ids=["strided", "askew", "guarded", "diagonal", "triangle"],
)
def test_a_func_with_no_shape_may_be_out_of_range_where_nobody_reads_it(read):
    kernel = vd.kernel(lambda a, at: read(vd.func(lambda i, j: a[at[i, j]], name="f")))
    at = np.zeros((7, 7), np.int64)
    at[1, 0] = 99
    same(scheduled(kernel, "f.compute_root()")(A, at), kernel.reference(A, at))
