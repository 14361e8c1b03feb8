"""What overlapping windows have in common is computed once."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, open_sizes, scheduled, spec


def added(kernel, *arguments):
    return set(kernel.lower(*arguments).schedule.mentioned) - set(kernel.stages(*arguments))


def box(reduce, k, step=1):
    def kernel(a):
        shape = [vd.maximum((n - k) // step + 1, 0) for n in a.shape]
        value = lambda y, x: reduce((k, k), lambda u, v: a[step * y + u, step * x + v])
        return vd.func(shape, value, name="f")

    return vd.kernel(kernel)


@pytest.mark.parametrize(
    ("reduce", "numpy", "dtype"),
    [(vd.sum, np.sum, "float32"), (vd.max, np.max, "int8"), (vd.all, np.all, "bool")],
)
@pytest.mark.parametrize("step", [1, 2])
def test_a_box_reduces_its_rows_first(reduce, numpy, dtype, step):
    cases = [[data(*shape, dtype=dtype)] for shape in [(70, 90), (9, 9), (10, 41)]]
    want = lambda a: numpy(windows(a, (9, 9))[::step, ::step], axis=(2, 3))
    assert "f.part" in agrees(box(reduce, 9, step), want, *cases).schedule


@pytest.mark.parametrize(("k", "step", "n"), [(3, 1, 500), (8, 8, 500), (9, 1, 9)])
def test_windows_that_share_little_stay_whole(k, step, n):
    assert not added(box(vd.sum, k, step), spec(n, n))


def test_nested_sums_and_a_costly_term_are_shared_too():
    @vd.kernel
    def nested(a):
        def f(y, x):
            return vd.sum(
                7, lambda u: vd.sum(vd.range(x, x + 7), lambda v: vd.sqrt(a[y - u + 6, v]))
            )

        return vd.func((a.shape[0] - 6, a.shape[1] - 6), f)

    a = data(60, 70) ** 2
    assert added(nested, a) == {"f.v.of_yu_xv", "f.v.part"}
    same(nested(a), windows(abs(data(60, 70)), (7, 7)).sum((2, 3)))


@vd.kernel
def rolling(a, w):
    k = w.shape[0]
    return vd.func(a.shape[0] - 2 * k, lambda i: vd.sum(k, lambda j: a[i + 2 * j]), name="f")


def test_a_long_window_takes_runs_at_any_length():
    found = rolling.lower(data(900), data(67)).schedule
    assert "f.run" in found
    general = rolling.with_schedule(found).compile(*open_sizes(data(1), data(1)))
    for n, k in [(900, 67), (140, 64), (15, 7), (20, 0), (40, 8), (18, 9)]:
        a = data(n)
        want = np.float32([a[i : i + 2 * k : 2].sum() for i in range(n - 2 * k)])
        same(general(a, data(k)), want)


def test_a_function_of_a_difference_of_indices_has_one_value_for_each():
    @vd.kernel
    def smoothed(a):
        term = lambda i, j: a[j] * vd.exp(-abs(i - j) / 9)
        return vd.func(a.shape, lambda i: vd.sum(a.shape, lambda j: term(i, j)), name="f")

    a, at = data(200), np.arange(200)
    assert added(smoothed, a) == {"f.of_ij"}
    np.testing.assert_allclose(smoothed(a), np.exp(-abs(at[:, None] - at) / 9) @ a, atol=1e-4)


def test_a_term_that_depends_on_the_window_itself_is_not_shared():
    @vd.kernel
    def centred(a):
        def f(y, x):
            return vd.sum((9, 9), lambda u, v: abs(a[y + u, x + v] - a[y, x]))

        return vd.func((a.shape[0] - 8, a.shape[1] - 8), f)

    assert not added(centred, spec(99, 99))


def test_a_schedule_of_ones_own_keeps_all_its_loops():
    a, kernel = data(30, 40), scheduled(box(vd.sum, 9), "f.unroll('v').vectorize('x', 8)")
    assert not added(kernel, a)
    same(kernel(a), windows(a, (9, 9)).sum((2, 3)))


def test_a_read_out_of_range_names_the_stage_as_it_was_written():
    @vd.kernel
    def beyond(a, rows):
        return vd.func(
            (rows, 50), lambda y, x: vd.sum((9, 9), lambda u, v: a[y + u, x + v]), name="f"
        )

    a = data(60, 60)
    assert added(beyond, a, 52)
    same(beyond(a, 52), windows(a, (9, 9)).sum((2, 3))[:, :50])
    with pytest.raises(vd.BoundsError, match="'f' reads 'a' out of range"):
        beyond(a, 53)


def test_a_box_that_is_defined_twice_is_still_computed_once():
    @vd.kernel
    def twice(a):
        return box(vd.sum, 9)(a) * box(vd.sum, 9)(a)

    a = data(60, 70)
    assert added(twice, a) == {"f.part"}
    assert "f_1" not in twice.lower(a).schedule
    same(twice(a), windows(a, (9, 9)).sum((2, 3)) ** 2)


def test_the_added_stages_are_drawn():
    assert "f.part" in str(box(vd.sum, 5).visits(data(20, 20)))


def test_the_rows_of_a_window_of_run_time_width_are_taken_to_be_short():
    @vd.kernel
    def sums(a, w):
        shape = [n - k + 1 for n, k in zip(a.shape, w.shape, strict=True)]
        return vd.func(shape, lambda y, x: vd.sum(w.shape, lambda u, v: a[y + u, x + v]), name="f")

    loops = sums.lower(spec(None, None), spec(None, None)).loops
    assert "vectorized for f.part.x" in loops


def test_two_sums_of_the_same_variables_have_a_table_each():
    @vd.kernel
    def both(a):
        term = lambda i, k: vd.sqrt(a[i + k]) * vd.sqrt(a[i - k + 30])
        return vd.func(a.shape[0] - 30, lambda i: vd.sum(30, lambda k: term(i, k)), name="f")

    a = data(200) ** 2
    assert added(both, a) == {"f.of_ik", "f.of_ik_1"}
    same(scheduled(both, "s['f.of_ik_1'].compute_root()")(a), both.reference(a))
