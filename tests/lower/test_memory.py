"""Loads and stores in vectors: runs, strides, reversals and gathers, and none outside a buffer."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same, take
from lower.scheduled import agrees, open_sizes, scheduled, use_machine
from lower.subjects import ramp, ramp_numpy


@pytest.mark.parametrize(
    "index, gathers",
    [
        (lambda x: x + 3, False),
        (lambda x: 600 - x, False),
        (lambda x: 2 * x + 1, False),
        (lambda x: 3 * x, False),
        (lambda x: 600 - 2 * x, False),
        (lambda x: x // 2, False),
        (lambda x: x % 4, False),
        (lambda x: 11 * x, True),
        (lambda x: x * x % 601, True),
    ],
    ids=[
        "run",
        "reversed",
        "pairs",
        "triples",
        "reversed-pairs",
        "repeated",
        "cycle",
        "sparse",
        "scrambled",
    ],
)
def test_lanes_that_lie_close_together_are_loaded_without_a_gather(index, gathers):
    @vd.kernel
    def picked(a, b):
        return vd.func(b.shape, lambda x: a[index(x)] - b[x], name="g")

    numpy = lambda a, b: a[index(np.arange(len(b)))] - b
    cases = [[np.arange(601, dtype=np.float32), (n,)] for n in (48, 1, 7, 53)]
    lowered = agrees(scheduled(picked, "g.vectorize('x', 8)"), numpy, *cases)
    assert ("gather" in lowered.source) == gathers


def test_arithmetic_on_repeated_bytes_compiles(fresh_process):
    source = """
        import signal

        import numpy as np

        import vecdsl as vd
        from lower.scheduled import scheduled

        signal.alarm(60)
        x = np.arange(300).astype(np.uint8)
        for times, lanes in (2, 64), (3, 64), (2, 35), (3, 192), (2, 128):
            inverted = lambda x: vd.func(x.size * times, lambda i: 7 - x[i // times], name="g")
            kernel = scheduled(vd.kernel(inverted), f"g.vectorize('i', {lanes})")
            print((kernel(x) == 7 - x.repeat(times)).all())
    """
    assert fresh_process(source).split() == ["True"] * 5


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_lanes_at_an_edge_run_by_themselves_so_that_none_gathers(mode, dtype):
    @vd.kernel
    def around(a):
        wide = vd.extend(a, mode)
        return vd.func(a.shape, lambda x: wide[x - 2] + wide[x] + wide[x + 3], name="g")

    def numpy(a):
        wide = np.pad(a, 3, mode)
        return wide[1:-5] + a + wide[6:]

    cases = [[data(n, dtype=dtype)] for n in (101, 1, 2, 5, 15, 16, 17, 18, 33, 34, 35)]
    lowered = agrees(scheduled(around, "g.vectorize('x', 16)"), numpy, *cases)
    assert "gather" not in lowered.source


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float64"])
def test_data_chooses_what_each_lane_loads(dtype):
    cases = [
        [data(2000).astype(int).astype(dtype), data(n, dtype=np.int16) + 4] for n in (21, 1, 8)
    ]
    lowered = agrees(scheduled(take, "taken.vectorize('i', 8)"), np.take, *cases)
    assert "gather" in lowered.source


VIEWS = {
    "reversed": lambda whole: whole[:5, 20::-1],
    "strided": lambda whole: whole[:10:2, 1:43:2],
    "sparse": lambda whole: whole[5:0:-1, :147:7],
    "transposed": lambda whole: whole[:21, :5].T,
}


@pytest.mark.parametrize("machine", ["", "avx2"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_read_and_written_without_touching_its_gaps(monkeypatch, machine, view):
    use_machine(monkeypatch, machine)
    a, got, want = view(data(30, 150)), np.full((30, 150), 77, "f"), np.full((30, 150), 77, "f")
    view(want)[...] = ramp_numpy(a)
    scheduled(ramp, "g.vectorize('x', 8)")(a, out=view(got))
    same(got, want)


@pytest.mark.parametrize("machine", ["", "avx2"])
def test_no_lane_goes_past_either_end_of_a_buffer(monkeypatch, fresh_process, machine):
    use_machine(monkeypatch, machine)
    done = fresh_process("from lower import fenced; fenced.check_all()")
    assert done.endswith("results float32 -3")


def test_the_fence_stops_a_read_past_the_end(fresh_process):
    source = """
        import ctypes, resource, numpy as np
        from lower.fenced import fenced

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        a = fenced(np.ones(5, np.int8), "end")
        ctypes.string_at(a.ctypes.data, 6)
    """
    with pytest.raises(pytest.fail.Exception, match="Segmentation fault"):
        fresh_process(source)


@pytest.mark.parametrize("shape", [(-1,), (-1, 2), (5, -1)])
def test_a_reshape_of_a_dense_array_is_read_with_no_gather(shape):
    kernel = vd.kernel(lambda x: (x.reshape(shape) * 2).named("y"))
    kernel = scheduled(kernel, f"y.vectorize('i{len(shape) - 1}', 8)")
    cases = [(10, 7, 9)], [(1, 10, 1)], [(2, 0, 5)]
    exact = agrees(kernel, lambda x: x.reshape(shape) * 2, *cases)
    assert "gather" not in exact.source
    assert "gather" not in kernel.lower(*open_sizes(data(1, 1, 1))).source


@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize(
    "wide, narrow", [("float32", "uint8"), ("int32", "int16"), ("int64", "int32")]
)
def test_a_narrowed_tail_of_one_element_writes_nothing_after_it(wide, narrow, width):
    kernel = vd.kernel(lambda a: a.astype(narrow).named("y"))
    kernel = scheduled(kernel, f"y.vectorize('i0', {width}).unroll('i0o', 4)")
    n = 4 * width + 1
    room = np.full(n + 8, 77, narrow)
    kernel(np.ones(n, wide), out=room[:n])
    assert room.tolist() == [1] * n + [77] * 8


def test_a_partial_vector_of_known_length_needs_no_gather_without_masked_loads(monkeypatch):
    use_machine(monkeypatch, "avx2")
    halved = vd.kernel(lambda a: vd.func(27, lambda x: a[2 * x], name="g"))
    a = data(53, dtype="uint8")
    compiled = scheduled(halved, "g.vectorize('x', 32)").compile(a)
    same(compiled(a), a[::2])
    assert "masked" not in compiled.source


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_a_last_vector_of_one_lane_is_stored_as_a_number(monkeypatch, dtype):
    use_machine(monkeypatch, "avx2")
    kernel = vd.kernel(lambda a: vd.func(a.size, lambda x: vd.where(a[x] > 0, a[x], 3), name="g"))
    a = data(17, dtype=dtype)
    compiled = scheduled(kernel, "g.vectorize('x', 8)").compile(a)
    assert not re.search(r"shufflevector .*, <1 x i32> <", compiled.source)
    same(compiled(a), np.where(a > 0, a, 3).astype(dtype))
