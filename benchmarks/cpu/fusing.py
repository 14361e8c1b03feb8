"""`vecdsl.tf.fuse` beside `tf.function`. They share a process, as they share its threads."""

import importlib.util
import os
from collections.abc import Iterator

from benchmarks.cpu.timing import best_time
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios

Times = dict[str, list[float]]


def run(rounds: int, small: bool) -> Iterator[Table]:
    if importlib.util.find_spec("tensorflow") is None:
        print("\ntensorflow is left out, because it is not installed.")
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for title, cases in in_new_process(_measure, rounds, small).items():
        rows = []
        for name, times in cases.items():
            ours, stock = times["fused"], times["stock"]
            milliseconds = [quartiles(each, 1e3) for each in (ours, stock)]
            rows.append([name, *milliseconds, quartiles(ratios(stock, ours))])
        header = ["", "fused, ms", "tf.function, ms", "speed over tf.function"]
        yield Table(f"TensorFlow: fuse, {title}", header, rows)


def _measure(rounds: int, small: bool) -> dict[str, dict[str, Times]]:
    from benchmarks.cpu import fusing_cases as cases

    def timed(contenders: cases.Contenders) -> Times:
        times: Times = {who: [] for who in contenders}
        for turn in range(rounds):
            for who in list(contenders)[:: -1 if turn % 2 else 1]:
                times[who].append(best_time(contenders[who], small))
        return times

    every = cases.formulas(small) | dict(cases.networks(small))
    return {
        title: {name: timed(cases.contenders(case, with_gradients)) for name, case in every.items()}
        for title, with_gradients in {"forward": False, "forward plus backward": True}.items()
    }
