"""Schedules written by hand, at sizes that leave partial tiles."""

from types import SimpleNamespace

import numpy as np
import pytest

import vecdsl as vd
from gpu import subjects
from gpu.running import TARGET, check, integers, needs_card
from gpu.subjects import blur, counted, doubled, matmul, scheduled, spreading, sums

CASES = {
    "shared tiles": (matmul, subjects.SHARED_TILES, (37, 19), (19, 50)),
    "register tiles": (matmul, subjects.REGISTER_TILES, (37, 19), (19, 50)),
    "blocks share the terms": (
        matmul,
        's["c"].split("k", 8).reorder("ko", "i", "j").gpu_blocks("ko", "i").gpu_threads("j")',
        (5, 70),
        (70, 9),
    ),
    "a producer in a block": (blur, subjects.ROWS_IN_A_BLOCK, (19, 70)),
    "a producer in a thread": (
        blur,
        's["out"].gpu_tile(y=4, x=8); s["rows"].compute_at("out", "xi")',
        (19, 70),
    ),
    "a window in a block": (
        blur,
        's["out"].split("x", 32).reorder("xo", "y").gpu_blocks("xo").gpu_threads("xi")\n'
        's["rows"].store_at("out", "xo").compute_at("out", "y").gpu_threads("x")',
        (19, 70),
    ),
    "more than 48 KB": (blur, subjects.LARGE_TILES, (131, 140)),
    "vectors": (doubled, subjects.VECTORS, (1027,)),
    "a warp for each row": (sums, subjects.WARP_PER_ROW, (7, 100)),
    "a block for each row": (sums, subjects.BLOCK_PER_ROW, (3, 200)),
    "bins": (
        counted,
        's["counts"].split("k", 512).split("ki", 64).gpu_blocks("ko").gpu_threads("kii")',
        (1500,),
    ),
    "a launch for each step": (spreading, subjects.LAUNCH_PER_STEP, (6, 70)),
    "a barrier for each step": (spreading, 's["u"].gpu_threads("j")', (6, 70)),
    "one thread": (sums, 's["total"]', (3, 5)),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("name", CASES)
def test_for_the_sizes_given(name):
    kernel, directives, *shapes = CASES[name]
    check(scheduled(kernel, directives), *[integers(*shape) for shape in shapes])


@pytest.mark.parametrize("name", CASES)
def test_for_any_sizes(name):
    kernel, directives, *shapes = CASES[name]
    specs = [vd.Spec((None,) * len(shape), np.float32) for shape in shapes]
    compiled = scheduled(kernel, directives).on(TARGET).compile(*specs)
    for size in (lambda n: n, lambda _: 1, lambda _: 32):
        arguments = [integers(*map(size, shape)) for shape in shapes]
        vd.check(compiled, *arguments, against=kernel.reference)


def test_a_row_too_long_for_shared_memory_goes_to_global_memory():
    directives = """
s["out"].gpu_blocks("y").split("x", 64).gpu_threads("xi")
s["rows"].compute_at("out", "y").gpu_threads("x")
"""
    compiled = scheduled(blur, directives).on(TARGET).compile(vd.Spec((None, None), np.float32))
    assert "__shared__" not in compiled.source
    vd.check(compiled, integers(300, 70), against=blur.reference)


@needs_card
def test_a_misaligned_array_is_not_read_in_vectors():
    x = integers(1028)
    whole = vd.to_device(x)
    address, _ = whole.__cuda_array_interface__["data"]
    interface = whole.__cuda_array_interface__ | {"shape": (1027,), "data": (address + 4, False)}
    shifted = SimpleNamespace(__cuda_array_interface__=interface)
    np.testing.assert_array_equal(scheduled(doubled, subjects.VECTORS)(shifted).numpy(), 2 * x[1:])


@pytest.mark.parametrize("terms", [0, 1, 5])
@pytest.mark.parametrize("reduce", [vd.sum, vd.argmin])
def test_blocks_share_a_range_that_may_be_empty_and_an_index_that_it_ignores(reduce, terms):
    @vd.kernel
    def program(a, b):
        def element(i, j):
            return reduce(a.shape[1], lambda k: a[j, k]) + b[i, j]

        return vd.func(b.shape, element, name="out")

    s = vd.Schedule("cuda")
    s["out"].reorder("k", "i", "j").vectorize("j", 8).gpu_blocks("k").gpu_blocks("i")
    a, b = integers(3, terms), integers(3, 3)
    kernel = program.with_schedule(s).on(TARGET).compile(vd.Spec((3, None), np.float32), b)
    np.testing.assert_array_equal(kernel(a, b), program.reference(a, b), strict=True)
