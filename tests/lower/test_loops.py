"""The directives that shape one stage's loops: the result, and the loops that give it."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import (
    agrees,
    buffers,
    nests,
    open_sizes,
    scheduled,
    stores,
    use_machine,
)
from lower.subjects import blur, blur_numpy, ramp, ramp_numpy

SHAPES = [[(11, 21)], [(8, 16)], [(1, 1)], [(3, 7)], [(9, 65)], [(0, 5)], [(5, 0)]]


@pytest.mark.parametrize(
    "text, nest",
    [
        ("g", "y, x"),
        ("g.split('x', 8)", "y, xo, xi"),
        ("g.split('y', 3, into=('p', 'q'))", "p, q, x"),
        ("g.split('x', 7).split('xi', 3).reorder('xii', 'xo')", "y, xii, xio, xo"),
        ("g.tile(y=4, x=8)", "yo, xo, yi, xi"),
        ("g.tile(x=8, y=4)", "xo, yo, xi, yi"),
        ("g.reorder('x', 'y')", "x, y"),
        ("g.fuse('y', 'x')", "t"),
        ("g.fuse('y', 'x', into='u').vectorize('u', 8)", "uo, vectorized ui"),
        ("g.split('x', 8).fuse('xo', 'xi')", "y, t"),
        ("g.tile(y=4, x=8).fuse('yo', 'xo').parallel('t')", "parallel t, yi, xi"),
        ("g.tile(y=4, x=4).fuse('yi', 'xi').vectorize('t')", "yo, xo, vectorized t"),
        ("g.vectorize('x', 8)", "y, xo, vectorized xi"),
        ("g.vectorize('x', 5)", "y, xo, vectorized xi"),
        ("g.vectorize('y', 4)", "yo, vectorized yi, x"),
        ("g.unroll('x', 4)", "y, xo, unrolled xi"),
        ("g.unroll('y')", "unrolled y, x"),
        ("g.parallel('x')", "y, parallel x"),
        ("g.parallel('y').split('y', 4)", "parallel yo, yi, x"),
        ("g.vectorize('x').split('x', 4)", "y, xo, vectorized xi"),
        ("g.vectorize('y', 4).unroll('x', 2)", "yo, vectorized yi, xo, unrolled xi"),
    ],
)
def test_loops_are_as_directed_and_compute_each_element_once(text, nest):
    lowered = agrees(scheduled(ramp, text), ramp_numpy, *SHAPES)
    assert [each.replace("g.", "") for each in nests(lowered, "g")] == [nest]
    assert stores(lowered) == {"g": 11 * 21}


@pytest.mark.parametrize("width", [2, 5, 8, 64])
def test_a_vectorized_loop_computes_in_vectors_of_its_width(width):
    source = scheduled(ramp, f"g.vectorize('x', {width})").lower(data(3, 200)).source
    assert set(re.findall(r"fadd <(\d+) x float>", source)) == {str(width)}


def test_an_unrolled_loop_has_a_copy_for_each_iteration():
    plain, unrolled = (scheduled(ramp, t).lower(data(3, 10)) for t in ("g", "g.unroll('x', 5)"))
    assert (plain.source.count("store float"), unrolled.source.count("store float")) == (1, 5)


@pytest.mark.parametrize(
    "text, tasks, widths",
    [
        ("g.parallel('y').parallel('x')", 1, set()),
        ("g.vectorize('y', 4).parallel('x')", 0, {"4"}),
        ("g.vectorize('y', 4).vectorize('x', 8)", 0, {"4"}),
    ],
)
def test_a_concurrent_loop_inside_another_runs_serially(text, tasks, widths):
    source = agrees(scheduled(ramp, text), ramp_numpy, *SHAPES).source
    assert source.count("define internal") == tasks
    assert set(re.findall(r"fadd <(\d+) x float>", source)) == widths


@pytest.mark.parametrize("machine", ["", "avx2"])
@pytest.mark.parametrize("mark, kind", [("vectorize", "vectorized"), ("unroll", "unrolled")])
def test_a_long_loop_marked_without_a_number_runs_in_strips(monkeypatch, machine, mark, kind):
    lanes = use_machine(monkeypatch, machine).vector_bytes // 4
    width = lanes if mark == "vectorize" else 8
    lowered = agrees(scheduled(ramp, f"g.{mark}('x')"), ramp_numpy, [(2, 320)], *SHAPES)
    assert f"for g.x.strip in 0..{320 // width}:" in lowered.loops
    assert re.search(rf"{kind} for g.x\S* in 0\.\.{width}:", lowered.loops)


@pytest.mark.parametrize("loop, extents", [("x", (11, 20)), ("y", (20, 11))])
def test_a_temporary_is_contiguous_along_the_axis_that_it_vectorizes(loop, extents):
    kernel = scheduled(blur, f"g; f.vectorize({loop!r}, 4)")
    lowered = agrees(kernel, blur_numpy, [(11, 21)], [(3, 2)], [(6, 9)])
    assert buffers(lowered) == {"f": extents}
    assert "masked.scatter" not in lowered.source


@pytest.mark.parametrize(
    "text", ["f.vectorize('i', 8)", "f.vectorize('i', 8).reorder('k', 'ii')", "f.reorder('k', 'i')"]
)
def test_lanes_run_inner_loops_of_different_lengths(text):
    @vd.kernel
    def segments(values, starts, stops):
        total = lambda i: vd.sum(vd.range(starts[i], stops[i]), lambda k: values[k])
        return vd.func(starts.shape, total, name="f")

    def numpy(values, starts, stops):
        return np.float32([values[a:b].sum() for a, b in zip(starts, stops, strict=True)])

    random = np.random.default_rng(0)
    cases = [[(40,), *random.integers(0, 41, (2, n))] for n in (21, 1, 8, 0)]
    lowered = agrees(scheduled(segments, text), numpy, *cases)
    assert ("vectorized" in nests(lowered, "f.state")[-1]) == ("vectorize" in text)


@vd.kernel
def lower_rows(a):
    return vd.func(a.shape[0], lambda i: vd.sum(i + 1, lambda k: a[i, k]), name="f")


@pytest.mark.parametrize(
    "text",
    [
        "f.tile(i=4, k=3).unroll('ii').unroll('ki')",
        "f.tile(i=4, k=8).reorder('ko', 'io').vectorize('ki')",
        "f.tile(i=8, k=3).reorder('ki', 'ii').vectorize('ii').parallel('io')",
        "f.fuse('i', 'k').split('t', 5)",
    ],
)
def test_a_triangle_is_cut_into_ragged_tiles(text):
    numpy = lambda a: np.tril(a).sum(1)
    agrees(scheduled(lower_rows, text), numpy, *[[(n, n)] for n in (19, 1, 8, 0)])


def test_a_ragged_tile_runs_only_as_far_as_its_own_longest_row():
    lowered = scheduled(lower_rows, "f.split('i', 4).reorder('k', 'ii')").lower(data(64, 64))
    assert "for f.k in 0..f.k.longest:" in lowered.loops
    assert nests(lowered, "f.k.longest.1") == ["f.io", "f.io, f.ii"]


def blocks(source):
    """The basic blocks of LLVM IR."""
    return re.split(r"(?m)^\S+:$", source)


def padded(mode):
    def numpy(a):
        wide = np.pad(a, 1, mode)
        return wide[:-2, 1:-1] + wide[1:-1, :-2] - wide[1:-1, 2:]

    @vd.kernel
    def kernel(a):
        wide = vd.extend(a, mode)
        edges = lambda y, x: wide[y - 1, x] + wide[y, x - 1] - wide[y, x + 1]
        return vd.func(a.shape, edges, name="g")

    return kernel, numpy


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize(
    "text", ["g.vectorize('x', 8)", "g.tile(y=4, x=8).vectorize('xi').parallel('yo')"]
)
def test_the_steady_part_of_a_loop_has_no_mask_or_gather(mode, text):
    kernel, numpy = padded(mode)
    kernel, a = scheduled(kernel, text), data(19, 203)
    lowered = agrees(kernel, numpy, [a], *[[(n % 5 + 1, n)] for n in range(1, 27)])
    for source in (lowered.source, kernel.lower(*open_sizes(a)).source):
        steady = [block for block in blocks(source) if block.count("load <8 x float>") == 3]
        assert any(
            "store <8 x float>" in block and not re.search(r"masked|x i1>|x i64>", block)
            for block in steady
        )


def test_the_steady_part_of_a_serial_loop_has_no_clamp():
    @vd.kernel
    def slope(a):
        wide = vd.extend(a, "edge")
        return vd.func(a.shape, lambda x: wide[x + 1] - wide[x - 1], name="g")

    numpy = lambda a: np.pad(a, 1, "edge")[2:] - np.pad(a, 1, "edge")[:-2]
    kernel = scheduled(slope, "g")
    agrees(kernel, numpy, *[[(n,)] for n in (50, 1, 2, 3)])
    source = kernel.lower(*open_sizes(data(1))).source
    storing = [block for block in blocks(source) if "store float" in block]
    assert {bool(re.search("smin|smax|select", block)) for block in storing} == {False, True}


def test_a_loop_whose_pieces_are_all_full_has_no_masked_version():
    kernel = scheduled(ramp, "g.vectorize('x', 8)")
    partial = re.compile(r"masked\.store|alloca <8 x float>")
    assert not partial.search(kernel.lower(data(3, 64)).source)
    assert partial.search(kernel.lower(vd.Spec((3, None), "float32")).source)


@pytest.mark.parametrize("mark", ["vectorize", "unroll"])
@pytest.mark.parametrize(
    "loops",
    ["tile(y=3, x=7).fuse('yi', 'xi')", "tile(y=3, x=7).split('xi', 2).fuse('yi', 'xio')"],
)
def test_a_fused_loop_has_room_for_a_tile_that_overhangs_a_short_row(loops, mark):
    @vd.kernel
    def first_columns(a):
        shape = a.shape[0], vd.minimum(a.shape[1], 3)
        return vd.func(shape, lambda y, x: a[y, x] + 1, name="g")

    agrees(scheduled(first_columns, f"g.{loops}.{mark}('t')"), lambda a: a[:, :3] + 1, *SHAPES)


def test_a_tile_too_large_to_split_still_has_loops_with_no_masks(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def chain(a):
        for n in range(40):
            a = vd.func(a.shape, lambda i, a=a: a[i] * a[i] + 1, name=f"f{n}")
        return a

    text = "f39.split('i', 64).vectorize('ii', 8)\n"
    text += "\n".join(f"f{n}.compute_at('f39', 'io').vectorize('i', 8)" for n in range(39))
    source = scheduled(chain, text).lower(vd.Spec((1003,), np.float32)).source
    assert source.count("store <8 x float>") >= 40
