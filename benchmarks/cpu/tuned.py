"""What `vd.tune` gains over the automatic schedule, as another process then measures it."""

import os
import statistics
import time
from collections.abc import Iterator
from functools import partial
from unittest import mock

import numpy as np

import vecdsl as vd
from benchmarks.cpu.options import Options
from benchmarks.cpu.sets import ALL, SET_OF
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios
from benchmarks.workload import Scale
from vecdsl.jit import timing

SECONDS, _SMALL_SECONDS, _RACE_SECONDS = 60, 3, 2
FROM_PLAIN = ("matmul", "blur")


def run(options: Options) -> Iterator[Table]:
    """For the first of the sets asked for. It leaves records, so it is the last case."""
    seconds, scale = _SMALL_SECONDS if options.small else SECONDS, options.scale
    names = [name for name in options.shown if SET_OF[name] == SET_OF[options.shown[0]]]
    rows, speeds = [], []
    for name in names:
        schedule, trials, claimed = in_new_process(_tuned, name, scale, seconds, "automatic")
        found = in_new_process(_raced, name, scale, schedule, False) if claimed > 1 else [1, 1]
        speeds.append(statistics.median(found))
        rows.append([name, str(trials), f"{claimed:.2f}", quartiles(found)])
    rows.append(["geometric mean", "", "", f"{statistics.geometric_mean(speeds):.2f}"])
    header = ["", "trials", "the tuner's speed-up", "in another process"]
    yield Table(f"Tuned for {seconds} s, over the automatic schedule", header, rows)

    rows = []
    for name in [each for each in FROM_PLAIN if each in names]:
        schedule, trials, claimed = in_new_process(_tuned, name, scale, seconds, "plain")
        found = in_new_process(_raced, name, scale, schedule, True)
        rows.append([name, str(trials), f"{claimed:.0f}", quartiles(found)])
    header = ["", "trials", "speed over the plain loops", "speed over the hand schedule"]
    yield Table(f"Tuned for {seconds} s from the plain loops", header, rows)
    rate = in_new_process(_rate, seconds / 3)
    yield Table("Tuning a 96x200x72 dense layer", ["trials a second"], [[f"{rate:.1f}"]])


def _tuned(name: str, scale: Scale, seconds: float, start: str) -> tuple[vd.Schedule, int, float]:
    workload = ALL[name]
    arguments = workload.arguments(scale)
    result = vd.tune(workload.kernel, *arguments, seconds=seconds, start=start, progress=False)
    workload.check(result.kernel(*arguments), arguments)
    return result.schedule, len(result.trials), result.speedup


def _raced(name: str, scale: Scale, schedule: vd.Schedule, by_hand: bool) -> list[float]:
    """Each round's speed over the automatic schedule, or over the fastest hand schedule."""
    workload = ALL[name]
    arguments = workload.arguments(scale)
    others = [make() for make in workload.hand.values()] if by_hand else [vd.Schedule()]
    with mock.patch.dict(os.environ, VECDSL_USE_RECORDS="0"):
        kernels = [
            workload.kernel.with_schedule(s).compile(*arguments) for s in (schedule, *others)
        ]
        watches = [timing.Stopwatch(partial(each, *arguments)) for each in kernels]
        own, *theirs = timing.race(watches, 9, _RACE_SECONDS * (scale != "small"))
    return ratios(min(theirs, key=statistics.median), own)


def _rate(seconds: float) -> float:
    kernel, rng = vd.kernel(lambda x, w, b: vd.maximum(x @ w + b, 0)), np.random.default_rng(0)
    arguments = [rng.random(shape, np.float32) for shape in [(96, 200), (200, 72), 72]]
    start = time.perf_counter()
    trials = vd.tune(kernel, *arguments, seconds=seconds, progress=False).trials
    return len(trials) / (time.perf_counter() - start)
