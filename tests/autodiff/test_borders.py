"""Gradients of reads past the ends of an array, which wrap or are mirrored."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import largest_buffer, open_sizes


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("reach", [1, 2, 4])
def test_the_gradient_through_a_border_needs_no_larger_array(mode, reach):
    @vd.kernel
    def spread(a):
        wide = vd.extend(a, mode)
        return vd.func(
            a.shape, lambda y, x: wide[y - reach, x + reach] + 2 * wide[y + 1, x - reach]
        )

    def expected(cotangent):
        places = np.pad(np.arange(cotangent.size).reshape(cotangent.shape), reach, mode)
        (h, w), found = cotangent.shape, np.zeros(cotangent.size, np.float32)
        np.add.at(found, places[:h, 2 * reach :], cotangent)
        np.add.at(found, places[reach + 1 : reach + 1 + h, :w], 2 * cotangent)
        return found.reshape(h, w)

    gradient, a = vd.vjp(spread), data(40, 50)
    exact = gradient.compile(a, a)
    same(*exact(a, a), expected(a))
    assert largest_buffer(exact) < 2 * a.size
    if reach < 4:
        general = gradient.compile(*open_sizes(a, a))
        for shape in [(1, 1), (2, 3), (3, 2), (5, 19)]:
            same(*general(data(*shape), data(*shape)), expected(data(*shape)))
