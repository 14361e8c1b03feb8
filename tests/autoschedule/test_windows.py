"""Large windows, whose neighbouring results share their loads."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import vecdsl as vd
from example_kernels import data, same
from lower.fenced import fenced
from lower.scheduled import each_machine, innermost_loops, spec, use_machine


@vd.kernel
def filtered(x, w):
    shape = [n - k + 1 for n, k in zip(x.shape, w.shape, strict=True)]
    return vd.func(shape, lambda i, j: vd.sum(w.shape, lambda u, v: x[i + u, j + v] * w[u, v]))


@vd.kernel
def highest(x, w):
    shape = [n - k + 1 for n, k in zip(x.shape, w.shape, strict=True)]
    return vd.func(shape, lambda i, j: vd.max(w.shape, lambda u, v: x[i + u, j + v]))


@each_machine
@pytest.mark.parametrize("window", [(1, 25), (1, 131), (37, 1), (7, 7), (13, 9), (4, 50)], ids=str)
def test_a_large_window_is_right_and_stays_in_its_array(monkeypatch, machine, window):
    use_machine(monkeypatch, machine)
    w = data(*window)
    for kernel in (filtered, highest):
        general = kernel.compile(spec(None, None), w)
        for extra in [(41, 300), (0, 0), (2, 17)]:
            x = data(*np.add(window, extra))
            seen = sliding_window_view(x, window)
            want = (seen * w).sum((2, 3)) if kernel is filtered else seen.max((2, 3))
            for compiled in [general, *[kernel.compile(x, w)] * (extra[0] > 2)]:
                same(compiled(fenced(x, "end"), w), want)


@pytest.mark.parametrize("machine", ["avx2", "avx512"])
@pytest.mark.parametrize("window", [(1, 256), (7, 7), (16, 16)], ids=str)
def test_most_terms_of_a_large_window_take_no_load(monkeypatch, machine, window):
    use_machine(monkeypatch, machine)
    assembly = filtered.lower(spec(*np.add(window, (191, 1023)).tolist()), spec(*window)).assembly
    body = max(innermost_loops(assembly), key=lambda each: each.count("vfmadd"))
    loads = re.findall(r"\tv(?:fmadd|mov)\w+\t-?\d*\(%r(?!sp|bp)", body)
    assert 0 < len(loads) <= 0.6 * body.count("vfmadd")


def test_threads_do_not_share_the_taps_of_a_window(monkeypatch):
    use_machine(monkeypatch, "avx512", cores=2)

    @vd.kernel
    def strided(x, w):
        term = lambda b, i, j, f: lambda u, v, c: x[b, 2 * i + u, 2 * j + v, c] * w[u, v, c, f]
        shape = x.shape[0], 11, 11, w.shape[3]
        return vd.func(shape, lambda b, i, j, f: vd.sum(w.shape[:3], term(b, i, j, f)), name="y")

    assert ".chunk" not in strided.lower(spec(64, 23, 23, 208), spec(3, 3, 208, 7)).loops


def test_two_filters_of_one_image_share_their_loads_with_each_other(monkeypatch):
    use_machine(monkeypatch, "avx512")
    both = vd.kernel(lambda x, a, b: (filtered(x, a), filtered(x, b)))
    schedule = both.lower(spec(600, 800), spec(7, 7), spec(7, 7)).schedule
    assert re.search(r'compute_with\("\w+", "ji+"\)', str(schedule))


@each_machine
@pytest.mark.parametrize("stride, taps, length", [(2, 3, 201), (3, 7, 301), (5, 10, 1003)])
def test_a_strided_filters_gradient_takes_each_remainder_by_itself(
    monkeypatch, machine, stride, taps, length
):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def strided(x, w):
        term = lambda f, i: vd.sum(taps, lambda k: x[stride * i + k] * w[f, k])
        return vd.func((w.shape[0], (x.size - taps) // stride + 1), term)

    x, w, dy = data(length), data(3, taps), data(3, (length - taps) // stride + 1)
    wanted = np.zeros_like(x)
    np.add.at(wanted, stride * np.arange(dy.shape[1])[:, None] + np.arange(taps), dy.T @ w)
    compiled = vd.vjp(strided, wrt=(0,)).compile(x, w, dy)
    same(compiled(fenced(x, "end"), fenced(w, "end"), fenced(dy, "end"))[0], wanted)
    assert re.search(rf"unrolled for d_x\.i0i+ in 0\.\.{stride}:", compiled.loops)
