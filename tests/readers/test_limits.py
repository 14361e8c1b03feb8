"""What lies far past a stated limit is refused before it can take much time or memory."""

import textwrap
from functools import reduce

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, doubled, same
from lower.scheduled import buffers
from vecdsl import parsing
from vecdsl.schedule import limits

PRELUDE = """
import math
import resource
import time
from pathlib import Path

import numpy as np

import vecdsl as vd
from lower.scheduled import scheduled
from lower.subjects import blur, ramp

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
spec, long = vd.Spec((4096, 4096), np.float32), np.ones(5_000_000, np.int8)
attempt = lambda text: scheduled(ramp, text).compile(spec)
endless = vd.Schedule()
for n in range(9999):
    endless["g"].split("x", 9, (str(n), "x"))
s = vd.Schedule("cuda")
s["g"].split("y", 1024).gpu_blocks("yo").gpu_threads("x")
s["f"].compute_at("g", "yo")
on_a_gpu = blur.with_schedule(s).on("cuda")
deep = "".join(f"g.split('x', 9, ('x{n}', 'x'));" for n in range(500))
wide, grid = vd.Schedule("cuda"), vd.Schedule("cuda")
wide["g"].gpu_tile(y=1 << 20, x=1 << 20)
grid["g"].tile(y=2, x=2).gpu_blocks("yo", "xo").gpu_blocks("yi", "xi")
huge = Path("huge.vd")
huge.write_bytes(b"[" + b"[]," * 20_000_000 + b"0]")


@vd.kernel
def pyramid(x, *, width, depth):
    for n in range(depth):
        parts = [x[k::width] for k in range(width)]
        x = vd.func(x.size // width, lambda i: sum(part[i] for part in parts), name=f"level{n}")
    return x


def flattened(width, depth):
    flat = vd.Schedule()
    for n in range(depth - 1):
        flat[f"level{n}"].inline()
    pyramid.with_schedule(flat).compile(vd.Spec((width**depth,), float), width=width, depth=depth)


def levels(element, depth, mode="edge", shape=lambda n: 1 << 20):
    @vd.kernel
    def stacked(x):
        for n in range(depth):
            padded = vd.extend(x, mode, name=f"padded{n}")
            x = vd.func(shape(n), lambda i: element(x, padded, i), name=f"level{n}")
        return x

    return stacked


def inlining(element, depth, mode="edge"):
    flat = vd.Schedule()
    for n in range(depth - 1):
        flat[f"level{n}"].inline()
        if mode != "edge":
            flat[f"padded{n}"].inline(), flat[f"padded{n + 1}"].inline()
    levels(element, depth, mode).with_schedule(flat).compile(row)


row, table = vd.Spec((1 << 20,), float), np.zeros((1 << 20, 2), np.int32)
window = lambda x, padded, i: sum(padded[8 * i + j - 1] for j in range(8))
looked_up = lambda x, padded, i: sum(x[vd.asarray(table)[i, j]] for j in range(2))
looped = lambda x, padded, i: vd.sum(9, lambda k: x[i ^ k] * x[i ^ 2 * k])
far_apart = lambda x, padded, i: sum(padded[4096 * i + j] for j in range(64))
sparse = levels(far_apart, 4, shape=lambda n: 4096 ** (4 - n))


@vd.kernel
def dilated(x, stride):
    for n in range(7):
        taps = lambda i: sum(x[8 * i + j * stride] for j in range(8))
        x = vd.func(x.size // 8, taps, name=f"level{n}")
    return x


spread = vd.Schedule()
for n in range(6):
    spread[f"level{n}"].inline()
many = levels(lambda x, padded, i: vd.sum(9, lambda k: x[i ^ k]), 300)
nested, unrolled = vd.Schedule(), vd.Schedule()
for n in range(299):
    nested[f"level{n}"].compute_at(f"level{n + 1}", "i")
unrolled["level0"].unroll("i", 256).unroll("io", 256)


@vd.kernel
def blurs(x):
    for n in range(40):
        shifted = [x[i : i - 3, j : j - 3] for i in range(3) for j in range(3)]
        x = vd.func(shifted[0].shape, lambda *at: sum(s[at] for s in shifted), name=f"blur{n}")
    return x


merged = vd.Schedule()
for n in range(39):
    merged[f"blur{n}"].inline()

# Importing the compiler is no part of a refusal's time.
vd.kernel(lambda x: x + 1).compile(spec)


def allow(seconds):
    # The process is killed once it has used that much more time on a CPU.
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time()) + seconds, 60))
"""

REFUSALS = {
    "vd.kernel(lambda: vd.func((2,) * 33, lambda *i: 0)).compile()": "32 axes, not 33. Merge some",
    "vd.kernel(lambda: vd.func(long, lambda *i: 0)).compile()": (
        "at most 32 axes, not 5000000. Merge some axes. If an array stands for a shape, pass its"
    ),
    "vd.kernel(lambda x: x.reshape(long)).compile(long)": "at most 32 axes, not 5000000",
    "vd.kernel(lambda x: x).compile(vd.Spec(long[:999_999], float))": "32 axes, not 999999",
    "vd.kernel(lambda: vd.sum((2,) * 65, lambda *k: 1)).compile()": "64 axes, not 65. Merge some",
    "vd.load(huge)": "too large to be a saved kernel: it has 40,000,001 values. The limit is",
    "vd.Schedule.from_json(huge.read_text())": "too large to be a schedule: it has 40,000,001",
    "flattened(2, 20)": "too many copies of 'level6' in 'level19'. The limit is 4096",
    "flattened(64, 4)": "too many copies of 'level0' in 'level3'. The limit is 4096",
    "blurs.with_schedule(merged).compile(spec)": "too many copies of 'blur7' in 'blur39'",
    "inlining(window, 7, 'constant')": "too many copies of 'level1' in 'level6'",
    "inlining(window, 7, 'reflect')": "too many copies of 'level1' in 'level6'",
    "inlining(looked_up, 20)": "too many copies of 'level6' in 'level19'",
    "inlining(looped, 20)": "too many copies of 'level6' in 'level19'",
    "sparse.compile(row)": "too many copies of 'level0' in 'level3'",
    "dilated.with_schedule(spread).compile(vd.Spec((8**7,), float), 1)": "copies of 'level1' in",
    "many.with_schedule(nested).compile(row)": "would lie inside 97 loops. The limit is 96",
    "many.with_schedule(unrolled).compile(row)": "65536 copies of 'level0'. The limit is 4096",
    """attempt("g.unroll('y', 256).unroll('x', 256)")""": "limit is 4096",
    """attempt("g.unroll('y', 256).vectorize('x', 256).unroll('xo', 16)")""": (
        "4096 copies of 'g', each of 256 lanes. The limit is 65536 lanes in all"
    ),
    "ramp.with_schedule(endless).compile(spec)": "too many directives. The limit is 512",
    "attempt(deep)": "'g' would lie inside 502 loops. The limit is 96",
    """attempt("g.split('x', 1 << 200)")""": f"to {1 << 30}, not {1 << 200}",
    "ramp.with_schedule(wide).on('cuda').lower(spec)": "1048576 (xi). The limit is 1024",
    "ramp.with_schedule(grid).on('cuda').lower(spec)": "a grid of 4 loops. The limit is 3",
    "on_a_gpu.lower(vd.Spec((1 << 20, 512), np.float32))": "bytes of shared memory",
}


def test_refusals_under_a_cap_on_time_and_memory(fresh_process):
    template = """
        allow(2)
        try:
            {}
        except vd.Error as error:
            print(*str(error).split())
    """
    printed = fresh_process(PRELUDE + "".join(map(textwrap.dedent(template).format, REFUSALS)))
    for line, wanted in zip(printed.splitlines(), REFUSALS.values(), strict=True):
        assert wanted in line


def test_copies_that_coincide_count_once():
    @vd.kernel
    def smoothed(x):
        for n in range(14):
            x = (x[:-1] + x[1:]).named(f"level{n}")
        return x

    flat, x = vd.Schedule(), data(40, dtype=np.int64)
    for n in range(13):
        flat[f"level{n}"].inline()
    same(smoothed.with_schedule(flat)(x), smoothed.reference(x))


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_a_padded_stage_is_stored_before_it_makes_too_many_copies(mode):
    def level(x, n):
        padded = vd.extend(x, mode)
        return vd.func(x.size // 2, lambda i: padded[2 * i - 1] + padded[2 * i], name=f"level{n}")

    halved = vd.kernel(lambda x: reduce(level, range(15), x))
    flat, x = vd.Schedule(), data(3 << 15, dtype=np.int64)
    for n in range(14):
        flat[f"level{n}"].inline()
    same(halved.with_schedule(flat)(x), halved.reference(x))


def test_copies_that_coincide_count_once_also_when_they_are_many(monkeypatch):
    def level(x, n):
        return vd.func(x.size - 20, lambda i: sum(x[i + k] for k in range(20)), name=f"level{n}")

    smoothed = vd.kernel(lambda x: reduce(level, range(3), x))

    flat, x = vd.Schedule(), data(80, dtype=np.int64)
    flat["level0"].inline()
    flat["level1"].inline()
    monkeypatch.setattr(limits, "MOST_COPIES", 38)
    with pytest.raises(vd.ScheduleError, match="too many copies of 'level0'"):
        smoothed.with_schedule(flat)(x)
    monkeypatch.setattr(limits, "MOST_COPIES", 39)
    same(smoothed.with_schedule(flat)(x), smoothed.reference(x))


def test_a_stage_that_is_read_thinly_by_only_one_host_makes_no_copies():
    @vd.kernel
    def probed(x):
        pairs = vd.func(x.size - 1, lambda i: x[i] * x[i + 1])
        sums = vd.func(pairs.size // 17, lambda i: sum(pairs[17 * i + j] for j in range(17)))[::-1]
        return sums * 2, vd.func(2, lambda i: sum(sums[100 * j + i] for j in range(256)))

    x = data(510_001, dtype=np.int64)
    for found, wanted in zip(probed(x), probed.reference(x), strict=True):
        same(found, wanted)


def test_copies_are_counted_through_an_index_from_a_float_state():
    @vd.kernel
    def wandering(x):
        def step(state, _):
            moved = vd.func(300, lambda j: y[(vd.exp(-state) * j).astype(np.int64) % 300] + x[j])
            return sum(moved[j] for j in range(130))

        y = x * x
        return vd.fold(3, 0.0, step)

    assert wandering(np.ones(300)) == 260


def test_a_stage_read_after_a_reduction_is_not_unrolled_with_it(monkeypatch):
    @vd.kernel
    def shifted(x):
        total = vd.func(8, lambda i: vd.sum(16, lambda c: x[i, c]), name="total")
        return vd.func(8, lambda i: vd.sum(16, lambda k: x[i, k] * k) + total[i], name="y")

    s, x = vd.Schedule(), data(8, 16, dtype=np.int64)
    s["y"].split("i", 2).unroll("k", 8).reorder("io", "ko", "ki", "ii")
    s["total"].compute_at("y", "ii").unroll("c", 8)
    monkeypatch.setattr(limits, "MOST_COPIES", 8)
    same(shifted.with_schedule(s)(x), shifted.reference(x))


@pytest.mark.parametrize("stride", [-1, 2])
def test_the_bounds_of_a_chain_with_a_run_time_stride_stay_small(stride):
    @vd.kernel
    def dilated(x, stride):
        def level(below, _):
            return vd.func(lambda i: sum(below[i + j * stride] for j in range(4)))

        top = reduce(level, range(8), vd.extend(x, "wrap"))
        return vd.func(2, lambda i: top[i])

    x = data(50, dtype=np.int64)
    same(dilated(x, stride), dilated.reference(x, stride))


@pytest.mark.parametrize("is_loop", [False, True])
def test_a_thinly_read_stage_is_stored_if_its_copies_would_be_too_many(monkeypatch, is_loop):
    @vd.kernel
    def probed(x):
        a = vd.func(x.size - 1, lambda i: x[i] * x[i + 1], name="a")
        around = lambda i: sum(a[100 * i + j] for j in range(4))
        total = lambda i: vd.sum(9, lambda k: around(i) * k) if is_loop else around(i)
        b = vd.func(a.size // 100, total)
        return vd.func(2, lambda i: sum(b[500 * j + i] for j in range(4)))

    monkeypatch.setattr(limits, "MOST_COPIES", 15)
    x = data(200_001, dtype=np.int64)
    same(probed(x), probed.reference(x))
    assert "a" in buffers(probed.lower(x))


def test_a_schedule_may_shape_only_a_cache_that_the_automatic_one_adds():
    product, a, s = vd.kernel(lambda x, w: x @ w), data(512, 512), vd.Schedule()
    s["w_cache"].vectorize("i1")
    same(product.with_schedule(s)(a, a), product(a, a))


def test_a_stage_may_have_a_directive_for_each_of_many_arrays(monkeypatch):
    monkeypatch.setattr(limits, "MOST_DIRECTIVES", 8)
    kernel = vd.kernel(lambda *terms: sum(terms))
    automatic = kernel.lower(*[vd.Spec((None, None), np.float32)] * 12).schedule
    assert str(automatic).count("prefetch") == 12


def test_32_axes_work_also_after_saving(tmp_path):
    x = data(2, *[1] * 30, 3)
    vd.kernel(doubled).compile(x).save(tmp_path / "kernel.vd")
    same(vd.load(tmp_path / "kernel.vd")(x), 2 * x)


def test_what_is_too_large_to_load_is_not_saved_and_an_array_is_one_value(tmp_path, monkeypatch):
    table, path = data(10_000), tmp_path / "kernel.vd"
    compiled = vd.kernel(lambda x: x * table).compile(table)
    monkeypatch.setattr(parsing, "MOST_VALUES", 1000)
    compiled.save(path)
    monkeypatch.setattr(parsing, "MOST_VALUES", 50)
    with pytest.raises(vd.FormatError, match="cannot write a saved kernel: .* The limit is 50"):
        compiled.save(path)
    monkeypatch.undo()
    same(vd.load(path)(table), table * table)


def test_a_schedule_too_large_to_load_is_not_written(monkeypatch):
    schedule = vd.Schedule()
    schedule["f"].tile(x=4, y=4).parallel("yo")
    monkeypatch.setattr(parsing, "MOST_VALUES", 3)
    with pytest.raises(vd.FormatError, match="cannot write the schedule: .* The limit is 3"):
        schedule.to_json()


def test_temporaries_that_outgrow_the_stack_go_on_the_heap(fresh_process):
    source = """
        import threading

        import numpy as np

        import vecdsl as vd

        s, x = vd.Schedule(), np.zeros(15_000, np.float32)
        for n in range(20):
            s[f"t{n}"].compute_root()

        @vd.kernel
        def steps(x):
            for n in range(20):
                x = (x + 1).named(f"t{n}")
            return x.max()

        compiled = steps.with_schedule(s).compile(x)
        threading.stack_size(256 << 10)
        threading.Thread(target=lambda: print(compiled(x))).start()
    """
    assert fresh_process(source) == "20.0"


def test_the_stated_stack_holds_a_call_and_its_parallel_loop(fresh_process):
    source = """
        import threading

        import numpy as np

        import vecdsl as vd

        s, x = vd.Schedule(), np.zeros(16_384, np.float32)
        s["out"].parallel("i")
        for n in range(4):
            s[f"t{n}"].compute_root()
            s[f"u{n}"].compute_at("out", "i")

        @vd.kernel
        def steps(x):
            for n in range(4):
                x = (x + 1).named(f"t{n}")
            rows = vd.func((8, x.size), lambda i, j: x[j])
            for n in range(4):
                rows = (rows + 1).named(f"u{n}")
            return vd.func(8, lambda i: vd.max(x.size, lambda j: rows[i, j]), name="out")

        threading.stack_size(512 << 10)
        threading.Thread(target=lambda: print(steps.with_schedule(s)(x).sum())).start()
    """
    assert fresh_process(source) == "64.0"
