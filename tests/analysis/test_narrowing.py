"""Integers are held in the narrowest type that cannot overflow."""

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


def random_formula(rng, depth):
    """Of a module with NumPy's functions, and three arrays."""
    if depth == 0:
        at, dtype = rng.integers(3), rng.choice(["int16", "int32", "int64", "uint32"])
        return lambda library, arrays: arrays[at].astype(dtype).astype(np.int64)
    a, b = (random_formula(rng, rng.integers(depth)) for _ in range(2))
    n, shift = int(rng.choice([1, 3, 127, 128, 255, 256, 257, 32767, 65535])), int(rng.integers(18))
    operation = rng.choice(
        [
            lambda m, a, b: a + b,
            lambda m, a, b: a - b,
            lambda m, a, b: a * b,
            lambda m, a, b: a * n - b,
            lambda m, a, b: abs(a - b),
            lambda m, a, b: -a // n,
            lambda m, a, b: (a + n) >> shift,
            lambda m, a, b: a << shift,
            lambda m, a, b: a & n | b & 1,
            lambda m, a, b: a & b,
            lambda m, a, b: m.minimum(a, n) + m.maximum(b, -n),
            lambda m, a, b: m.where(a < b, a - n, b),
            lambda m, a, b: m.where(a == n, 7, b),
            lambda m, a, b: a.astype(np.int8).astype(np.int64) + b,
        ]
    )
    return lambda library, arrays: operation(library, a(library, arrays), b(library, arrays))


@pytest.mark.parametrize("seed", range(12))
def test_arithmetic_is_exact_at_the_ends_of_its_operands_types(seed):
    rng = np.random.default_rng(seed)
    formulas = [random_formula(rng, 4) for _ in range(10)]
    types = ["uint8", rng.choice(["uint8", "int8"]), rng.choice(["uint8", "int16", "uint16"])]
    ends = [np.array([i.min, i.min + 1, 0, 1, 100, i.max], i.dtype) for i in map(np.iinfo, types)]
    arrays = [each.ravel() for each in np.meshgrid(*ends)]
    kernel = vd.kernel(lambda a, b, c: tuple(each(vd, (a, b, c)) for each in formulas))
    for got, formula in zip(kernel(*arrays), formulas, strict=True):
        same(got, formula(np, arrays))


def test_a_blur_of_bytes_keeps_its_rows_in_sixteen_bits():
    def blur(a):
        wide = a.astype(np.int32)
        rows = wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:]
        return ((rows[:-2] + 2 * rows[1:-1] + rows[2:] + 8) >> 4).astype(np.uint8)

    a = np.random.default_rng(0).choice(np.uint8([0, 254, 255]), (70, 301))
    compiled = vd.kernel(blur).compile(a)
    same(compiled(a), blur(a))
    assert ": int16" in compiled.loops
    assert "int32" not in compiled.loops


def test_an_index_that_a_guard_keeps_in_range_needs_no_check():
    @vd.kernel
    def looked_up(table, a):
        at = lambda i: a[i].astype(np.int32) + 3
        return vd.func(a.shape, lambda i: vd.where(at(i) < 100, table[at(i)], at(i) * 2))

    table, a = np.arange(100, dtype=np.int32), np.arange(256).astype(np.uint8)
    compiled = looked_up.compile(table, a)
    same(compiled(table, a), looked_up.reference(table, a))
    assert "raise" not in compiled.loops


@pytest.mark.parametrize("weigh", [lambda bit, k: bit << k, lambda bit, k: bit * 2**k])
@pytest.mark.parametrize("count, held", [(8, "int16"), (16, "int32"), (33, "int64")])
def test_bits_are_packed_in_a_type_that_holds_them(weigh, count, held):
    x = np.random.default_rng(0).integers(-1, 3, (50, count)).astype(np.int8)
    x[0] = 1
    word = lambda x, i: vd.sum(count, lambda k: weigh((x[i, k] > 0).astype(np.int64), k))
    compiled = vd.kernel(lambda x: vd.func(x.shape[:1], lambda i: word(x, i))).compile(x)
    same(compiled(x), weigh((x > 0).astype(np.int64), np.arange(count)).sum(1))
    assert f"]: {held}" in compiled.loops or f".state: {held}" in compiled.loops
