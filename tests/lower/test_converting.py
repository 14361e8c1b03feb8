"""An index that becomes a float is worked out in 32 bits only where it fits."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same
from lower.scheduled import scheduled


@pytest.mark.parametrize(
    ("index", "is_short"),
    [
        (lambda y, x: (x - 3 * y) ** 2 - x // 3, True),
        (lambda y, x: x + (2**31 - 40), True),
        (lambda y, x: x + (2**31 - 39), False),
        (lambda y, x: -x * x * y * 2**20, False),
    ],
)
def test_a_float_of_indices(index, is_short):
    ramp = vd.kernel(lambda: vd.func((5, 40), lambda y, x: index(y, x).astype("float64"), name="g"))
    compiled = scheduled(ramp, "g.vectorize('x', 8)").compile()
    same(compiled(), index(*np.indices((5, 40))).astype("float64"))
    assert ("sitofp <8 x i32>" in compiled.source) == is_short
