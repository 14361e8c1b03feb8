"""Choices that follow from the latency of a CPU's arithmetic and of its memory."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import spec, use_machine


@pytest.fixture(autouse=True)
def avx2(monkeypatch):
    return use_machine(monkeypatch, "avx2")


def test_one_row_of_long_sums_takes_eight_vectors():
    @vd.kernel
    def filtered(x, taps):
        element = lambda t: vd.sum(taps.size, lambda k: x[t + k] * taps[k])
        return vd.func(x.size - taps.size + 1, element, name="y")

    assert "allocate y.state[64]" in filtered.lower(spec(100_003), spec(41)).loops
    x, taps = data(100_003), data(41)
    same(filtered(x, taps), np.correlate(x, taps))


@pytest.mark.parametrize(
    "function, cache_fills, streams",
    [(abs, 0.9, False), (abs, 1.4, True), (vd.tanh, 0.9, True)],
)
def test_light_work_streams_only_well_past_the_cache(avx2, function, cache_fills, streams):
    length = int(cache_fills * avx2.last_cache_bytes) // 8
    schedule = vd.kernel(lambda x: function(x)).lower(spec(length)).schedule
    assert ("stream" in str(schedule)) == streams


def test_the_rows_of_a_tall_window_share_their_loads():
    @vd.kernel
    def rolling(x):
        element = lambda i, j: vd.sum(15, lambda k: x[i + k, j])
        return vd.func((x.shape[0] - 14, x.shape[1]), element, name="y")

    assert re.search(r"unrolled for y\.i", rolling.lower(spec(901, 1003)).loops)
    x = data(901, 1003)
    same(rolling(x), sum(x[k : k + 887] for k in range(15)))


@pytest.mark.parametrize("rows, lanes", [(1024, 16), (1000, 8)])
def test_a_transposition_at_a_round_pitch_writes_whole_lines(rows, lanes):
    turned = vd.kernel(lambda x: (x.T + 1).named("y"))
    assert f'split("i1", {lanes})' in str(turned.lower(spec(rows, 777)).schedule)
    same(turned(data(rows, 777)), data(rows, 777).T + 1)
