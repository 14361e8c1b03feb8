"""The operands of large products: which are copied, and how they are turned."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, each_machine, largest_buffer, nests, spec, use_machine


@vd.kernel
def crossed(x, y):
    element = lambda i, j: vd.sum(x.shape[0], lambda k: x[k, i] * y[k, j])
    return vd.func((x.shape[1], y.shape[1]), element, name="c")


@vd.kernel
def gram(x):
    element = lambda i, j: vd.sum(x.shape[0], lambda k: x[k, i] * x[k, j])
    return vd.func((x.shape[1],) * 2, element, name="c")


@vd.kernel
def gram_by_views(x):
    return (x[:, :, None].named("rows") * x[:, None]).sum(0)


@each_machine
def test_columns_at_a_round_pitch_are_turned_once(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    cases = ((131, 1024), (131, 1001)), ((3, 5), (3, 2)), ((0, 9), (0, 17))
    compiled = agrees(crossed, lambda x, y: x.T @ y, *cases)
    assert buffers(compiled)["x_cache"] == (1024, 131)
    assert 's["x_cache"].compute_root()' in "".join(str(compiled.schedule).split())


@pytest.mark.parametrize("columns, others", [(1000, 1024), (1024, 64)])
def test_other_columns_and_those_with_few_strips_are_not_turned(monkeypatch, columns, others):
    use_machine(monkeypatch, "avx2")
    assert "x_cache" not in buffers(crossed.lower(spec(131, columns), spec(131, others)))


@each_machine
@pytest.mark.parametrize("kernel, operand", [(gram, "c.x"), (gram_by_views, "rows")])
def test_a_large_product_of_an_array_with_itself_has_two_sources(
    monkeypatch, machine, kernel, operand
):
    use_machine(monkeypatch, machine)
    compiled = agrees(kernel, lambda x: x.T @ x, [(1501, 403)], [(7, 1)], [(0, 3)], [(90, 37)])
    assert {operand, "x_cache"} <= buffers(compiled).keys()
    assert operand not in buffers(kernel.lower(spec(300, 100)))


@pytest.mark.parametrize("shape", [(5, 7), (1, 1), (0, 4), (3, 0)])
def test_a_schedule_with_an_operands_stage_serves_any_size(shape):
    text, x = gram.lower(spec(1501, 403)).schedule.to_json(), data(*shape)
    assert "c.x" in text
    same(gram.with_schedule(vd.Schedule.from_json(text))(x), x.T @ x)


def test_an_operands_stage_does_not_hide_a_read_out_of_range():
    @vd.kernel
    def beyond(x):
        element = lambda i, j: vd.sum(x.shape[0], lambda k: x[k, i] * x[k, j])
        return vd.func((x.shape[1] + 1, x.shape[1]), element)

    with pytest.raises(vd.BoundsError, match="'f0' reads 'x' out of range"):
        beyond(np.ones((1501, 403), np.float32))


def test_nothing_is_copied_whole_on_a_guess_of_its_width(monkeypatch):
    use_machine(monkeypatch, "avx2")
    assert "x_cache" not in buffers(crossed.lower(spec(None, None), spec(None, None)))
    assert "c.x" not in buffers(gram.lower(spec(None, None)))
    assert "x_cache" in buffers(crossed.lower(spec(None, 1024), spec(None, 512)))


def test_an_operands_stage_is_its_own_turned_copy(monkeypatch):
    use_machine(monkeypatch, "avx2")
    found = buffers(gram.lower(spec(2000, 512)))
    assert found["c.x"] == (512, 2000)
    assert "c.x_cache" not in found


def test_windows_of_a_series_are_not_written_out(monkeypatch):
    @vd.kernel
    def lagged(x):
        return gram(vd.func((x.size - 1023, 1024), lambda k, i: x[k + i]))

    use_machine(monkeypatch, "avx2")
    assert largest_buffer(lagged.lower(spec(4_000_000))) <= 4_000_000


def test_an_operands_stage_may_be_mentioned_where_sizes_leave_it_no_read():
    @vd.kernel
    def last(x, w):
        skipped = x.shape[1] - w.size
        element = lambda i, j: w[i] * vd.sum(x.shape[0], lambda k: x[k, i + skipped] * x[k, j])
        return vd.func((w.size, x.shape[1]), element, name="c")

    schedule, x, w = last.lower(spec(1501, 403), spec(403)).schedule, data(9, 7), data(5)
    assert "c.x" in schedule
    np.testing.assert_array_equal(last.with_schedule(schedule)(x, w), last.reference(x, w))


@pytest.mark.parametrize("wrt", [0, 1, 2])
def test_a_gradients_schedule_serves_each_part_whatever_copies_that_lacks(wrt):
    @vd.kernel
    def loss(x, w, b):
        element = lambda i, j: vd.sum(x.shape[0], lambda k: x[k, i] * x[k, j])
        return (vd.func(w.shape, element, name="c") * w).sum() + (b * b).sum()

    schedule = vd.grad(loss, None).lower(spec(1501, 403), spec(403, 403), spec(7)).schedule
    part, args = (
        vd.grad(loss.with_schedule(vd.Schedule(), schedule), wrt),
        (data(9, 5), data(5, 5), data(7)),
    )
    np.testing.assert_array_equal(part(*args), vd.grad(loss, wrt).reference(*args))


def outermost_loop(monkeypatch, a, b):
    """Of the product's own."""
    use_machine(monkeypatch, "avx2")
    lowered = vd.kernel(lambda a, b: (a @ b).named("c")).lower(spec(*a), spec(*b))
    return re.search(r"parallel for c\.(\w+)", lowered.loops)[1]


@pytest.mark.parametrize("columns, name", [(3, "i0o"), (5, "i0o"), (7, "tile")])
def test_threads_share_the_rows_of_a_product_with_few_columns(monkeypatch, columns, name):
    assert outermost_loop(monkeypatch, (2001, 8003), (8003, columns)) == name
    lowered = vd.kernel(lambda a, b: (a @ b).named("c")).lower(
        spec(2001, 8003), spec(8003, columns)
    )
    assert re.search(rf"\ba\[c\.{name} \* \d+ ", lowered.loops)


def test_a_product_with_few_terms_is_not_written_in_narrow_strips(monkeypatch):
    assert outermost_loop(monkeypatch, (2001, 13), (13, 257)) == "i0o"


@each_machine
def test_a_wide_operand_under_few_rows_is_taken_a_few_of_its_own_at_a_time(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    kernel = vd.kernel(lambda a, b: (a @ b).named("c"))
    compiled = agrees(kernel, np.matmul, [(3, 37), (37, 200_003)])
    assert re.search(r"c\.k0\w*, .*c\.i1\w*, .*c\.k0", nests(compiled, "c.state#1")[1])


@each_machine
@pytest.mark.parametrize("items", [3, None], ids=["exact", "open"])
def test_a_batch_of_deep_products_shares_the_terms_of_one_item_at_a_time(
    monkeypatch, machine, items
):
    use_machine(monkeypatch, machine)
    kernel = vd.kernel(lambda a, b: (a.transpose(0, 2, 1) @ (b + 1)).named("c"))
    compiled = kernel.compile(spec(items, 9001, 19), spec(items, 9001, 33))
    assert re.search(r"for c\.i0 in .*\n(  .*\n)*? +parallel for c\.k0o", compiled.loops)
    for count in (3,) if items else (0, 1, 3):
        a, b = data(count, 9001, 19), data(count, 9001, 33)
        same(compiled(a, b), a.mT @ (b + 1))


@pytest.mark.parametrize("rows", [1320, None])
def test_both_products_of_a_block_transform_stay_in_a_tile(monkeypatch, rows):
    use_machine(monkeypatch, "avx512")

    def transform(image, m):
        height, width = image.shape
        return m @ image.reshape(height // 8, 8, width // 8, 8).transpose(0, 2, 1, 3) @ m.T

    kernel = vd.kernel(lambda image, m: transform(image, m) / m)
    compiled = kernel.compile(spec(rows, 1976), spec(8, 8))
    image, m = data(1320, 1976), 5 + data(8, 8) ** 2
    same(compiled(image, m), transform(image, m) / m)
    assert largest_buffer(compiled) <= 8 * 1976


def test_a_small_matrix_is_one_register_tile(monkeypatch):
    use_machine(monkeypatch, "avx512")
    kernel = vd.kernel(lambda m, x: (m @ x).named("y"))
    compiled = agrees(kernel, np.matmul, [(8, 8), (5003, 8, 8)])
    assert buffers(compiled)["y.state"] == (64,)
