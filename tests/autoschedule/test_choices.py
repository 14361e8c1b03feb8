"""What any good automatic schedule does, whatever factors it picks."""

import math
import re

import numpy as np
import pytest

import vecdsl as vd
from autoschedule.pipelines import PIPELINES
from example_kernels import data, same
from lower.scheduled import (
    buffers,
    each_machine,
    largest_buffer,
    nests,
    open_sizes,
    scheduled,
    spec,
    stores,
    use_machine,
)
from lower.subjects import blur, blur_numpy, diamond, diamond_numpy, matmul, pair, pair_numpy
from vecdsl import target

each_pipeline = pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)


@each_pipeline
@pytest.mark.parametrize("exact", [True, False], ids=["exact", "open"])
def test_the_printed_schedule_is_complete_and_gives_the_same_loops(pipeline, exact):
    args = pipeline.arguments() if exact else open_sizes(*pipeline.arguments())
    automatic, scope = pipeline.kernel.lower(*args), {"vd": vd}
    exec(str(automatic.schedule), scope)
    replayed = pipeline.kernel.with_schedule(scope["s"]).lower(*args)
    assert (replayed.schedule, replayed.loops) == (automatic.schedule, automatic.loops)
    assert all(stage in scope["s"] for stage in pipeline.kernel.stages(*args))


@each_pipeline
@each_machine
def test_the_result_is_right_on_each_machine(monkeypatch, pipeline, machine):
    cores = use_machine(monkeypatch, machine).cores
    compiled = pipeline.kernel.compile(*pipeline.arguments())
    pipeline.check(compiled)
    assert "parallel" in compiled.loops or cores == 1


def test_code_for_avx2_uses_its_registers_and_no_wider_ones(monkeypatch):
    use_machine(monkeypatch, "avx2")
    registers = re.findall(r"%([yz])mm(\d+)", matmul.lower(spec(99, 99), spec(99, 99)).assembly)
    assert {kind for kind, _ in registers} == {"y"}
    assert max(int(number) for _, number in registers) < 16


@pytest.mark.parametrize("name", ["blur", "softmax", "dense", "argmax", "scan", "histogram"])
def test_a_schedule_for_neon_gives_vector_assembly(monkeypatch, name):
    monkeypatch.setattr("vecdsl.jit.lowered.current", lambda: target.MACHINES["neon"])
    assembly = PIPELINES[name].kernel.lower(*PIPELINES[name].arguments()).assembly
    assert re.search(r"fmla\s+v\d+\.4s" if name == "dense" else r"\bv\d+\.(4s|2d)", assembly)


@pytest.mark.parametrize("name", ["blur", "corners", "softmax", "layer norm"])
@pytest.mark.parametrize("rows", [4096, None])
@each_machine
def test_stencils_and_rows_are_fused_with_no_large_temporary(monkeypatch, name, rows, machine):
    use_machine(monkeypatch, machine)
    kernel, _, shapes = PIPELINES[name]
    lowered = kernel.lower(*[spec(rows, 4096), spec(4096)][: len(shapes)])
    assert all(isinstance(n, int) for extents in buffers(lowered).values() for n in extents)
    assert largest_buffer(lowered) <= 4096 * 4096 // 32
    assert lowered.loops.count("parallel for") == 1
    assert "vectorized" in lowered.loops


def test_cheap_stages_are_inlined_and_dear_ones_are_not_computed_again_and_again():
    assert buffers(vd.kernel(lambda a: ((a + 1) * a - 2).T * 3).lower(spec(300, 300))) == {}

    @vd.kernel
    def smoothed(a):
        f = vd.tanh(vd.exp(a)).named("f")
        return sum(f[y : y - 3, x : x - 3] for y in range(3) for x in range(3))

    lowered = scheduled(smoothed, "").lower(spec(200, 300))
    assert 199 * 299 <= stores(lowered)["f"] <= 2 * 200 * 300


def test_threads_are_for_large_work_only():
    assert "parallel" not in blur.lower(spec(8, 16)).loops
    assert "parallel" in blur.lower(spec(2000, 2000)).loops


def test_a_comparison_is_as_much_work_as_its_operands_are_wide(monkeypatch):
    use_machine(monkeypatch, "avx2", cores=2)
    x, y = data(2, 301, 901)
    compiled = vd.kernel(lambda x, y: x > y).compile(x, y)
    assert "parallel" in compiled.loops
    same(compiled(x, y), x > y)


@each_machine
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_the_position_of_the_greatest_of_wide_numbers_has_lanes(monkeypatch, machine, dtype):
    use_machine(monkeypatch, machine, cores=2)
    compiled = vd.kernel(lambda x: x.argmax()).compile(x := data(301, 901).astype(dtype))
    assert "vectorized" in compiled.loops
    assert compiled(x) == x.argmax()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1])
def test_lanes_follow_the_axis_that_is_contiguous(order, axis):
    kernel, a = vd.kernel(lambda a: a.sum(axis)), np.asarray(data(256, 384), order=order)
    source = kernel.lower(a).source
    assert re.search(r"load <\d+ x float>", source)
    assert "gather" not in source
    same(kernel(a), a.sum(axis))


@vd.kernel
def convolution(a, w):
    def element(x, o):
        return vd.sum(w.shape[:2], lambda d, c: a[x + d, c] * w[d, c, o])

    return vd.func((a.shape[0] - w.shape[0] + 1, w.shape[2]), element)


@vd.kernel
def through_a_func(a, b):
    terms = vd.func(lambda k, j, i: b[k, j] * a[i, k])
    return vd.func((a.shape[0], b.shape[1]), lambda i, j: vd.sum(len(b), lambda k: terms[k, j, i]))


def both(function, *shapes):
    return vd.kernel(function), function, shapes


A, B = (131, 67), (67, 203)
CONTRACTIONS = {
    "indexed": (matmul, np.matmul, [A, B]),
    "operator": both(lambda a, b: a @ b, A, B),
    "broadcast": both(lambda a, b: (a[:, :, None] * b[None]).sum(1), A, B),
    "through a func": (through_a_func, np.matmul, [A, B]),
    "left transposed": both(lambda a, b: a.T @ b, A[::-1], B),
    "right transposed": both(lambda a, b: a @ b.T, A, B[::-1]),
    "result transposed": both(lambda a, b: (a @ b).T, A, B),
    "scaled": both(lambda a, b: ((a + 1) @ (2 * b)) * 3 + 1, A, B),
    "batched": both(lambda a, b: a @ b, (3, *A), (3, *B)),
    "convolution": (
        convolution,
        lambda a, w: a[:-2] @ w[0] + a[1:-1] @ w[1] + a[2:] @ w[2],
        [A, (3, *B)],
    ),
}


@pytest.mark.parametrize("kernel, numpy, shapes", CONTRACTIONS.values(), ids=CONTRACTIONS)
@each_machine
def test_a_contraction_gets_a_register_tile_however_it_is_written(
    monkeypatch, kernel, numpy, shapes, machine
):
    args, machine = [data(*shape) for shape in shapes], use_machine(monkeypatch, machine)
    compiled = kernel.compile(*args)
    same(compiled(*args), numpy(*args))
    *_, (name, tile) = (each for each in buffers(compiled).items() if ".state" in each[0])
    assert 8 <= math.prod(tile) * 4 / machine.vector_bytes < machine.vector_registers
    assert re.search(r"unrolled \S+, vectorized \S+$", nests(compiled, name)[-1])


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "open"])
@pytest.mark.parametrize(
    "shape, axis",
    [
        ((1 << 22,), 0),
        ((2048, 2048), None),
        ((4, 1 << 20), 1),
        ((1 << 17, 32), 0),
        ((1 << 21, 2), 0),
    ],
    ids=["vector", "whole", "rows", "columns", "two columns"],
)
def test_a_long_float32_sum_is_about_as_accurate_as_a_pairwise_one(shape, axis, exact):
    a = np.random.default_rng(0).random(shape, np.float32)
    kernel = vd.kernel(lambda a: a.sum(axis)).compile(*([a] if exact else open_sizes(a)))
    # Equal terms round the same way each time, so their errors add up.
    for terms in (a, np.full_like(a, 0.1)):
        truth = terms.sum(axis, np.float64)
        # NumPy is pairwise only along a contiguous axis.
        runs = terms.ravel() if axis is None else np.moveaxis(terms, axis, -1).copy()
        ours, theirs = (np.abs(each / truth - 1).max() for each in (kernel(terms), runs.sum(-1)))
        assert ours <= 16 * max(theirs, np.finfo(np.float32).eps)


@vd.kernel
def three_blurs(a):
    e = (a[:-1] + a[1:]).named("e")
    f = (e[:-1] - e[1:]).named("f")
    return (f[:, :-1] + f[:, 1:]).named("g")


def three_blurs_numpy(a):
    f = a[:-2] - a[2:]
    return f[:, :-1] + f[:, 1:]


@pytest.mark.parametrize(
    "kernel, numpy, text, stage, nest",
    [
        (blur, blur_numpy, "g.split('y', 5)", "g", "g.yo, g.yi, g.x"),
        (blur, blur_numpy, "f.reorder('x', 'y')", "f", "f.x, f.y"),
        (blur, blur_numpy, "f.compute_at('g', 'y')", "f", r"(\w+ )?g.y, f.y, f.x"),
        (blur, blur_numpy, "f.store_at('g', 'y').compute_at('g', 'x')", "f", r".*g.y, g.x, f.y"),
        (diamond, diamond_numpy, "f.compute_at('h', 'y')", "f", r"(\w+ )?h.y, f.x"),
        (
            three_blurs,
            three_blurs_numpy,
            "e.compute_at('g', 'i0')",
            "e",
            r"(\w+ )?g.i0, e.i0, e.i1",
        ),
        (three_blurs, three_blurs_numpy, "e.compute_at('f', 'i0')", "e", r".*f.i0, e.i0, e.i1"),
        (three_blurs, three_blurs_numpy, "f.unroll('i1', 2)", "f", "f.i0, f.i1o, unrolled f.i1i"),
        (three_blurs, three_blurs_numpy, "g.cache_read('a', at='i0')", "a_cache", "g.i0, .*"),
        (pair, pair_numpy, "p.compute_with('q', 'i')", "p", r"(\w+ )?q.i, p.x"),
    ],
)
def test_a_partial_schedule_is_kept_and_completed_around(kernel, numpy, text, stage, nest):
    args = [data(301, 403)] * (2 if kernel is pair else 1)
    compiled = scheduled(kernel, text).compile(*args)
    same(compiled(*args), numpy(*args))
    assert re.fullmatch(nest, nests(compiled, stage)[-1])
    assert all(each in compiled.schedule for each in kernel.stages(*args))
    assert f's["{text[0]}"]{text[1:]}'.replace("'", '"') in str(compiled.schedule).splitlines()


def test_a_stage_that_a_schedule_leaves_out_still_gets_lanes_and_threads():
    lowered = scheduled(pair, "p").lower(spec(1000, 1000), spec(1000, 1000))
    assert nests(lowered, "p") == ["p.y, p.x"]
    assert re.fullmatch("parallel .*vectorized .*", *nests(lowered, "q"))


@pytest.mark.parametrize(
    "step, count",
    [
        (lambda a: a * 3 + a // 2, 300),
        (lambda a: a[:-1] + a[1:], 200),
        (lambda a: a - a.max(), 100),
    ],
    ids=["elementwise", "stencil", "reduction"],
)
def test_hundreds_of_chained_stages_compile(step, count):
    def chain(a):
        for _ in range(count):
            a = step(a)
        return a

    kernel, a = vd.kernel(chain), data(1001, dtype=np.int32)
    assert len(kernel.stages(a)) >= 200
    same(kernel(a), chain(a))
