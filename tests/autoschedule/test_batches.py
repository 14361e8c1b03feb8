"""Batches of large items: what is held of each, and how threads share few of them."""

import math
import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import buffers, spec, use_machine


@pytest.fixture(params=[2, 8], ids="{} cores".format)
def machine(request, monkeypatch):
    return use_machine(monkeypatch, "avx2", cores=request.param)


def attention(q, k, v, exp=vd.exp):
    scores = q @ k.transpose(0, 2, 1) / 8
    e = exp(scores - scores.max(2, keepdims=True))
    return e / e.sum(2, keepdims=True) @ v


@pytest.mark.parametrize(
    "heads, queries, keys, width",
    [(30, 402, 2352, 8), (24, 64, 2048, 40), (3, 1024, 4096, 64), (1, 1024, 30_000, 32)],
)
def test_attention_with_a_small_result_holds_few_of_its_scores(
    machine, heads, queries, keys, width
):
    shapes = [(heads, length, width) for length in (queries, keys, keys)]
    lowered = vd.kernel(lambda q, k, v: attention(q, k, v)).lower(*[spec(*each) for each in shapes])
    assert max(map(math.prod, buffers(lowered).values())) <= heads * queries * keys / 8


def test_attention_with_a_small_result_is_right(machine):
    args = data(5, 37, 9), data(5, 3001, 9), data(5, 3001, 9)
    want = attention(*[each.astype(np.float64) for each in args], np.exp)
    got = vd.kernel(lambda q, k, v: attention(q, k, v))(*args)
    np.testing.assert_allclose(got, want, atol=1e-4)


def nearest_both_ways(a):
    apart = abs(a[:, :, None] - 2 * a[:, None])
    return apart.min(1).sum(1) + apart.min(2).sum(1)


@pytest.mark.parametrize(
    "program, item",
    [(lambda a: (a * a).sum(2), (926, 1778)), (nearest_both_ways, (1025,))],
    ids=["rows", "sums"],
)
@pytest.mark.parametrize("machine", [2], indirect=True)
def test_two_large_items_of_an_open_batch_are_two_tiles(machine, program, item):
    compiled, a = vd.kernel(program).compile(spec(None, *item)), data(2, *item)
    assert re.findall(r"parallel for \S+ in 0\.\.(.*):", compiled.loops) == ["a.shape[0]"]
    same(compiled(a), program(a))


def test_lanes_do_not_run_along_an_open_batch_of_images(monkeypatch):
    use_machine(monkeypatch, "avx512")

    @vd.kernel
    def stem(x, w):
        @vd.func((x.shape[0], 112, 112, w.shape[3]))
        def y(b, i, j, f):
            term = lambda u, v, c: x[b, 2 * i + u, 2 * j + v, c] * w[u, v, c, f]
            return vd.sum(w.shape[:3], term)

        return y

    lowered = stem.lower(spec(None, 229, 229, 3), spec(7, 7, 3, 24))
    assert "vectorized for y." in lowered.loops
    assert "vectorized for y.b" not in lowered.loops


def test_a_tile_of_a_guessed_length_has_little_more_than_enough_work(monkeypatch):
    use_machine(monkeypatch, "avx2", cores=2)
    kernel = vd.kernel(lambda x: vd.sin(x).sum(1).named("y"))
    text = str(kernel.lower(vd.Spec((None, 200), "float32")).schedule)
    assert 8 <= int(re.search(r'split\("i0", (\d+)\)', text)[1]) <= 128
