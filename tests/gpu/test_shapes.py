"""Sizes and layouts: empty, known only at run time, strided, and past the hardware's limits."""

import numpy as np
import pytest

import vecdsl as vd
from gpu.running import TARGET, check, integers, lowered, needs_card

PAST_32_BITS = (2**16 + 3, 2**16 + 1)


@vd.kernel
def assorted(x, w):
    counts = vd.scatter(9, x.shape, lambda i, j: (x[i, j].astype(np.int32) + 4, 1))
    return x * 2 + 1, x.max(1), x.sum(0), x @ w, counts


@vd.kernel
def combined(x, y):
    return x - y.T, (x * y.T).sum(1)


def test_sizes_known_only_at_run_time():
    specs = [vd.Spec((None, None), np.float32)] * 2
    assert lowered(assorted, *specs).resources
    compiled = assorted.on(TARGET).compile(*specs)
    for n, m, p in (
        (0, 0, 0),
        (0, 3, 2),
        (3, 0, 2),
        (1, 1, 1),
        (33, 65, 7),
        (2, 1027, 3),
        (300, 2, 5),
    ):
        vd.check(compiled, integers(n, m), integers(m, p), against=assorted.reference)


def test_an_empty_result():
    doubled = vd.kernel(lambda x: 2 * x).on(TARGET)
    assert doubled(np.zeros((0, 5), np.float32)).shape == (0, 5)
    assert doubled(np.ones((1, 5), np.float32)).sum() == 10


def test_strided_arguments():
    wide = integers(74, 140)
    read_only = np.broadcast_to(wide[0, :37], (70, 37))
    check(combined, wide[::2, ::-2], read_only)
    check(combined, wide[1:38, 3:73].astype(">f4"), wide[:37, :70].T)


def test_out_at_any_strides_and_over_an_input():
    x, y = integers(37, 70), integers(70, 37)
    kernel, want = combined.on(TARGET), combined.reference(x, y)
    canvas = np.full((70, 76), 99, np.float32)
    out = canvas[:, 1:75:2].T, canvas[36::-1, 75]
    assert kernel(x, y, out=out) is out
    for got, expected in zip(out, want, strict=True):
        np.testing.assert_array_equal(got, expected)
    assert (canvas[:, ::2] == 99).all()

    kernel(x, y, out=(y.T, out[1]))
    np.testing.assert_array_equal(y.T, want[0])


@pytest.mark.parametrize("shape", [(1, 65_537, 2), (65_537, 1, 2)], ids=["y", "z"])
def test_grids_beyond_65535(shape):
    numbered = vd.kernel(lambda x: vd.func(x.shape, lambda z, y, i: x[z, y, i] + y - z, name="f"))
    s = vd.Schedule("cuda")
    s["f"].gpu_blocks("z", "y", "i")
    check(numbered.with_schedule(s), integers(*shape))


@vd.kernel
def mirrored(x):
    return x[::-1] + 1


@needs_card
def test_offsets_past_32_bits():
    rows, columns = (np.arange(n) % p for n, p in zip(PAST_32_BITS, (251, 241), strict=True))
    x = np.add.outer(rows.astype(np.uint8), columns.astype(np.uint8))
    got = mirrored.on(TARGET)(x)
    x += 1
    assert np.array_equal(got, x[::-1])
