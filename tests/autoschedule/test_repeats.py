"""A costly stage that a program defines twice is computed once."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import buffers, open_sizes, scheduled


@vd.kernel
def softmax(x):
    weights = lambda name: vd.exp(x - x.max(1, keepdims=True)).named(name)
    return (weights("above") / weights("below").sum(1, keepdims=True).named("total")).named("y")


def softmax_numpy(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


X = data(37, 131) / 4


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_repeat_is_left_out_of_a_schedule_that_serves_all_sizes(target):
    kernel = softmax.on(target)
    schedule = kernel.lower(X).schedule
    assert "below" in kernel.stages(X)
    assert "above" in schedule
    assert "below" not in schedule
    for example in (X, *open_sizes(X)):
        assert kernel.with_schedule(schedule).lower(example).schedule == schedule


@pytest.mark.parametrize(
    "text, is_kept",
    [
        ("", False),
        ("y.parallel('i0')", True),
        ("above.compute_at('y', 'i0')", True),
        ("below.vectorize('i1', 8)", True),
        ("total.cache_read('below', at='i0')", True),
        ("above.compute_at('y', 'i1'); total.compute_root()", True),
    ],
)
def test_a_repeat_stays_for_a_schedule_that_needs_it(text, is_kept):
    compiled = scheduled(softmax, text).compile(X)
    vd.check(compiled, X, against=softmax_numpy)
    assert ("below" in compiled.schedule) == is_kept


def test_stages_that_are_alike_only_at_one_size_stay_apart():
    @vd.kernel
    def sums(x, y):
        total = lambda n, name: vd.sum(n, lambda k: x[k], name=name)
        return total(x.size, "all") * 2 + total(y.size, "first")

    compiled = sums.compile(x := data(50), x)
    assert "first" in compiled.schedule
    assert sums.with_schedule(compiled.schedule)(x, x[:3]) == 2 * x.sum() + x[:3].sum()


def test_two_outputs_that_are_the_same_are_both_written():
    first, second = vd.kernel(lambda x: (x.sum(0), x.sum(0)))(X)
    np.testing.assert_array_equal([first, second], [X.sum(0)] * 2)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_tile_of_one_stage_does_not_grow_to_hold_its_transposed_repeat(target):
    @vd.kernel
    def symmetric(x):
        p, q = vd.exp(x).named("p"), vd.exp(x).named("q")
        return vd.func(x.shape, lambda i, j: p[i, j] + q[j, i], name="g")

    schedule = vd.Schedule(target)
    (schedule["g"].tile if target == "cpu" else schedule["g"].gpu_tile)(i=16, j=16)
    schedule["p"].compute_at("g", "jo")
    assert buffers(symmetric.with_schedule(schedule).on(target).lower(data(256, 256)))["p"] == (
        16,
        16,
    )


def test_repeats_with_no_shape_may_be_read_far_apart():
    @vd.kernel
    def far(x, offset):
        p, q = (vd.func(lambda i: vd.sum(x.size, lambda k: x[k] * (i % 7))) for _ in range(2))
        return vd.func(x.size, lambda i: p[i] + p[i + 1] + q[i + offset] + q[i + offset + 1])

    vd.check(far, data(50), 2 * 10**9)
    assert len(far.lower(data(50), 5).schedule.mentioned) == 3
