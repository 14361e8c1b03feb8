"""The TensorFlow op beside stock ops. All share one process, as they share TensorFlow's threads."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from benchmarks.cpu.timing import best_time
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios

Times = dict[str, list[float]]


def run(rounds: int, small: bool) -> Iterator[Table]:
    if importlib.util.find_spec("tensorflow") is None:
        print("\ntensorflow is left out, because it is not installed.")
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    found = in_new_process(_measure, rounds, small)

    rows = []
    for name, times in found["costs"].items():
        ours, stock = (
            [t - min(times["single"]) for t in times[who]] for who in ("vecdsl", "stock")
        )
        rows.append(
            [name, *[quartiles(t, 1e6) for t in (ours, stock)], quartiles(ratios(ours, stock))]
        )
    header = ["", "vecdsl, us", "built-in, us", "time over built-in"]
    yield Table("TensorFlow: one op on 16 float32", header, rows)

    rows = []
    for name, times in found["steps"].items():
        ours, stock = times["vecdsl"], times["stock"]
        rows.append(
            [name, *[quartiles(t, 1e3) for t in (ours, stock)], quartiles(ratios(stock, ours))]
        )
    header = ["", "vecdsl, ms", "stock ops, ms", "speed over stock ops"]
    yield Table("TensorFlow: forward plus backward, in tf.function", header, rows)

    times = found["mixed"]
    apart = [a + b for a, b in zip(times["matmuls alone"], times["kernels alone"], strict=True)]
    rows = [[name, quartiles(t, 1e3), quartiles(ratios(t, apart))] for name, t in times.items()]
    header = ["", "ms", "time over the two parts alone"]
    yield Table("TensorFlow: stock matmuls and layer norms by turns", header, rows)


def _measure(rounds: int, small: bool) -> dict[str, Any]:
    from benchmarks.cpu import tensorflow_cases as cases

    def timed(contenders: Mapping[str, Callable[[], object]], share: int = 1) -> Times:
        times: Times = {name: [] for name in contenders}
        for turn in range(rounds):
            for name in list(contenders)[:: -1 if turn % 2 else 1]:
                times[name].append(best_time(contenders[name], small) / share)
        return times

    return {
        "costs": {name: timed(each, count) for name, each, count in cases.costs(small)},
        "steps": {name: timed(each) for name, each in cases.steps(small)},
        "mixed": timed(cases.mixed(small)),
    }
