"""What the pieces of a stack have in common is worked out once."""

import numpy as np
import pytest

import vecdsl as vd
from lower.scheduled import agrees, each_machine, spec, use_machine


def powers(x, count):
    return tuple(x * (x + n) for n in range(count))


def stacked(count, axis):
    @vd.kernel
    def kernel(x):
        @vd.func(x.shape)
        def parts(i, j):
            return powers((x[i, j] * x[i, j] - 3) / 4, count)

        return vd.stack(parts, axis).named("y")

    return kernel, lambda x: np.stack(powers((x * x - 3) / 4, count), axis)


@each_machine
@pytest.mark.parametrize("count", [2, 3, 4, 6, 9])
def test_a_tuple_is_inlined_into_its_last_axis(monkeypatch, machine, count):
    use_machine(monkeypatch, machine)
    loops = agrees(*stacked(count, 2), [(51, 203)], [(2, 3)]).loops
    assert "parts" not in loops
    assert "unrolled for y.i2" in loops


def test_it_is_stored_for_planes():
    assert "parts[" in agrees(*stacked(3, 0), [(51, 203)]).loops


def test_a_stack_that_is_stored_for_a_product_is_unrolled_too():
    @vd.kernel
    def features(x, w):
        shared = x * x * x - 3 * x
        return vd.stack([shared * n + x for n in range(8)], 1).named("basis") @ w

    def numpy(x, w):
        return np.stack([(x * x * x - 3 * x) * n + x for n in range(8)], 1) @ w

    assert "unrolled for basis.i1" in agrees(features, numpy, [(5003,), (8, 40)]).loops


def test_a_long_chain_keeps_loops_of_its_own():
    @vd.kernel
    def chained(x):
        shared = (vd.exp(vd.sin(x)) ** 3.3).named("shared")
        return vd.stack([shared * n for n in range(3)], 1)

    assert "shared[" in chained.lower(spec(100_003)).loops
