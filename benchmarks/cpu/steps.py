"""What a contender's process does. It holds one workload from step to step."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.cpu import contenders
from benchmarks.cpu.sets import ALL
from benchmarks.cpu.timing import await_idle, best_time
from benchmarks.runner import Runner
from benchmarks.workload import Array, Scale, as_tuple

_HEATS = 2

_calls: dict[str, Callable[[], Any]] = {}


def prepare(name: str, contender: str, only: str | None, scale: Scale, reference: Path) -> bool:
    """Compile and check the contender's forms, or `only` that exact one. Say if it has any."""
    _calls.clear()
    workload = ALL[name]
    arguments, wanted = workload.arguments(scale), pickle.loads(reference.read_bytes())
    forms = contenders.forms(name, contender, arguments)
    # While these are held, a later result cannot lie in memory that already has the right values.
    held = []

    def enter(form: str, runner: Runner) -> None:
        call = _finished_call(runner, arguments)
        held.extend([call(), call()])
        workload.compare(tuple(map(runner.download, as_tuple(held[-1]))), wanted)
        _calls[form] = call

    for form in [only] if only in forms else forms:
        enter(form, forms[form]())
    if only not in forms:
        for form, runner in contenders.rough_forms(name, contender, arguments).items():
            try:
                enter(form, runner)
            except AssertionError:
                print(f"  A form with {contenders.ROUGH} is too inexact", file=sys.stderr)
    await_idle()
    return bool(_calls)


def choose(brief: bool) -> str:
    """Keep only the fastest form, and name it."""
    if len(_calls) > 1:
        times = [(best_time(_calls[form], brief), form) for form in list(_calls) * _HEATS]
        for form in _calls.keys() - {min(times)[1]}:
            del _calls[form]
        await_idle()
    return next(iter(_calls))


def turn(brief: bool) -> float:
    (call,) = _calls.values()
    seconds = best_time(call, brief)
    await_idle()
    return seconds


def _finished_call(runner: Runner, arguments: tuple[Array, ...]) -> Callable[[], Any]:
    uploaded = [runner.upload(each) for each in arguments]

    def call() -> Any:
        result = runner.function(*uploaded)
        runner.wait(result)
        return result

    return call
