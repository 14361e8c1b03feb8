"""Ops of `vecdsl.ops` beside TensorFlow's own, each as the one op of a `tf.function`."""

import importlib.util
import os
import statistics
from collections.abc import Iterator

from benchmarks.cpu.timing import best_time
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios

Times = tuple[list[float], list[float]]
"""Ours, and TensorFlow's."""


def run(rounds: int, small: bool) -> Iterator[Table]:
    if importlib.util.find_spec("tensorflow") is None:
        print("\nlibrary is left out, because tensorflow is not installed.")
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    speeds = {}
    for group, cases in in_new_process(_measure, rounds, small).items():
        over = {name: ratios(stock, ours) for name, (ours, stock) in cases.items()}
        speeds[group] = list(map(statistics.median, over.values()))
        rows = [[n, *[quartiles(t, 1e3) for t in cases[n]], quartiles(over[n])] for n in cases]
        yield Table(f"Library: {group}", ["", "vecdsl, ms", "stock op, ms", "speed over it"], rows)
    speeds["all"] = [speed for each in speeds.values() for speed in each]
    rows = [
        [group, str(len(each)), f"{statistics.geometric_mean(each):.2f}", f"{min(each):.2f}"]
        for group, each in speeds.items()
    ]
    yield Table("Library: speed over stock ops", ["", "shapes", "geometric mean", "least"], rows)


def _measure(rounds: int, small: bool) -> dict[str, dict[str, Times]]:
    from benchmarks.cpu import library_cases

    found: dict[str, dict[str, Times]] = {}
    for case in library_cases.cases(small):
        calls, times = case.checked(), ([], [])
        for turn in range(rounds):
            for who in (0, 1)[:: -1 if turn % 2 else 1]:
                times[who].append(best_time(calls[who], small))
        found.setdefault(case.group, {})[case.name] = times
    return found
