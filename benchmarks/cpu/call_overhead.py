"""What a warm call on three small arrays costs, beside `np.add`."""

import timeit
from collections.abc import Iterator

import numpy as np

import vecdsl as vd
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios

ELEMENTS = 16
CALLS = 20_000


def run(rounds: int, small: bool) -> Iterator[Table]:
    times = in_new_process(_measure, rounds, CALLS // 100 if small else CALLS)
    rows = [
        [name, quartiles(own, 1e9), quartiles(ratios(own, times["np.add"]))]
        for name, own in times.items()
    ]
    title = f"a warm call, add(a, b, out=c) on {ELEMENTS} float32"
    yield Table(title, ["", "ns", "time over np.add"], rows)


def _measure(rounds: int, calls: int) -> dict[str, list[float]]:
    a, b = (np.random.default_rng(seed).random(ELEMENTS, np.float32) for seed in (0, 1))
    timers = {}
    for name, add in {"vecdsl": vd.kernel(lambda a, b: a + b), "np.add": np.add}.items():
        c = np.zeros_like(a)
        add(a, b, out=c)
        np.testing.assert_array_equal(c, a + b)
        scope = {"add": add, "a": a, "b": b, "c": c}
        timers[name] = timeit.Timer("add(a, b, out=c)", globals=scope)
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(min(timer.repeat(3, calls)) / calls)
    return times
