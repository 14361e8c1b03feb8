"""Awkward shapes: short rows, few channels, few results and long sequences."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

import vecdsl as vd
from autoschedule.pipelines import layer_norm, softmax
from example_kernels import data, same
from lower.scheduled import buffers, each_machine, largest_buffer, nests, spec, use_machine
from vecdsl import target

# Each means the same to NumPy, and is exact on small whole numbers.
PROGRAMS = {
    "sum of short rows": (lambda a: a.sum(1), [(20_001, 5)]),
    "sum down short rows": (lambda a: a.sum(0), [(20_001, 5)]),
    "sum of everything": (lambda a: (a * a).sum(), [(20_001, 11)]),
    "bias on short rows": (lambda a, b: a * a + b, [(20_001, 7), (7,)]),
    "channels first": (lambda a: a.transpose(0, 3, 1, 2) * 2, [(2, 99, 101, 3)]),
    "channels last": (lambda a: a.transpose(0, 2, 3, 1) * 2, [(2, 3, 99, 101)]),
    "colour matrix": (lambda a, m: a @ m, [(51, 1501, 3), (3, 3)]),
    "colour stencil": (lambda a: a[1:, 1:] - a[:-1, :-1], [(201, 303, 3)]),
    "halved": (lambda a: a.reshape(100, 2, 150, 2).sum((1, 3)), [(200, 300)]),
    "transposed": (lambda a: a.T + 1, [(301, 208)]),
    "three columns": (lambda a, b: a @ b, [(5001, 64), (64, 3)]),
    "tall gram": (lambda a: a.T @ a, [(20_001, 37)]),
    "columns by columns": (lambda a, b: a.T @ b, [(5003, 300), (5003, 500)]),
    "rows by rows": (lambda a: a @ a.T, [(304, 48)]),
    "two layers": (lambda x, a, b: (x @ a) @ b, [(1001, 48), (48, 200), (200, 70)]),
}


@each_machine
@pytest.mark.parametrize("function, shapes", PROGRAMS.values(), ids=PROGRAMS)
def test_an_awkward_shape_gets_lanes_that_never_gather(monkeypatch, machine, function, shapes):
    use_machine(monkeypatch, machine)
    args = [data(*shape) for shape in shapes]
    compiled = vd.kernel(function).compile(*args)
    same(compiled(*args), np.asarray(function(*args)))
    assert "vectorized" in compiled.loops
    assert machine or not target.host().has_avx512 or "gather" not in compiled.source


@each_machine
@pytest.mark.parametrize("row", [3, 10, 24])
def test_short_rows_are_normalized_many_at_a_time(monkeypatch, machine, row):
    use_machine(monkeypatch, machine)
    a, gain = data(5003, row), data(row)
    compiled = vd.kernel(lambda a, gain: softmax(layer_norm(a, gain))).compile(a, gain)
    want = softmax(layer_norm(a.astype(np.float64), gain, np.sqrt), np.exp)
    np.testing.assert_allclose(compiled(a, gain), want, rtol=2e-5)
    assert largest_buffer(compiled) < a.size / 4


def test_threads_share_the_terms_of_a_contraction_with_few_results():
    lowered = vd.kernel(lambda a: (a.T @ a).named("g")).lower(vd.Spec((1 << 20, 37), "float32"))
    assert any(each.startswith("parallel g.k") for each in nests(lowered, "g.state#1"))


@pytest.mark.parametrize(
    "heads, length", [(16, 512), (2, 8192), (1, 1 << 16), (None, 4096), (16, None), (None, None)]
)
def test_attention_never_holds_all_of_its_scores(heads, length):
    kernel = vd.kernel(attention)
    lowered = kernel.lower(*[vd.Spec((heads, length, 64), "float32")] * 3)
    for extents in buffers(lowered).values():
        known = [each for each in extents if isinstance(each, int)]
        assert len(extents) - len(known) <= (length is None)
        assert math.prod(known) <= 300 * (length or 1) + 64 * 64


@each_machine
@pytest.mark.parametrize("heads", [1, 2, None])
@pytest.mark.parametrize("depth", [32, 256, None])
def test_attention_holds_a_few_rows_of_scores_at_any_length(monkeypatch, machine, heads, depth):
    use_machine(monkeypatch, machine, cores=2)
    lowered = vd.kernel(attention).lower(*[spec(heads, None, depth)] * 3)
    for extents in buffers(lowered).values():
        assert sum("shape[1]" in str(each) for each in extents) <= 1


@each_machine
def test_attention_with_transposed_keys_holds_a_few_rows_of_scores(monkeypatch, machine):
    use_machine(monkeypatch, machine, cores=2)
    kernel = vd.kernel(lambda q, turned, v: attention(q, turned.transpose(0, 2, 1), v))
    lowered = kernel.lower(spec(None, None, 32), spec(None, 32, None), spec(None, None, 32))
    for extents in buffers(lowered).values():
        assert sum("shape" in str(each) for each in extents) <= 1


@each_machine
@pytest.mark.parametrize("queries, keys", [(160, 200_000), (256, 65_536)])
def test_attention_of_few_queries_to_many_keys_holds_only_some_scores(
    monkeypatch, machine, queries, keys
):
    use_machine(monkeypatch, machine, cores=2)
    lowered = vd.kernel(attention).lower(spec(1, queries, 64), *[spec(1, keys, 64)] * 2)
    assert largest_buffer(lowered) < queries * keys / 2


def attention(q, k, v):
    scores = q @ k.transpose(0, 2, 1)
    e = vd.exp(scores - scores.max(2, keepdims=True))
    return e / e.sum(2, keepdims=True) @ v


@pytest.mark.parametrize("row", [1024, 2101, None])
def test_a_result_is_streamed_only_if_the_arrays_overflow_the_last_cache(monkeypatch, row):
    small = replace(target.host(), l2_bytes=1 << 16, last_cache_bytes=1 << 20)
    monkeypatch.setattr(target, "host", lambda: small)
    kernel, a = vd.kernel(lambda a: a - a.max(1, keepdims=True)), data(403, row or 777)
    compiled = kernel.compile(vd.Spec((403, row), "float32"))
    assert ".stream(" in str(compiled.schedule)
    same(compiled(a), a - a.max(1, keepdims=True))
    assert ".stream(" not in str(kernel.lower(a[:9]).schedule)


def test_a_matrix_that_every_step_reads_is_packed_once():
    @vd.kernel
    def steps(x, w):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def h(h, t, b, j):
            mixed = vd.sum(len(w), lambda k: h[t - 1, b, k] * w[j, k])
            return x[t, b, j] + vd.where(t > 0, mixed, 0)

        return h

    x, w = data(3, 50, 130), data(130, 130)
    compiled, second = steps.compile(x, w), x[1] + x[0] @ w.T
    same(compiled(x, w), np.stack([x[0], second, x[2] + second @ w.T]))
    assert 's["w_cache"].compute_root()' in "".join(str(compiled.schedule).split())


@pytest.mark.parametrize("wrt", [0, 1])
def test_a_convolution_with_one_tap_and_its_gradients_are_scheduled(wrt):
    @vd.kernel
    def mixed(x, w):
        term = lambda b, i, o, u, c: x[b, i + u, c] * w[u, c, o]
        total = lambda b, i, o: vd.sum((1, 512), lambda u, c: term(b, i, o, u, c))
        return vd.func((*x.shape[:2], 128), total)

    x, w, dy = data(8, 200, 512), data(1, 512, 128), data(8, 200, 128)
    want = dy @ w[0].T, np.tensordot(x, dy, ((0, 1), (0, 1)))[None]
    same(vd.vjp(mixed, wrt).compile(x, w, dy)(x, w, dy), want[wrt])


def test_filters_are_not_packed_again_for_each_register_tile():
    @vd.kernel
    def convolved(x, w):
        wide = vd.extend(x)
        total = lambda b, i, f: vd.sum((9, 256), lambda u, c: wide[b, i + u - 4, c] * w[u, c, f])
        return vd.func(x.shape, total)

    lowered = convolved.lower(vd.Spec((8, 60, 256), "float32"), vd.Spec((9, 256, 256), "float32"))
    tasks = re.findall(r"^parallel for .* in 0..(\d+):\n  allocate w_cache", lowered.loops, re.M)
    assert int(*tasks) <= 8 * target.current().cores


@each_machine
def test_a_tall_product_reads_its_rows_from_memory_once(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    specs = vd.Spec((200_000, 128), "float32"), vd.Spec((128, 256), "float32")
    outermost = vd.kernel(lambda a, b: a @ b).lower(*specs).loops.splitlines()[0]
    assert re.match(r"parallel for \w+\.i0o ", outermost)


def test_a_short_last_tile_does_not_leave_the_others_masked():
    @vd.kernel
    def filtered(x, w):
        total = lambda c, t: vd.sum(45, lambda k: x[c, t + k] * w[k])
        return vd.func((6, 440_957), total, name="y")

    s = vd.Schedule()
    s["y"].split("t", 131072).split("ti", 32).reorder("c", "to", "tio", "k", "tii")
    s["y"].fuse("c", "to", into="tile").vectorize("tii").parallel("tile")
    specs = vd.Spec((6, 441_001), "float32"), vd.Spec((45,), "float32")
    source = filtered.with_schedule(s).lower(*specs).source
    assert source.count('call <32 x float> @"llvm.fma') == 2


@pytest.mark.parametrize("shape", [(13, 120, 56, 7), (20, 117, 3, 29)])
def test_a_sum_over_two_axes_keeps_small_terms_beside_a_large_one(monkeypatch, shape):
    use_machine(monkeypatch, "avx512", cores=2)
    x = np.full(shape, 5e-8, np.float32)
    x[:, 0, 0] = 1
    got = vd.kernel(lambda x: (x.sum((1, 2)), (x * x).sum((1, 2)))).compile(x)(x)[0]
    np.testing.assert_allclose(got, x.sum((1, 2), np.float64), rtol=1.5e-5)
