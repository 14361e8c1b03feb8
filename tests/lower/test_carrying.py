"""A recurrence's last steps stay in registers."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import each_machine, scheduled, use_machine


def stepping(reverse, lags):
    @vd.kernel
    def kernel(x):
        @vd.recurrence(x.shape, (x.dtype, x.dtype), over="t", reverse=reverse)
        def y(y, n, t, c):
            def past(part, lag):
                then = t + lag if reverse else t - lag
                return vd.where((then >= 0) & (then < x.shape[1]), y[part][n, then, c], 1)

            mixed = sum(past(0, lag) for lag in lags)
            return vd.clip(x[n, t, c] - mixed + past(1, 1), -99, 99), past(0, 1)

        return y

    return kernel


@each_machine
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lags", [(1,), (1, 2), (2,), (1, 2, 3, 4)], ids=str)
@pytest.mark.parametrize(
    "loops, dtype",
    [
        ("vectorize('c', 8)", "float32"),
        ("split('n', 2).split('c', 16).reorder('no', 't', 'co', 'ni', 'ci')", "int16"),
    ],
)
def test_each_step_gets_the_ones_before(monkeypatch, machine, reverse, lags, loops, dtype):
    use_machine(monkeypatch, machine)
    loops += ".unroll('ni').vectorize('ci')" * ("split" in loops)
    kernel = stepping(reverse, lags)
    for shape in (3, 41, 21), (2, 2, 5):
        x = guarded(data(*shape).astype(dtype), "start")
        got = scheduled(kernel, f"y.{loops}")(x)
        for each, wanted in zip(got, kernel.reference(x), strict=True):
            same(each, wanted)


def test_the_steady_steps_of_a_short_row_read_only_their_argument():
    @vd.kernel
    def totals(x):
        step = lambda y, t, c: x[t, c] + vd.where(t > 0, y[t - 1, c], 0)
        return vd.recurrence(x.shape, x.dtype, over="t", name="y")(step)

    kernel, x = scheduled(totals, "y.vectorize('c', 8)"), data(99, 5)
    same(kernel(x), np.cumsum(x, 0))
    assert "'last'" in kernel.lower(x).source
