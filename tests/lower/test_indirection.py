"""Indices that come from data: their checks, their offsets and the casts that make them."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, each_machine, scheduled, use_machine
from vecdsl.lang.build import add, cast, less, mul, negation, replaced, sub
from vecdsl.lang.dtypes import INT32, INT64
from vecdsl.lang.expr import ZERO, const, node, var
from vecdsl.lower.llvm.offsets import less_a_constant
from vecdsl.lower.statements import Check, Store, element
from vecdsl.lower.vouching import vouched

rng = np.random.default_rng(0)


@vd.kernel
def corners(table, rows, columns):
    at = lambda i, u, v: table[rows[i] + u, columns[i] - v]
    return vd.func(rows.size, lambda i: at(i, 0, 0) - at(i, 1, 0) * at(i, 1, 1), name="g")


def corners_numpy(table, rows, columns):
    return table[rows, columns] - table[rows + 1, columns] * table[rows + 1, columns - 1]


def places(count, dtype):
    return rng.integers(0, 8, count).astype(dtype), rng.integers(1, 11, count).astype(dtype)


@each_machine
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32", "int64"])
def test_neighbours_of_a_place_from_data(monkeypatch, machine, dtype):
    use_machine(monkeypatch, machine)
    cases = [[data(9, 11), *places(count, dtype)] for count in (37, 1, 16)]
    agrees(scheduled(corners, "g.vectorize('i', 16)"), corners_numpy, *cases)


@each_machine
@pytest.mark.parametrize("at", [0, 20, 36])
@pytest.mark.parametrize("row", [-1, 8, 2**32, 2**32 + 3, -(2**63)])
def test_a_place_that_is_in_range_only_in_32_bits_is_refused(monkeypatch, machine, at, row):
    use_machine(monkeypatch, machine)
    rows, columns = places(37, "int64")
    rows[at] = row
    with pytest.raises(vd.BoundsError):
        scheduled(corners, "g.vectorize('i', 16)")(data(9, 11), rows, columns)


def test_a_check_vouches_for_the_next_statement_only():
    index = element(("ids", 0), [ZERO], INT64)
    is_inside = less(index, const(9))
    guarded = node("load", (is_inside, index), INT64, ("table", 0))
    check, store = Check(negation(is_inside), const(1, INT32)), Store((index,), (guarded,))
    plain = Store((index,), (element(("table", 0), [index], INT64),))
    assert vouched((check, store, store)) == (check, plain, store)


@pytest.mark.parametrize("shift", [0, -7, 2**30 - 1, 2**30, 2**31, -(2**33) - 5])
@pytest.mark.parametrize("offset", [0, 5, 2**30 - 1])
def test_a_narrow_offset_and_its_constant_add_up(shift, offset):
    wide, narrow = var("wide"), var("narrow", INT32)
    row = cast(sub(narrow, const(1, INT32)), INT64)
    whole = add(add(mul(row, const(1000)), wide), const(shift))
    rest, constant = less_a_constant(whole, is_small=True)
    values = {narrow: const(4, INT32), wide: const(offset - 3000 - shift)}
    assert replaced(rest, values).attr + constant == offset


@each_machine
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("text", ["g", "g.vectorize('i', 8)"])
def test_one_large_lane_saturates_beside_small_ones(monkeypatch, machine, source, dtype, text):
    use_machine(monkeypatch, machine)
    odd = [np.nan, np.inf, -np.inf, 2.0**31, -(2.0**31), 2.0**31 - 128, 3e9, -3e9, 2.0**63, -1e19]
    x = np.full((len(odd), 8), -2.5, source)
    x[:, 3] = odd
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    want = [0 if np.isnan(e) else int(min(max(e, low), high)) for e in x.ravel().tolist()]
    kernel = vd.kernel(lambda a: vd.func(a.size, lambda i: a[i].astype(dtype), name="g"))
    same(scheduled(kernel, text)(x.ravel()), np.array(want, dtype))


def test_a_product_whose_read_is_checked_is_added_with_one_instruction():
    @vd.kernel
    def weighted(table, ids, weights):
        term = lambda k, c: weights[k] * table[ids[k], c]
        return vd.func(table.shape[1], lambda c: vd.sum(ids.size, lambda k: term(k, c)))

    table, ids, weights = data(9, 16), np.int32([8, 0, 3]), data(3)
    compiled = weighted.compile(table, ids, weights)
    assert "llvm.fma" in compiled.source
    same(compiled(table, ids, weights), weights @ table[ids])
    with pytest.raises(vd.BoundsError):
        compiled(table, ids + 1, weights)


def _chosen(combine):
    point = lambda ids, x, keep: lambda k: (ids[k], x[k], keep[k])
    return vd.kernel(
        lambda *a: vd.scatter(9, a[0].size, point(*a), combine=combine, fill=-0.0, name="g")
    )


@pytest.mark.parametrize("text", ["", "g", "g.unroll('k', 4)"])
@pytest.mark.parametrize("combine", ["add", "min", "max", "set"])
def test_a_dropped_point_changes_nothing_and_may_be_out_of_range(text, combine):
    keep, x = np.arange(101) % 3 == 1, data(101)
    ids = np.where(keep, np.arange(101) % 7, rng.choice([-1, 8, 9, 2**40], 101))
    kernel, x = scheduled(_chosen(combine), text), np.where(keep, x, np.float32("nan"))
    found = kernel(ids, x, keep)
    same(found, kernel.reference(ids, x, keep))
    assert np.signbit(found[7:]).all()
    with pytest.raises(vd.BoundsError):
        kernel(ids, x, ~keep)


def test_counting_chosen_bytes_takes_no_branch_on_data(monkeypatch):
    use_machine(monkeypatch, "avx2")
    count = vd.kernel(lambda x, keep: vd.scatter(256, x.size, lambda k: (x[k], 1, keep[k])))
    assembly = count.lower(vd.Spec((1 << 20,), "uint8"), vd.Spec((1 << 20,), "bool")).assembly
    blocks = re.split(r"\tj\w+\t", assembly)
    assert max(block.count("movzbl") for block in blocks) >= 8


@pytest.mark.parametrize("is_exact", [True, False], ids=["exact", "any batch"])
@pytest.mark.parametrize("rows", [1, 4, 5003])
def test_a_scatter_of_rows_is_accurate_however_many_meet(is_exact, rows):
    @vd.kernel
    def totals(ids, x, table):
        return vd.scatter(table.shape, x.shape, lambda k, c: ((ids[k], c), x[k, c], ids[k] >= 0))

    ids, x = np.arange(200_003) % rows, np.full((200_003, 17), 0.1, np.float32)
    ids[::1000] = -(2**40)
    args = ids, x, np.zeros((5003, 17), np.float32)
    batch = vd.Spec((None,), "int64"), vd.Spec((None, 17), "float32"), args[2]
    compiled = scheduled(totals, "f0.compute_root()").compile(*(args if is_exact else batch))
    counts = np.bincount(ids[ids >= 0], minlength=5003)
    np.testing.assert_allclose(compiled(*args), counts[:, None] * x[0].astype(float), rtol=1e-6)
    assert "counts" in compiled.loops
    ids[7] = 5003
    with pytest.raises(vd.BoundsError):
        compiled(*args)
