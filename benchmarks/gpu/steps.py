"""What the workers of a contest do. A contender's worker holds one case from step to step."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu import cases, timing
from benchmarks.gpu.cases import CASES, Setting
from benchmarks.runner import Runner
from benchmarks.workload import Function, Workload, as_tuple


class _Prepared(NamedTuple):
    workload: Workload
    runner: Runner
    call: Function
    # While this is held, a later result cannot lie in memory that already has the right values.
    first_result: Any


_held: list[_Prepared] = []


def save_reference(case: str, setting: Setting, folder: Path) -> list[Path]:
    arrays = CASES[case].reference(CASES[case].arguments(setting.scale))
    files = {folder / f"{case}.{number}.npy": array for number, array in enumerate(arrays)}
    for path, array in files.items():
        np.save(path, array)
    return list(files)


def prepare(case: str, contender: str, setting: Setting) -> None:
    """Upload the arguments, and compile."""
    _held.clear()
    workload, runner = CASES[case], cases.runner(case, contender, setting)
    call = partial(runner.function, *map(runner.upload, workload.arguments(setting.scale)))
    result = call()
    runner.wait(result)
    _held.append(_Prepared(workload, runner, call, result))


def check(reference: list[Path]) -> None:
    """Compare a warm call's result, since those are the calls that are timed."""
    workload, runner, call, _ = _held[0]
    result = tuple(map(runner.download, as_tuple(call())))
    workload.compare(result, [np.asarray(np.load(path, mmap_mode="r")) for path in reference])


def turn() -> timing.Time:
    return timing.turn(_held[0].call, _held[0].runner.wait)
