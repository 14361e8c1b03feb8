"""Lanes that lie close together come from a window, and any others are still gathered."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same
from lower.fenced import fenced
from lower.scheduled import each_machine, open_sizes, scheduled, use_machine


def distinct(n, dtype):
    return (np.arange(n) * 7 % 251).astype(dtype)


@vd.kernel
def stretched(a, step, first):
    def value(x):
        at = vd.clip((first[0] + x.astype("float32") * step[0]).astype("int32"), 0, a.shape[0] - 2)
        return a[at] - a[at + 1]

    vd.require(a.shape[0] >= 2, "a must have a pair")
    return vd.func(150, value, name="g")


@each_machine
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint8"])
def test_a_resampled_row_is_right_at_any_pace_and_at_both_ends(monkeypatch, machine, dtype):
    use_machine(monkeypatch, machine)
    one = np.ones(1, np.float32)
    kernel = scheduled(stretched, "g.vectorize('x', 16)")
    compiled = kernel.compile(*open_sizes(distinct(2, dtype)), one, one)
    for n in (2, 31, 33, 130, 700):
        for step, first in [(0.375, 0), (1.5, -20), (2, 0), (4.25, 3), (-0.75, 120), (0, 17)]:
            a, at = (
                distinct(n, dtype),
                np.clip((first + np.arange(150) * step).astype(int), 0, n - 2),
            )
            for side in ("start", "end"):
                same(compiled(fenced(a, side), step * one, first * one), a[at] - a[at + 1])


@vd.kernel
def displaced(a, by):
    return vd.func(by.shape, lambda x: vd.extend(a, "constant")[x + by[x]], name="g")


@each_machine
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_lanes_that_data_displaces_may_go_anywhere(monkeypatch, machine, dtype):
    use_machine(monkeypatch, machine)
    a, rng = distinct(333, dtype), np.random.default_rng(0)
    compiled = scheduled(displaced, "g.vectorize('x', 16)").compile(*open_sizes(a, np.arange(1)))
    for reach in (1, 3, 12, 70, 2**40):
        by = rng.integers(-reach, reach + 1, 341)
        at = np.arange(len(by)) + by
        want = np.where((at >= 0) & (at < len(a)), a[at.clip(0, len(a) - 1)], 0)
        for side in ("start", "end"):
            same(compiled(fenced(a, side), by), want)


def test_a_pace_that_constants_decide_needs_no_gather(monkeypatch):
    if not use_machine(monkeypatch, "avx512").has_avx512:
        pytest.skip("the window is permuted with AVX-512")

    def resampled(step):
        def kernel(a):
            def value(x):
                return a[vd.clip((x.astype("float32") * step).astype("int32"), 0, 999)]

            return vd.func(1024, value, name="g")

        return scheduled(vd.kernel(kernel), "g.vectorize('x', 16)").lower(distinct(1000, "float32"))

    assert "gather" not in resampled(0.7).source
    assert "gather" in resampled(9.7).source
