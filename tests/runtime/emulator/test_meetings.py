"""Barriers, votes and shuffles."""

import numpy as np
import pytest

from runtime.emulator.launching import TYPES, fault, ints, run

BLOCK = "of block (0, 0, 0)"


@pytest.mark.parametrize(
    "body, waiting, other",
    [
        ("if (t >= 50) return; __syncthreads();", 0, f"50 {BLOCK} has exited"),
        ("if (t) __syncthreads_or(1);", 1, f"0 {BLOCK} has exited"),
        ("if (t < 32) __syncthreads(); else __syncthreads();", 0, f"32 {BLOCK} waits in __synct"),
        ("if (t < 32) vd::wait(); else vd::wait();", 0, f"32 {BLOCK} waits in __syncthreads"),
        ("auto f = [] { __syncthreads(); }; if (t < 9) f(); else f();", 0, f"9 {BLOCK} waits"),
        ("for (int i = t; i < 100; i += 64) __syncthreads();", 0, f"36 {BLOCK} has exited"),
        ("if (t < 40) __syncwarp(); __syncthreads();", 32, f"40 {BLOCK} waits in __syncthreads"),
        ("__any_sync(t == 7 ? 255 : ~0u, 1);", 0, f"7 {BLOCK} waits in __any_sync with mask 0x0"),
    ],
)
def test_divergent_barriers(body, waiting, other):
    text = fault(body)
    assert f"a divergent barrier: thread {waiting} {BLOCK} waits in" in text
    assert f"but thread {other}" in text


@pytest.mark.parametrize(
    "body, thread, cause",
    [
        ("__syncwarp(0xffff);", 16, "leaves out its own lane, 16"),
        ("if (t < 8) __shfl_down_sync(255, t, 1);", 7, "reads absent lane 8"),
        ("if (t != 3) __shfl_xor_sync(~0u, t, 1);", 2, "reads absent lane 3"),
        ("__shfl_sync(~0u, t, 31);", 32, "reads absent lane 31"),
        ("__shfl_sync(~0u, t, 0, 12);", 0, "its width, 12, is not a power of two"),
    ],
)
def test_misused_warp_functions(body, thread, cause):
    text = fault(body, threads=40)
    assert f"a misuse of a warp function: thread {thread} {BLOCK} calls" in text
    assert cause in text


@pytest.mark.parametrize("width", [1, 8, 32])
def test_which_lane_a_shuffle_reads(width):
    body = """
        out[t] = __shfl_sync(~0u, t, 11, width);
        out[64 + t] = __shfl_down_sync(~0u, t, 3, width);
        out[128 + t] = __shfl_up_sync(~0u, t, 3, width);
        out[192 + t] = __shfl_xor_sync(~0u, t, 9, width);"""
    t = np.arange(64)
    expected = [
        t - t % width + 11 % width,
        np.where(t % width + 3 < width, t + 3, t),
        np.where(t % width >= 3, t - 3, t),
        np.where((t ^ 9) // width <= t // width, t ^ 9, t),
    ]
    np.testing.assert_array_equal(run(body, width=width, out=ints((4, 64))), expected)


@pytest.mark.parametrize("dtype", list(TYPES)[2:])
def test_a_shuffle_moves_every_bit(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(512), dtype)[:64]
    out = run("out[t] = __shfl_xor_sync(~0u, out[t], 1);", out=values.copy())
    assert out.tobytes() == values[np.arange(64) ^ 1].tobytes()


def test_parts_of_a_warp_meet_apart():
    body = """
        int sum = t, group = t % 32 / 8;
        for (int round = 0; round <= group; round++)
            for (int step = 4; step; step /= 2)
                sum += __shfl_xor_sync(255u << 8 * group, sum, step, 8);
        out[t] = sum;"""
    sums = np.arange(64).reshape(8, 8).sum(1) * 8 ** (np.arange(8) % 4)
    np.testing.assert_array_equal(run(body, out=ints()), sums.repeat(8))


def test_a_warp_does_not_wait_for_lanes_that_are_gone():
    body = "if (t == 34) return; __syncwarp(); out[t] = 1 + __any_sync(~0u, t == 35);"
    assert run(body, threads=36, out=ints(36)).tolist() == [1] * 32 + [2, 2, 0, 2]


def test_a_block_votes():
    body = "out[1024 * b + t] = !!__syncthreads_or(t == 1000 && b ? 2 : 0) + __syncthreads_or(0);"
    out = run(body, threads=1024, grid=(2, 1, 1), out=ints(2048))
    assert out.tolist() == [0] * 1024 + [1] * 1024
