"""`stream`, `prefetch` and `store_along`: they change how memory is reached, and no result."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, scheduled, spec
from lower.subjects import blur, blur_numpy, ramp, ramp_numpy, scan, scan_numpy

SHAPES = [[(9, 64)], [(3, 1)], [(5, 37)], [(19, 131)], [(2, 0)]]


@pytest.mark.parametrize("above", [0, 1000, 2**40])
@pytest.mark.parametrize("more", ["", ".parallel('y')"])
def test_a_streamed_output_is_right_at_any_alignment(above, more):
    kernel = scheduled(ramp, f"g.vectorize('x', 16).stream({above}){more}")
    compiled, a = agrees(kernel, ramp_numpy, *SHAPES), data(9, 64)
    assert ("nontemporal" in compiled.source) == (above < a.nbytes)
    for first in range(17):
        frame = np.full(a.size + 17, 77, np.float32)
        want = np.r_[frame[:first], ramp_numpy(a).ravel(), frame[first + a.size :]]
        compiled(a, out=frame[first : first + a.size].reshape(a.shape))
        same(frame, want)


@pytest.mark.parametrize(
    "text",
    [
        "g.vectorize('x', 32).stream(); f.compute_at('g', 'xo')",
        "g.tile(y=4, x=40).vectorize('xi', 16).stream(); f.compute_at('g', 'xo')",
        "g.vectorize('x', 16).stream(); f.store_at('g', 'y').compute_at('g', 'xo')",
    ],
)
def test_rows_that_are_shifted_to_a_cache_line_still_get_what_they_read(text):
    compiled = agrees(scheduled(blur, text), blur_numpy, [(21, 102)], [(3, 2)], [(20, 18)])
    assert "% 16" in compiled.loops


@vd.kernel
def sums(a):
    @vd.recurrence(a.shape, a.dtype, over="t")
    def r(r, t, j):
        return a[t, j] + vd.where(t > 0, r[t - 1, j], 0)

    return r


@pytest.mark.parametrize("more", ["", ".reorder('jo', 't').parallel('jo')"])
def test_a_call_too_small_to_stream_leaves_the_ring_out(more):
    kernel = scheduled(sums, f"r.vectorize('j', 16).stream(above=2400){more}")
    agrees(kernel, scan_numpy, *SHAPES)
    assert "% 2" in kernel.lower(data(19, 131)).loops
    assert "% 2" not in kernel.lower(data(9, 64)).loops
    stores = [line for line in kernel.lower(spec(None, None)).loops.splitlines() if " = " in line]
    assert ["% 2" in line for line in stores] == [True, False]


def test_a_streamed_recurrence_reads_its_last_steps_from_a_ring():
    compiled = agrees(scheduled(sums, "r.vectorize('j', 16).stream()"), scan_numpy, *SHAPES)
    assert buffers(compiled)["r"] == (2, 64)
    agrees(scheduled(scan, "r.vectorize('j', 16).stream()"), scan_numpy, *SHAPES)


@pytest.mark.parametrize("ahead", [0, 4096, 2**48])
@pytest.mark.parametrize("lanes", ["", ".vectorize('x', 32)"])
def test_a_prefetch_may_ask_for_memory_that_does_not_exist(ahead, lanes):
    compiled = agrees(scheduled(ramp, f"g.prefetch('a', {ahead}){lanes}"), ramp_numpy, *SHAPES)
    assert f"prefetch {ahead} bytes after a[" in compiled.loops
    assert "llvm.prefetch" in compiled.source


@pytest.mark.parametrize("columns", [2, 5, 19])
def test_a_prefetch_follows_columns_that_are_turned(columns):
    loops = f"vectorize('y', 8).unroll('x', {columns}).reorder('yo', 'xo', 'xi', 'yi')"
    kernel = scheduled(vd.kernel(_doubled), f"g.{loops}.prefetch('a', 512)")
    compiled = agrees(kernel, lambda a: 2 * a, [(27, columns)], *SHAPES)
    assert "llvm.prefetch" in compiled.source


def _doubled(a):
    return vd.func(a.shape, lambda y, x: 2 * a[y, x], name="g")


@pytest.mark.parametrize("lanes", ["", ".vectorize('x', 8)", ".vectorize('y', 8)"])
@pytest.mark.parametrize("axis, extents", [("x", (9, 20)), ("y", (20, 9))])
def test_a_temporary_is_contiguous_along_the_axis_that_is_named(axis, extents, lanes):
    kernel = scheduled(blur, f"f.store_along('{axis}'){lanes}")
    assert buffers(agrees(kernel, blur_numpy, [(9, 21)], *SHAPES[:-1]))["f"] == extents


@pytest.mark.parametrize(
    "text, message",
    [
        ("f.store_along('z')", "'f' has no index 'z'.\n  Indices: y, x"),
        ("g.prefetch('b', 64)", "no array or stage 'b' to prefetch.\n  Choices: "),
    ],
)
def test_what_does_not_exist_is_refused(text, message):
    with pytest.raises(vd.ScheduleError, match=f"^plan.py:1: .*{message}"):
        scheduled(blur, text).lower(data(9, 9))


def test_a_gpu_has_no_streaming_stores():
    s = vd.Schedule("cuda")
    s["g"].stream()
    with pytest.raises(vd.ScheduleError, match="cannot use stream on 'g' in a 'cuda' schedule"):
        ramp.with_schedule(s).on("cuda").lower(data(9, 9))


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_only_whole_cache_lines_are_streamed(lanes):
    lowered = scheduled(ramp, f"g.vectorize('x', {lanes}).stream()").lower(data(9, 40))
    assert ("nontemporal" in lowered.source) == (lanes == 16)


@pytest.mark.parametrize("loops", ["vectorize('x', 16)", "split('x', 6).vectorize('xi', 16)"])
def test_streamed_rows_that_are_shorter_than_a_vector_are_written_whole(loops):
    a, out = data(9, 13), np.full((9, 13), 77, np.float32)
    same(scheduled(ramp, f"g.{loops}.stream()").compile(a)(a, out=out), ramp_numpy(a))


@pytest.mark.parametrize("columns", [33, 47, 48, 200])
def test_streamed_rows_of_unrolled_vectors_are_written_whole(columns):
    agrees(
        scheduled(ramp, "g.vectorize('x', 16).unroll('xo').stream()"), ramp_numpy, [(9, columns)]
    )


def _product_of_doubles(a, b):
    f = vd.func(a.shape, lambda i, k: 2 * a[i, k], name="f")
    element = lambda i, j: vd.sum(a.shape[1], lambda k: f[i, k] * b[k, j])
    return vd.func((a.shape[0], b.shape[1]), element, name="g")


@pytest.mark.parametrize("rows", [3, 6, 20])
@pytest.mark.parametrize("place", ["compute_root()", "compute_at('g', 'io')"])
def test_rows_that_fetch_by_turns_may_ask_beyond_their_producer(rows, place):
    loops = f"tile(i={rows}, j=16).reorder('io', 'jo', 'k', 'ii', 'ji').unroll('ii')"
    text = f"g.{loops}.vectorize('ji').prefetch('f', 512); f.{place}"
    kernel = scheduled(vd.kernel(_product_of_doubles), text)
    cases = [(23, 37), (37, 19)], [(1, 40), (40, 3)]
    compiled = agrees(kernel, lambda a, b: 2 * a @ b, *cases)
    assert buffers(compiled)["f"][0] == (23 if "root" in place else rows)
    assert "llvm.prefetch" in compiled.source


def test_a_stage_that_is_computed_at_each_read_is_not_fetched():
    @vd.kernel
    def sums(a):
        f = vd.func(a.shape[:2], lambda i, k: vd.sum(a.shape[2], lambda c: a[i, k, c]), name="f")
        return vd.func(a.shape[0], lambda i: vd.sum(a.shape[1], lambda k: f[i, k]), name="g")

    text = "g.unroll('i', 3).reorder('io', 'k', 'ii').prefetch('f', 64); f.inline()"
    compiled = agrees(scheduled(sums, text), lambda a: a.sum((1, 2)), [(3, 9, 40)])
    assert "prefetch" not in compiled.loops
