import itertools
import random
import re

import numpy as np
import pytest

from runtime.emulator.launching import fault, ints, run
from vecdsl.errors import TargetError

TWO_BLOCKS = (2, 1, 1)


def test_a_report_names_both_threads_and_quotes_their_lines():
    body = "__shared__ int row[64];\nrow[t] = t;\nout[t] = row[t / 2];"
    with pytest.raises(TargetError) as raised:
        run(body, prelude="", out=ints())
    assert str(raised.value).partition(": ")[2].splitlines() == [
        "the emulator stopped CUDA function 'subject' at a data race:",
        "  thread 1 of block (0, 0, 0) reads 4 bytes at byte 0 of shared array 'row' (256 bytes)"
        " on line 5,",
        "  which thread 0 of block (0, 0, 0) writes on line 4,",
        "  and no barrier that both take part in lies between.",
        "      4 | row[t] = t;",
        "      5 | out[t] = row[t / 2];",
    ]


def test_a_tile_needs_a_barrier_before_it_is_refilled():
    body = """
        __shared__ int tile[64];
        for (int k = 0; k < 2; k++) {
            tile[t] = t + k;
            __syncthreads();
            out[t] += tile[63 - t];
            if (guarded) __syncthreads();
        }"""
    assert run(body, guarded=1, out=ints()).tolist() == [127 - 2 * t for t in range(64)]
    assert "a data race" in fault(body, guarded=0, out=ints())


@pytest.mark.parametrize(
    "body, later, earlier",
    [
        ("out[0] = t;", "writes", "writes"),
        ("out[0] += 1;", "reads", "writes"),
        ("if (t) out[0] = 1; else out[1] = out[0];", "writes", "reads"),
        ("if (t) out[1] = out[0]; else atomicAdd(out, 1);", "reads", "writes atomically"),
        ("if (t) atomicMax(out, 1); else out[0] = 0;", "atomically updates", "writes"),
        ("if (t) atomicCAS(out, 0, 1); else out[0] = 0;", "atomically updates", "writes"),
        ("if (t) *(volatile int *)out = 1; else out[0] = 0;", "writes as volatile", "writes"),
        ("__shared__ int one; one = t;", "writes", "writes"),
        ("*(int *)vd_shared = t;", "writes", "writes"),
        ("if (t) out[3] = 1; else vd::store<4>(out, {});", "writes", "writes"),
        ("if (t) vd::store<8>(out, {}); else out[7] = 1;", "writes", "writes"),
        ("if (t) out[9] = vd::load<4>(out).v[0]; else ((char *)out)[15] = 1;", "reads", "writes"),
        ("if (!t) *out = 1; __shfl_sync(3, t, 0); if (t) out[1] = *out;", "reads", "writes"),
    ],
)
def test_two_threads_race(body, later, earlier):
    text = fault(body, threads=2, dynamic_bytes=4, out=ints())
    assert re.search(rf"a data race: thread 1 of block \(0, 0, 0\) {later} \d", text)
    assert f"which thread 0 of block (0, 0, 0) {earlier} on line" in text


def test_no_barrier_orders_two_blocks():
    body = """
        if (blockIdx.y == 1 && blockIdx.z == 0 && b == 1 && t == 3) out[5] = 1;
        __syncthreads();
        if (blockIdx.y == 2 && blockIdx.z == 1 && b == 0 && t == 3) out[0] = out[5];"""
    text = fault(body, grid=(2, 3, 2), out=ints())
    assert "thread 3 of block (0, 2, 1) reads 4 bytes at byte 20" in text
    assert "of the buffer of parameter 'out' (256 bytes)" in text
    assert "which thread 3 of block (1, 1, 0) writes" in text
    assert "nothing orders the blocks" in text


def test_syncwarp_orders_only_the_lanes_in_its_mask():
    body = """
        out[t] = t;
        __syncwarp(t % 32 < 16 ? 0xffff : 0xffff0000);
        seen[t] = out[t ^ bits];"""
    assert run(body, bits=15, out=ints(), seen=ints()).tolist() == [t ^ 15 for t in range(64)]
    for bits in (16, 32):
        assert "a data race" in fault(body, bits=bits, out=ints(), seen=ints())


def test_neighbouring_bytes_do_not_race():
    out = run("out[64 * b + t] = t;", grid=TWO_BLOCKS, out=np.zeros(128, np.uint8))
    assert out.tolist() == 2 * list(range(64))


def test_volatile_accesses_count_as_atomic():
    body = "volatile int *flag = out; if (*flag == 0 || t % 2) *flag = 7; atomicMax(out, 7);"
    assert run(body, grid=TWO_BLOCKS, out=ints(1)) == 7


def test_a_swap_of_one_byte_races_only_for_that_byte():
    body = "if (t == 0) out[plain] = 9; else vd::add_byte(out + 1, 1);"
    assert run(body, plain=2, out=np.zeros(3, np.uint8)).tolist() == [0, 63, 9]
    assert "a data race" in fault(body, plain=1, out=np.zeros(3, np.uint8))


# A step is (what, block, thread, cell). For SYNCWARP, `thread` names a warp and `cell` is a mask.
READ, WRITE, ADD, SYNCTHREADS, SYNCWARP = range(5)
INTERPRETER = """
    for (const long long *step = steps; step < steps + 4 * count; step += 4) {
        if (step[1] != b) continue;
        if (step[0] == 3) __syncthreads();
        if (step[0] == 4 && t / 32 == step[2] / 32 && step[3] >> t % 32 & 1) __syncwarp(step[3]);
        if (step[2] != t) continue;
        if (step[0] == 0) { int value = cells[step[3]]; }
        if (step[0] == 1) cells[step[3]] = t;
        if (step[0] == 2) atomicAdd(cells + step[3], 1);
    }"""


def has_race(steps):
    """By keeping, for each thread, all the accesses that are ordered before it."""
    known = {pair: set() for pair in itertools.product(range(2), range(35))}
    accesses = set()
    for number, (what, block, thread, cell) in enumerate(steps):
        if what in (SYNCTHREADS, SYNCWARP):
            lanes = [thread // 32 * 32 + lane for lane in range(3) if cell >> lane & 1]
            group = [known[block, each] for each in (lanes if what == SYNCWARP else range(35))]
            joined = set().union(*group)
            for each in group:
                each |= joined
            continue
        for _, kind, other in accesses - known[block, thread]:
            if other == cell and (kind != what or kind == WRITE):
                return True
        accesses.add((number, what, cell))
        known[block, thread].add((number, what, cell))
    return False


def random_steps(rng, threads, weights):
    for what in rng.choices(range(5), weights, k=rng.randint(2, 10)):
        cell = rng.randint(1, 7) if what == SYNCWARP else rng.randrange(2)
        yield what, int(rng.random() < 0.1), rng.choice(threads), cell


def is_reported(steps):
    try:
        run(
            INTERPRETER,
            threads=35,
            grid=TWO_BLOCKS,
            steps=np.int64(steps),
            count=len(steps),
            cells=ints(2),
        )
    except TargetError as error:
        return "a data race" in str(error) or pytest.fail(str(error))
    return False


@pytest.mark.parametrize(
    "threads, weights",
    [([0, 1, 2, 32, 33], [4, 1, 1, 3, 0]), ([0, 1, 2], [3, 1, 1, 0, 8]), ([0, 1, 32], [3] * 5)],
)
def test_random_programs_agree_with_the_definition_of_a_race(threads, weights, monkeypatch):
    monkeypatch.setattr("vecdsl.runtime.emulator.toolchain.source_lines", lambda *_: [])
    rng = random.Random(0)
    programs = [list(random_steps(rng, threads, weights)) for _ in range(1000)]
    racy = [steps for steps in programs if has_race(steps)]
    assert 200 < len(racy) < 800
    assert [steps for steps in programs if is_reported(steps)] == racy
