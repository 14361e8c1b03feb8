"""Sums of integers are held in the narrowest type that cannot overflow."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same


@pytest.mark.parametrize(
    "dtype, count, held",
    [
        ("uint8", 128, "int16"),
        ("uint8", 129, "int32"),
        ("int8", 255, "int16"),
        ("int8", 257, "int32"),
        ("int16", 65_535, "int32"),
        ("int16", 65_537, "int64"),
        ("int32", 2, "int64"),
    ],
)
def test_the_most_extreme_terms_still_fit(dtype, count, held):
    ends = np.iinfo(dtype)
    x = np.array([[ends.min], [ends.max]], dtype).repeat(count, 1)
    compiled = vd.kernel(lambda x: x.sum(1)).compile(x)
    same(compiled(x), x.sum(1))
    assert f"]: {held}" in compiled.loops or f".state: {held}" in compiled.loops


@pytest.mark.parametrize(
    "term",
    [
        lambda x, y: x.astype(np.int32) * y.astype(np.int32),
        lambda x, y: abs(x.astype(np.int16) - y.astype(np.int16)),
        lambda x, y: (x - y).astype(np.int8) * np.int16(300),
        lambda x, y: x.astype(np.uint32) - y.astype(np.uint32) * 2,
        lambda x, y: x > y,
    ],
    ids=["product", "difference", "wrapped", "unsigned", "count"],
)
def test_terms_are_bounded_through_the_stages_before(term):
    x, y = (np.uint8(each)[:, None].repeat(200, 1) for each in ([255, 0, 255], [255, 255, 0]))
    formula = lambda x, y: term(x, y).sum(1)
    same(vd.kernel(formula)(x, y), formula(x, y))
