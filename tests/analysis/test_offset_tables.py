"""A small constant table of indices is as good as the arithmetic that gives it."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same
from lower.scheduled import largest_buffer, scheduled

MODES = "constant", "edge", "wrap", "reflect", "symmetric"


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32)


def stencil(offsets, mode):
    @vd.kernel
    def out(x, w):
        around, table = vd.extend(x, mode), vd.asarray(offsets)
        term = lambda i, j, k: w[k] * around[i + table[k, 0], j + table[k, 1]]
        return vd.func(x.shape, lambda i, j: vd.sum(len(offsets), lambda k: term(i, j, k)))

    return out


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "count, reach, dtype", [(5, 1, "int8"), (25, 3, "int64"), (50, 7, "int32")]
)
def test_a_stencil_reads_no_table(mode, count, reach, dtype):
    offsets = np.random.default_rng(count).integers(-reach, reach + 1, (count, 2)).astype(dtype)
    x, w = whole_numbers(19, 150), whole_numbers(count)
    padded = np.pad(x, reach, mode)
    shifted = [padded[reach + a :, reach + b :][:19, :150] for a, b in offsets]
    compiled = stencil(offsets, mode).compile(x, w)
    same(compiled(x, w), np.einsum("k,kij->ij", w, shifted) + 0)
    assert "constant0" not in compiled.loops


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "uint32", "uint64", "int64"])
@pytest.mark.parametrize("shape, most", [((3,), 3), ((4, 5), 100), ((2, 3, 40), 2), ((200,), 100)])
def test_every_entry_keeps_its_value(dtype, shape, most):
    table = np.random.default_rng(1).integers(most, size=shape).astype(dtype)
    x = whole_numbers(most)
    formula = lambda x, table: x[table] + table[..., ::-1].astype(np.float32)
    same(vd.kernel(lambda x: formula(x, vd.asarray(table)))(x), formula(x, table))


def test_a_producer_with_no_shape_does_not_cover_all_between_far_offsets():
    @vd.kernel
    def out(x):
        around, table = vd.extend(x, "wrap"), vd.asarray([0, 6000])
        twice = vd.func(lambda i, j: 2 * around[i, j], name="twice")
        term = lambda i, j, k: twice[i + table[k], j + table[k]]
        return vd.func(x.shape, lambda i, j: vd.sum(2, lambda k: term(i, j, k)))

    x = whole_numbers(64, 200)
    compiled = scheduled(out, "twice.compute_root()").compile(x)
    assert largest_buffer(compiled) <= x.size
    same(compiled(x), 2 * x + 2 * np.roll(x, (-6000, -6000), (0, 1)))


def test_a_producer_is_computed_only_as_far_as_the_offsets_reach():
    @vd.kernel
    def pairs(x):
        offsets = vd.asarray(np.array([0, 5, 2]))
        roots = vd.func(x.shape, lambda i: vd.sqrt(abs(x[i])), name="roots")
        total = lambda i: vd.sum(3, lambda k: roots[i + offsets[k]])
        return vd.func((x.shape[0] - 5,), total, name="out")

    s, x = vd.Schedule(), whole_numbers(1000) ** 2
    s["out"].split("i", 16)
    s["roots"].compute_at("out", "io")
    compiled, roots = pairs.with_schedule(s).compile(x), np.sqrt(x)
    same(compiled(x), roots[:-5] + roots[5:] + roots[2:-3])
    assert "allocate roots[21]" in compiled.loops


def test_only_the_entries_that_meet_decide_whether_a_read_is_in_range():
    def moved(first, second):
        a, b = np.array(first), np.array(second)
        read = lambda x, i, k: x[i + vd.asarray(a)[k] - vd.asarray(b)[k]]
        return vd.kernel(lambda x: vd.func((x.shape[0] - 1, 3), lambda i, k: read(x, i, k)))

    x = whole_numbers(40)
    same(moved([9, 1, 5], [9, 0, 4])(x), np.stack([x[:-1], x[1:], x[1:]], 1))
    with pytest.raises(vd.BoundsError):
        moved([9, 1, 5], [9, 0, 3])(x)


def test_a_read_past_the_table_is_still_reported():
    table = np.array([2, 0, 1])
    picked = vd.kernel(lambda x: vd.func((4,), lambda i: x[vd.asarray(table)[i]]))
    with pytest.raises(vd.BoundsError):
        picked(whole_numbers(3))


def test_the_gradient_goes_back_along_the_offsets():
    kernel = stencil(np.array([[0, 1], [-2, 0], [1, -1], [0, 1]]), "wrap")
    vd.check_grad(kernel, whole_numbers(7, 9), whole_numbers(4))


def test_a_schedule_can_still_name_the_table():
    order = np.array([2, 0, 1])
    picked = lambda x: vd.func(x.shape, lambda i, c: x[i, vd.asarray(order)[c]], name="out")
    s, x = vd.Schedule(), whole_numbers(20, 3)
    s["out"].cache_read("constant0", at="i")
    compiled = vd.kernel(picked).with_schedule(s).compile(x)
    same(compiled(x), x[:, order])
    assert "constant0_cache" in compiled.loops
