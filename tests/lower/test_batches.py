"""Scatters whose first ranges only choose a row, and those in which few terms meet."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, largest_buffer, scheduled


@vd.kernel
def counts(a):
    fill = vd.func((a.shape[0], 9), lambda i, b: (i + b).astype("float32"))
    write = lambda i, k: ((i, a[i, k].astype("int32") + 4), a[i, k])
    return vd.scatter(fill.shape, a.shape, write, fill=fill, name="h")


def test_a_write_out_of_range_fails_its_own_row():
    a = np.zeros((3, 5), np.float32)
    a[2, 1] = 99
    same(vd.kernel(lambda a: counts(a)[0])(a), counts_numpy(a[:1])[0])
    with pytest.raises(vd.BoundsError):
        vd.kernel(lambda a: counts(a)[2])(a)


def counts_numpy(a):
    found = np.add.outer(np.arange(len(a)), np.arange(9)).astype(np.float32)
    np.add.at(found, (np.arange(len(a))[:, None], a.astype(int) + 4), a)
    return found


@pytest.mark.parametrize(
    "text",
    [
        "",
        "h.parallel('i')",
        "h.parallel('k')",
        "h.reorder('k', 'i').vectorize('i', 8)",
        "h.fuse('i', 'k').vectorize('t', 8).parallel('to')",
        "h.tile(i=3, k=5).unroll('ii').parallel('io')",
    ],
)
def test_a_batch_of_scatters_is_right_under_any_loops(text):
    shapes = [(11, 21), (1, 1), (0, 5), (5, 0), (3, 70)]
    agrees(scheduled(counts, text), counts_numpy, *[[shape] for shape in shapes])


def test_threads_share_a_batch_with_no_copies():
    lowered = counts.lower(data(64, 3000))
    assert "parallel" in lowered.loops
    assert not any("copy" in name for name in buffers(lowered))


def test_a_batch_is_computed_in_its_readers_tiles():
    kernel = vd.kernel(lambda a: counts(a).max(axis=1))
    compiled = agrees(kernel, lambda a: counts_numpy(a).max(axis=1), [(5000, 100)], [(3, 2)])
    assert largest_buffer(compiled) < 5000 * 9 // 4


def test_rows_that_the_range_does_not_reach_are_filled():
    write = lambda a: lambda i, k: ((i, k // 2), a[i, k])
    kernel = vd.kernel(lambda a: vd.scatter((a.shape[0] + 2, 4), a.shape, write(a), fill=1))
    a = data(3, 8)
    same(kernel(a), 1 + np.pad(a.reshape(3, 4, 2).sum(axis=2), [(0, 2), (0, 0)]))


def test_the_batch_can_still_be_named_as_an_axis_of_storage():
    kernel = scheduled(vd.kernel(lambda a: counts(a) * 2), "h.store_along('o0')")
    agrees(kernel, lambda a: counts_numpy(a) * 2, [(11, 21)])


def test_a_bad_place_in_a_row_is_reported():
    a = data(64, 3000)
    a[40, 7] = 5
    with pytest.raises(vd.BoundsError):
        counts(a)


@pytest.mark.parametrize(
    "place, is_crowded",
    [
        (lambda t, k: 256 * t + k, False),
        (lambda t, k: t - k + 999, False),
        (lambda t, k: 0 * t + k, True),
        (lambda t, k: (t + k) // 5000, True),
    ],
)
def test_windows_that_overlap_need_no_wider_total(place, is_crowded):
    overlapped = lambda a: vd.scatter(
        1 << 25, a.shape, lambda t, k: (place(t, k), a[t, k]), name="h"
    )
    lowered = scheduled(vd.kernel(overlapped), "h").lower(vd.Spec((70_000, 1000), "float32"))
    assert ("h.total" in buffers(lowered)) == is_crowded
